"""Decode a track, and measure its motion in the frames that go with the video's passages."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Ints
from avsync.auditing.passages import Passages, grey_levels
from avsync.auditing.tracks.matching import FEWEST_FRAMES
from avsync.auditing.tracks.motion import Motion, Values
from avsync.clips.opened import OpenedRecord
from avsync.clips.tracks.pairing import Pairing
from avsync.clips.tracks.rows import in_pixels
from avsync.content.shots import THUMBNAIL
from avsync.framing.geometry import plan_geometry
from avsync.media.array import ArrayFile
from avsync.media.video.reader import Video
from avsync.spec import ArrayTrack, DepthTrack, MaskTrack

_FINER = 4  # labels and depths are sampled this much finer than a thumbnail, and then averaged
_ALONG_A_SIDE = np.linspace(0, 1, 5)


class Paired(NamedTuple):
    """One passage: frames of the video, their thumbnails, and the track's frame for each."""

    frames: Ints
    thumbnails: NDArray[np.uint8]
    track_frames: Ints


def paired_passages(pairing: Pairing, passages: Passages) -> Iterator[Paired]:
    """Yield what the track covers of each passage. A slower track sets the pace."""
    for frames, thumbnails in passages:
        indices, covered = pairing.of(frames)
        own = np.flatnonzero(covered)
        _, firsts, counts = np.unique(indices[own], return_index=True, return_counts=True)
        if len(chosen := own[firsts + (counts - 1) // 2]) >= FEWEST_FRAMES:
            yield Paired(frames[chosen], thumbnails[chosen], indices[chosen])


def read_pictures(opened: OpenedRecord, pairing: Pairing, wanted: list[Ints]) -> list[Motion]:
    """Return the motion in each run of `wanted` frames. All are decoded, so damage raises."""
    track, kind = pairing.source, pairing.kind
    assert isinstance(track, Video) and not isinstance(kind, ArrayTrack)
    first, last = pairing.of(np.array([pairing.shot.first, pairing.shot.stop - 1]))[0]
    if opened.video.is_still and not pairing.is_still:  # the track drives it
        last = pairing.count - 1
    deep = track.picture.pixel_format.startswith(("gray1", "grayf")) or track.picture.codec == "npy"
    depth = isinstance(kind, DepthTrack) or (deep and not isinstance(kind, MaskTrack))
    # A mask in an ordinary video looks the same in colour, which is converted faster.
    plain = track.picture.pixel_format.startswith("yuv") and not track.picture.transparent
    exact = depth or (isinstance(kind, MaskTrack) and not plain)
    size = (_FINER * THUMBNAIL[0], _FINER * THUMBNAIL[1]) if exact else THUMBNAIL
    crop = opened.record.crop if kind.size is None else None
    geometry = plan_geometry(track.picture.display_size, size, "stretch", box=crop)

    needed = np.unique(np.concatenate([np.zeros(0, np.int64), *wanted]))
    places = {index: at for at, index in enumerate(needed.tolist())}
    channels = 1 if exact else 3
    thumbnails = np.empty((len(needed), channels, *THUMBNAIL), np.float32 if exact else np.uint8)
    numbers = np.arange(first, last + 1)
    for frame in opened.frames(numbers, geometry, of=track, channels=channels, depth=depth):
        if (place := places.get(frame.index)) is not None and not exact:
            frame.pixels(thumbnails[place], rough=True)
        elif place is not None:
            thumbnails[place] = _averaged(frame.pixels()[0])
        elif frame.index == first:
            frame.pixels()  # raises if the pictures are not of this kind
    grey = grey_levels(thumbnails)
    if depth or isinstance(kind, MaskTrack):
        grey = _in_full_range(grey)
    return [Motion.of_pictures(grey[np.searchsorted(needed, run)]) for run in wanted]


def _averaged(values: NDArray[Any]) -> Values:
    """Return a thumbnail of values that were sampled finely. Unknown depths count as zero."""
    values = np.nan_to_num(values.astype(np.float32), False, 0, 0, 0)
    rows = values.reshape(THUMBNAIL[0], _FINER, -1).sum(1)
    return np.asarray(sum(rows[:, at::_FINER] for at in range(_FINER)) / _FINER**2)


def _in_full_range(grey: Values) -> Values:
    """Spread depths, or labels such as 0 and 1, over the levels 0 to 255."""
    if not grey.size:
        return grey
    low, high = float(grey.min()), float(grey.max())
    if low == high:
        return np.full_like(grey, 255 * (high > 0))
    return np.asarray((grey - low) * np.float32(255 / (high - low)))


def read_coordinates(opened: OpenedRecord, pairing: Pairing, wanted: list[Ints]) -> list[Motion]:
    """Return the motion of the points, or of the boxes' sides, in each run of `wanted` rows."""
    rows, kind, shown = pairing.source, pairing.kind, opened.video.picture.display_size
    assert isinstance(rows, ArrayFile) and isinstance(kind, ArrayTrack)
    to_shares = plan_geometry(shown, (1, 1), "stretch", box=opened.record.crop)
    motions = []
    for run in wanted:
        values = in_pixels(rows.rows(run), kind, shown).reshape(len(run), -1, rows.shape[-1])
        points = values[..., :2] if kind.holds == "points" else points_around(values[..., :4])
        motions.append(Motion.of_points(to_shares.map_points(points)))
    return motions


def points_around(boxes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return [T, M, 2] points along the sides of [T, N, 4] boxes."""
    left, top, right, bottom = np.split(boxes, 4, axis=2)
    xs, ys = left + (right - left) * _ALONG_A_SIDE, top + (bottom - top) * _ALONG_A_SIDE
    sides = (xs, top), (xs, bottom), (left, ys), (right, ys)
    points = np.stack([np.stack(np.broadcast_arrays(x, y), -1) for x, y in sides], 1)
    return points.reshape(len(boxes), -1, 2)
