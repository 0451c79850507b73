"""Sort records into buckets by their kind, length, shape and resolution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from avsync.arrays import Floats, Ints
from avsync.errors import SpecError
from avsync.fields import Size
from avsync.loading.buckets import Bucket, Buckets, bucket_spec
from avsync.loading.measures import Measures, measure
from avsync.manifests import Manifest, Mixture
from avsync.spec.clip import ClipSpec, clip_rate
from avsync.timeline.exact import exact

# Sizes are rounded to a model's patch, so 480x832 and 720x1280 are two resolutions of one shape,
# and a source of 1080 rows fills a bucket of 1088. Neighbouring shapes at one resolution can be
# just as close in aspect ratio, but they have about the same area.
_SAME_SHAPE = math.log(1.08)
_OTHER_RESOLUTION = math.log(1.25)  # in area
_MOST_ENLARGEMENT = 1.05


def sort_into_buckets(
    manifest: Manifest | Mixture, spec: ClipSpec, kinds: Sequence[Bucket], timeout: float | None
) -> Buckets:
    """Return the buckets of each record.

    Stills and videos are kept apart. Among the buckets whose frames it can fill, a record takes the
    nearest shape, at each resolution up to its own, and at each size the most frames.
    """
    for bucket in kinds:
        bucket_spec(spec, bucket)  # refuses a count that breaks the frame rule
    sorter = _Sorter(spec, kinds)
    # A byte or two for each record, since every worker holds them.
    of_record = np.zeros(len(manifest), np.min_scalar_type(len(sorter.groups) - 1))
    if len(kinds) > 1 or sorter.separates:
        pieces = measure(
            manifest,
            timeout,
            size=sorter.by_size,
            rate=sorter.by_length and spec.fps is None,
            seconds=sorter.by_length,
            stills=sorter.has_stills,
        )
        done = 0
        for piece in pieces:
            of_record[done : done + len(piece.records)] = sorter.groups_of(piece)
            done += len(piece.records)
    return Buckets(kinds, list(sorter.groups), np.asarray(of_record))


class _Sorter:
    """Finds the group of each record. Group n is bucket n alone, and those of several follow."""

    def __init__(self, spec: ClipSpec, kinds: Sequence[Bucket]) -> None:
        self._spec = spec
        self.groups: dict[tuple[int, ...], int] = {(n,): n for n in range(len(kinds))}
        stills = [n for n, kind in enumerate(kinds) if kind.takes == "stills"]
        frames = {n: kind.num_frames or 0 for n, kind in enumerate(kinds) if n not in stills}
        self._counts = sorted(set(frames.values()))
        # What a video can choose from when it fills each count, and last what a still can.
        within = [[n for n in frames if frames[n] <= count] for count in self._counts]
        self._offers = [_Offer(kinds, numbers, self.groups) for numbers in (*within, stills)]
        self.separates, self.has_stills = kinds[0].takes != "both", bool(stills)
        self.by_length = len(self._counts) > 1
        self.by_size = any(len(offer.sizes) > 1 for offer in self._offers)

    def groups_of(self, piece: Measures) -> Ints:
        offer_of = np.zeros(len(piece.records), np.int64)
        if self.by_length:
            frames = np.nan_to_num(_frames_available(self._spec, piece.rate, piece.seconds))
            offer_of = np.maximum(np.searchsorted(self._counts, frames, "right") - 1, 0)
        if self.separates:
            self._check_kinds(piece)
            offer_of[piece.is_still | (not self._counts)] = len(self._counts)
        groups = np.zeros(len(offer_of), np.int64)
        for number, offer in enumerate(self._offers):
            if len(own := np.flatnonzero(offer_of == number)):
                groups[own] = offer.groups_of(piece.height[own], piece.width[own])
        return groups

    def _check_kinds(self, piece: Measures) -> None:
        if not self.has_stills and piece.is_still.any():
            raise SpecError(
                "it is a still image, and no bucket has one frame. Add one such as (1, 512, 512), "
                "or leave the stills out of the manifest.",
                piece.records[int(piece.is_still.argmax())].name,
            )
        videos = ~piece.is_still & (piece.seconds > 0)  # an unreadable file fails as it is loaded
        if not self._counts and videos.any():
            raise SpecError(
                "it is a video, and buckets of one frame take only stills. Add a longer bucket. "
                "For single frames of videos, use num_frames=1 with `sizes`.",
                piece.records[int(videos.argmax())].name,
            )


class _Offer:
    """The buckets that are open to some records: at each size, the one with the most frames.

    Args:
        groups: The numbers of the groups so far. Those of this offer are added.
    """

    def __init__(
        self, kinds: Sequence[Bucket], numbers: list[int], groups: dict[tuple[int, ...], int]
    ) -> None:
        longest = {
            kinds[n].size: n for n in sorted(numbers, key=lambda n: kinds[n].num_frames or 0)
        }
        self.sizes = [size or (1, 1) for size in longest]
        bucket_of = dict(zip(self.sizes, longest.values(), strict=True))
        # For each size: the resolutions of its shape, and the group that has the first 1, 2, ...
        self._resolutions = [_resolutions_like(size, self.sizes) for size in self.sizes]
        self._groups = [
            [groups.setdefault(own[:stop], len(groups)) for stop in range(1, len(own) + 1)]
            for own in (tuple(map(bucket_of.__getitem__, sizes)) for sizes in self._resolutions)
        ]

    def groups_of(self, height: Floats, width: Floats) -> Ints:
        aspects = np.array([_log_aspect(size) for size in self.sizes])
        nearest = _nearest(np.nan_to_num(np.log(width / height)), aspects)
        groups = np.array([own[0] for own in self._groups])[nearest]
        for shape, (sizes, own) in enumerate(zip(self._resolutions, self._groups, strict=True)):
            for (rows, columns), group in zip(sizes[1:], own[1:], strict=True):
                fills = np.fmax(rows / height, columns / width) <= _MOST_ENLARGEMENT
                groups[fills & (nearest == shape)] = group
        return np.asarray(groups)


def _resolutions_like(size: Size, sizes: list[Size]) -> list[Size]:
    """Return the sizes that have the shape of `size`, from the smallest up."""

    def distance(other: Size) -> float:
        return abs(_log_aspect(other) - _log_aspect(size))

    alike = [size]
    for other in sorted(sizes, key=distance):
        areas = min(abs(math.log(math.prod(other) / math.prod(taken))) for taken in alike)
        tolerance = _SAME_SHAPE if areas >= _OTHER_RESOLUTION else 0
        if distance(other) <= tolerance and other != size:
            alike.append(other)
    return sorted(alike, key=math.prod)


def _log_aspect(size: Size) -> float:
    return math.log(size[1] / size[0])


def _nearest(values: Floats, choices: Floats) -> Ints:
    order = np.argsort(choices, kind="stable")
    return order[np.searchsorted((choices[order][1:] + choices[order][:-1]) / 2, values)]


def _frames_available(spec: ClipSpec, rate: Floats, seconds: Floats) -> Floats:
    """Return the most frames that a clip can have.

    They are counted up to the last frame's start, since listed durations are often a little long.
    """
    seconds = seconds * float(1 - exact(spec.trim_head) - exact(spec.trim_tail))
    if spec.fps is None:
        rates, rate_of = np.unique(rate, return_inverse=True)
        fps = np.array([_clip_rate(spec, one) for one in rates.tolist()])[rate_of]
    else:
        fps = np.full(len(rate), float(exact(spec.fps)))
    last_frame = np.where(np.isnan(rate), 1 / fps, 1 / rate)
    return np.asarray(np.floor((seconds - last_frame + 0.002) * fps) + 1)


def _clip_rate(spec: ClipSpec, listed: float) -> float:
    """Return the rate of a source's clips. An NTSC rate is listed as a float, but is a fraction."""
    if not math.isfinite(listed):
        return math.nan
    return float(clip_rate(spec, Fraction(listed).limit_denominator(100_000)))
