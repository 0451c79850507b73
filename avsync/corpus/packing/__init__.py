"""Rewrite records once, at the training rate and size."""

from avsync.corpus.packing.run import Pack, pack

__all__ = ["Pack", "pack"]
