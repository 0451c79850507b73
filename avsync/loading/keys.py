"""What the sampler tells the dataset. `set_epoch` never reaches a persistent worker; a key does."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

from avsync.fields import Size
from avsync.spec import ClipSpec


@dataclass(frozen=True)
class Bucket:
    """What the clips of one batch have in common. None is the spec's own value."""

    size: Size | None = None
    num_frames: int | None = None


@dataclass(frozen=True)
class SampleKey:
    index: int
    epoch: int
    draw: int
    bucket: Bucket = Bucket()
    start: float | None = None  # a sweep's window; otherwise the dataset's `start` applies


@lru_cache(maxsize=1024)
def bucket_spec(spec: ClipSpec, bucket: Bucket) -> ClipSpec:
    if bucket.size:
        spec = replace(spec, size=bucket.size, portrait_size=None)
    if bucket.num_frames:
        least = min(spec.min_frames, bucket.num_frames)
        spec = replace(spec, num_frames=bucket.num_frames, min_frames=least)
    return spec
