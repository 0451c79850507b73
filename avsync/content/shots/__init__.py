"""Find where one shot ends and the next begins, from thumbnails and without a model."""

from avsync.content.shots.detector import CONTEXT_SECONDS, ShotDetector, Transition
from avsync.content.shots.record import shot_changes
from avsync.content.shots.thumbnails import THUMBNAIL

__all__ = ["CONTEXT_SECONDS", "THUMBNAIL", "ShotDetector", "Transition", "shot_changes"]
