"""Run a trained model over one upload with a new sound, and save the result."""

from avsync.dubbing.run import Dubbing, dub

__all__ = ["Dubbing", "dub"]
