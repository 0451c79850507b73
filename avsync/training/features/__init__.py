"""Run encoders over a dataset once, and train from what they gave."""

from avsync.training.features.dataset import FeatureDataset
from avsync.training.features.extraction import Extraction, write_features

__all__ = ["Extraction", "FeatureDataset", "write_features"]
