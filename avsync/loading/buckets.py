"""Sort records by shape and length, so that each batch is decoded straight to one size."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np

from avsync.arrays import Floats, Ints
from avsync.clips.opened import OpenedRecord
from avsync.errors import RecordError, SpecError
from avsync.fields import Size, checked, instance_of, normalise, picture_size, whole
from avsync.loading.ranks import shared_survey, survey_with_retry
from avsync.manifests import Manifest, Mixture, as_mixture
from avsync.spec.clip import ClipSpec, clip_rate
from avsync.timeline.exact import exact

_WORTH_A_WARNING = 5000  # files to open before the first batch
_SORTED_AT_ONCE = 1 << 16  # records


@dataclass(frozen=True)
class Bucket:
    """What the clips of one batch have in common. None is the spec's own value."""

    size: Size | None = None
    num_frames: int | None = None


@lru_cache(maxsize=1024)
def bucket_spec(spec: ClipSpec, bucket: Bucket) -> ClipSpec:
    if bucket.size:
        spec = replace(spec, size=bucket.size, portrait_size=None)
    if bucket.num_frames:
        least = min(spec.min_frames, bucket.num_frames)
        spec = replace(spec, num_frames=bucket.num_frames, min_frames=least)
    return spec


def three_sizes(value: Sequence[int]) -> tuple[int, int, int]:
    frames, height, width = map(whole(1), value)
    return frames, height, width


