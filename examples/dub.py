"""Dub a video with a toy model: python examples/dub.py talk.mp4 new_voice.wav dubbed.mp4"""

import sys

import torch

import avsync


def model(clip: avsync.Clip) -> torch.Tensor:  # it darkens the lips while the new voice is loud
    loud = clip.audio_windows()[0].std((1, 2)) > 0.03
    return clip.video.masked_fill(clip.face_mask("lips") & loud[:, None, None, None], 30)


spec = avsync.ClipSpec(num_frames=16, fps=25, size=(256, 256), follow=avsync.Follow(), face=True)
print(avsync.dub(sys.argv[1], sys.argv[2], model, sys.argv[3], spec))
