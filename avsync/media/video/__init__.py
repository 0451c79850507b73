"""From packets to frames: the video index, the decoder loop, and stills."""
