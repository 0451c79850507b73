"""From the files that users bring to a sequence of records held in Arrow."""

from avsync.manifests.manifest import Manifest
from avsync.manifests.mixture import Mixture, as_mixture, mix
from avsync.manifests.read import ManifestSource, as_manifest, read_manifest

__all__ = [
    "Manifest",
    "ManifestSource",
    "Mixture",
    "as_manifest",
    "as_mixture",
    "mix",
    "read_manifest",
]