@dataclass(frozen=True)
class TokenBudget:
    """A batch size that is as large as `tokens` allows.

    Attributes:
        tokens: The most tokens in one batch.
        patch: The (frames, height, width) that make one token.
        causal: Whether the first frame has a token of its own, as in a causal VAE.
    """

    tokens: int
    patch: tuple[int, int, int]
    causal: bool = True

    def __post_init__(self) -> None:
        normalise(self, tokens=whole(1), patch=three_sizes, causal=instance_of(bool))

    def count(self, frames: int, height: int, width: int) -> int:
        """The tokens of one clip. A still is one step in time, whatever the patch."""
        steps = 1 if frames == 1 else frames // self.patch[0] + self.causal
        return steps * (height // self.patch[1]) * (width // self.patch[2])

    def batch_size(self, tokens_each: int) -> int:
        if tokens_each > self.tokens:
            raise SpecError(
                f"One sample takes {tokens_each:,} tokens, over the budget of {self.tokens:,}. "
                "Raise the budget, or lower num_frames or size."
            )
        return self.tokens // max(tokens_each, 1)


@dataclass(frozen=True, eq=False)
class Buckets:
    kinds: Sequence[Bucket]
    of_record: Ints

    def of(self, index: int) -> Bucket:
        return self.kinds[int(self.of_record[index])]


def fixed_shape(spec: ClipSpec) -> tuple[int, int, int]:
    if spec.num_frames is None or not isinstance(spec.size, tuple):
        raise SpecError(
            "A TokenBudget needs `num_frames` and a (height, width) `size`, or buckets."
        )
    return spec.num_frames, *max(spec.size, spec.portrait_size or spec.size, key=math.prod)


def sort_into_buckets(
    manifest: Manifest | Mixture,
    spec: ClipSpec,
    sizes: Sequence[Size] | None,
    frame_counts: Sequence[int] | None,
    timeout: float | None,
) -> Buckets:
    """Each record gets the size nearest to its shape, and the most frames that it can fill."""
    shapes = [checked("sizes", size, lambda s: picture_size(tuple(s))) for size in sizes or ()]
    counts = sorted({checked("frame_counts", count, whole(1)) for count in frame_counts or ()})
    kinds = [Bucket(shape, count) for shape in shapes or [None] for count in counts or [None]]
    for bucket in kinds:
        bucket_spec(spec, bucket)  # refuses a count that breaks the frame rule
    # One or two bytes a record: each worker gets them, and numpy sorts such numbers in one pass.
    of_record: Any = np.zeros(len(manifest), np.min_scalar_type(len(kinds) - 1))
    if len(kinds) == 1:
        return Buckets(kinds, of_record)

    by_shape, by_length = len(shapes) > 1, len(counts) > 1
    needed = [by_shape, by_shape, by_length and spec.fps is None, by_length]
    done = 0
    for piece, (height, width, rate, seconds) in _measured(manifest, needed, timeout):
        numbers = np.zeros(len(piece), np.int64)
        if by_shape:
            aspect = np.nan_to_num(np.log(width / height * piece.selection.crop_aspects()))
            numbers += _nearest(aspect, np.log([w / h for h, w in shapes])) * max(len(counts), 1)
        if by_length:
            frames = np.nan_to_num(_frames_available(spec, rate, seconds))
            numbers += np.maximum(np.searchsorted(counts, frames, "right") - 1, 0)
        of_record[done : done + len(piece)] = numbers
        done += len(piece)
    return Buckets(kinds, of_record)


def record_seconds(manifest: Manifest | Mixture, timeout: float | None) -> Floats:
    """Each record's length. One that has none, being broken, gets the median."""
    pieces = _measured(manifest, [False, False, False, True], timeout)
    seconds = np.concatenate([np.zeros(0), *(measures[3] for _, measures in pieces)])
    known = np.isfinite(seconds) & (seconds > 0)
    return np.where(known, seconds, np.median(seconds[known]) if known.any() else 1.0)


def _nearest(values: Floats, choices: Floats) -> Ints:
    order = np.argsort(choices, kind="stable")
    return order[np.searchsorted((choices[order][1:] + choices[order][:-1]) / 2, values)]


def _frames_available(spec: ClipSpec, rate: Floats, seconds: Floats) -> Floats:
    """Counted up to the last frame's start, since listed durations are often a little long."""
    seconds = seconds * float(1 - exact(spec.trim_head) - exact(spec.trim_tail))
    if spec.fps is None:
        rates, rate_of = np.unique(rate, return_inverse=True)
        fps = np.array([_clip_rate(spec, one) for one in rates.tolist()])[rate_of]
    else:
        fps = np.full(len(rate), float(exact(spec.fps)))
    last_frame = np.where(np.isnan(rate), 1 / fps, 1 / rate)
    return np.asarray(np.floor((seconds - last_frame + 0.002) * fps) + 1)


def _clip_rate(spec: ClipSpec, listed: float) -> float:
    """A manifest lists NTSC rates as floats, and the timeline's rule needs the fractions back."""
    if not math.isfinite(listed):
        return math.nan
    return float(clip_rate(spec, Fraction(listed).limit_denominator(100_000)))


def _measured(
    manifest: Manifest | Mixture, needed: list[bool], timeout: float | None
) -> Iterator[tuple[Manifest, Floats]]:
    """Pieces with their heights, widths, rates and seconds: from columns, or else the files."""
    opened = 0
    parts, size = as_mixture(manifest).parts, _SORTED_AT_ONCE
    for piece in (part[at : at + size] for part in parts for at in range(0, len(part), size)):
        numbers = piece.selection.numbers
        segment = numbers("end") - np.fmax(numbers("start"), 0)
        seconds = np.fmin(numbers("duration", "seconds"), segment)
        measures = np.array([*map(numbers, ("height", "width", "fps")), seconds])
        measures[measures <= 0] = np.nan
        unknown = np.flatnonzero(np.isnan(measures)[needed].any(axis=0))
        if opened <= _WORTH_A_WARNING < (opened := opened + len(unknown)):
            warnings.warn(
                f"Opening at least {opened:,} files for their sizes and durations. The manifest "
                "that `avsync check` writes has them, and starts at once.",
                stacklevel=7,
            )
        if len(unknown):
            found = _surveyed(piece[unknown], timeout).T
            measures[:, unknown] = np.where(np.isnan(found), measures[:, unknown], found)
        yield piece, measures


def _surveyed(manifest: Manifest, timeout: float | None) -> Floats:
    """Each file's measures. They are NaN for a broken one, whose load will say what is wrong."""

    def measure(share: slice) -> Floats:
        found = survey_with_retry(zip(manifest[share], repeat(ClipSpec())), _measure, timeout)
        return np.array([[np.nan] * 4 if isinstance(one, RecordError) else one for one in found])

    return shared_survey(len(manifest), measure, lambda: ("measures", manifest.fingerprint))


def _measure(opened: OpenedRecord) -> tuple[int, int, float, float]:
    video, segment = opened.video, opened.segment
    return *video.picture.display_size, float(video.times.rate), float(segment.end - segment.start)
