"""From the files that users bring to a sequence of records held in Arrow."""

from avsync.corpus.manifests.manifest import Manifest
from avsync.corpus.manifests.mixture import Mixture, as_mixture, mix
from avsync.corpus.manifests.read import ManifestSource, as_manifest, read_manifest

__all__ = [
    "Manifest",
    "ManifestSource",
    "Mixture",
    "as_manifest",
    "as_mixture",
    "mix",
    "read_manifest",
]
