"""Keep FFmpeg's scaler away from AVX2's gather instructions on AMD processors.

FFmpeg knows that they are slow up to Zen 4, and uses them on Zen 5. There, scaling takes two to
three times as long with them as without, for the same pixels.
"""

from __future__ import annotations

import ctypes
from contextlib import suppress

import av.filter.graph

SLOW_GATHER = 0x2000000  # AV_CPU_FLAG_SLOW_GATHER


def avoid_slow_gathers() -> None:
    """Set the flag in PyAV's own FFmpeg, on Linux. PyAV has no call for these flags."""
    with suppress(OSError, AttributeError), open("/proc/cpuinfo", "rb") as processors:
        if b"AuthenticAMD" in processors.read(256):
            ffmpeg = ctypes.CDLL(av.filter.graph.__file__)  # which finds its libraries' symbols too
            ffmpeg.av_force_cpu_flags(ffmpeg.av_get_cpu_flags() | SLOW_GATHER)
