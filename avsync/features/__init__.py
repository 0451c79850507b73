"""Feature stores: run encoders over a dataset once, and train from what they gave."""
