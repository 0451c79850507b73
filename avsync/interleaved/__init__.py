"""Rows as ordered lists of text, images and videos, split into conditions and targets."""

from avsync.interleaved.dataset import InterleavedDataset
from avsync.interleaved.samples import Element, InterleavedBatch, InterleavedSample

__all__ = ["Element", "InterleavedBatch", "InterleavedDataset", "InterleavedSample"]
