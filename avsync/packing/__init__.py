"""Rewrite records once, at the training rate and size."""

from avsync.packing.run import Pack, pack

__all__ = ["Pack", "pack"]
