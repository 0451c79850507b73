"""Object storage and HTTP: file systems, ranged requests, and reading ahead."""

from avsync.storage.remote.filesystems import details_of, locate, version_in

__all__ = ["details_of", "locate", "version_in"]
