"""Measure lip sync in the content: how far the voice is from the lips that speak it."""

from avsync.content.faces.models import find_models
from avsync.content.faces.window import FaceWindow
from avsync.content.lipsync.correlation import CorrelationScorer
from avsync.content.lipsync.measure import measure_record
from avsync.content.lipsync.one_video import measure_lipsync
from avsync.content.lipsync.pooling import pool
from avsync.content.lipsync.result import DEFAULT_TOLERANCE_MS, LipSync
from avsync.content.lipsync.scorer import LipSyncScorer
from avsync.content.voice.window import SoundWindow

__all__ = [
    "DEFAULT_TOLERANCE_MS",
    "CorrelationScorer",
    "FaceWindow",
    "LipSync",
    "LipSyncScorer",
    "SoundWindow",
    "find_models",
    "measure_lipsync",
    "measure_record",
    "pool",
]
