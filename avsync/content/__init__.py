"""What the pictures and the sound show: shots, faces, speech and lip sync."""
