import ctypes
import sys

import av.filter.graph
import pytest
import torch

from avsync.media.pictures.cpu_flags import SLOW_GATHER
from avsync.media.pictures.filters import forget_idle_graphs
from tests.support.media import TALK, load


@pytest.mark.skipif(sys.platform != "linux", reason="the flag is set only there")
@pytest.mark.parametrize("size", [(336, 336), (64, 64), (91, 203), (720, 1280)])
def test_scaling_gives_the_same_pixels_with_and_without_gathers(size):
    ffmpeg, pictures = ctypes.CDLL(av.filter.graph.__file__), []
    flags = ffmpeg.av_get_cpu_flags()
    try:
        for own in (flags | SLOW_GATHER, flags & ~SLOW_GATHER):
            ffmpeg.av_force_cpu_flags(own)
            forget_idle_graphs()
            pictures.append(load(TALK, num_frames=2, size=size).video)
    finally:
        ffmpeg.av_force_cpu_flags(flags)
    assert torch.equal(*pictures)
