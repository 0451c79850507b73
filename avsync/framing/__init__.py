"""Which pixels go where: crops, moving windows, face tracks and baked windows."""
