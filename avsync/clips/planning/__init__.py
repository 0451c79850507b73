"""Decide which frames, samples and pixels make a clip. Nothing here decodes."""
