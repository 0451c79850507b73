"""From packets to samples: the audio index, the decoder loop, mixing and resampling."""
