"""Measure lip sync in the content: how far the voice is from the lips that speak it."""

from avsync.auditing.lipsync.correlation import CorrelationScorer
from avsync.auditing.lipsync.measure import measure_lipsync
from avsync.auditing.lipsync.models import find_models
from avsync.auditing.lipsync.pooling import pool
from avsync.auditing.lipsync.result import DEFAULT_TOLERANCE_MS, LipSync
from avsync.auditing.lipsync.scorer import FaceWindow, LipSyncScorer, SoundWindow

__all__ = [
    "DEFAULT_TOLERANCE_MS",
    "CorrelationScorer",
    "FaceWindow",
    "LipSync",
    "LipSyncScorer",
    "SoundWindow",
    "find_models",
    "measure_lipsync",
    "pool",
]
