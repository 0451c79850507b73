"""The scorer's names, where the manual of release 0.1.0 places them."""

from avsync.content.lipsync import CorrelationScorer, FaceWindow, LipSyncScorer, SoundWindow

__all__ = ["CorrelationScorer", "FaceWindow", "LipSyncScorer", "SoundWindow"]
