"""Find speech in a sound, and measure how its spectrum moves."""
