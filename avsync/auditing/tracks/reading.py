"""Decode a track, and measure its motion in the frames that go with the video's passages."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Floats, Ints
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
_SAME_RATE = 0.002  # which takes 29.97 for 30
_ALONG_A_SIDE = np.linspace(0, 1, 5)


class Paired(NamedTuple):
    """One passage of the video, and the moments at which it is compared with a track.

    Attributes:
        frames, thumbnails: All of the passage.
        in_video, in_track: Each moment as a frame number, which may lie between two frames.
    """

    frames: Ints
    thumbnails: NDArray[np.uint8]
    in_video: Floats
    in_track: Floats

    def video_motion(self) -> Motion:
        return _motion_at(self.in_video, self.frames, grey_levels(self.thumbnails))


def paired_passages(pairing: Pairing, passages: Passages) -> Iterator[Paired]:
    """Yield what the track covers of each passage. The slower of the two sets the pace.

    The faster one is interpolated. Its nearest frames would come in uneven steps, whose rhythm
    can match better than the content does, and at a wrong shift.
    """
    video, track = pairing.shot.frames, pairing.times
    for frames, thumbnails in passages:
        indices, covered = pairing.of(frames)
        own = np.flatnonzero(covered)
        _, firsts, counts = np.unique(indices[own], return_index=True, return_counts=True)
        if len(chosen := own[firsts + (counts - 1) // 2]) < FEWEST_FRAMES:
            continue
        in_video, in_track = frames[chosen].astype(float), indices[chosen].astype(float)
        if track and track.rate < video.rate * (1 - _SAME_RATE):
            moments = track.seconds(indices[chosen]) + float(pairing.start)
            in_video = np.interp(moments, video.seconds(frames), frames)
        elif track and track.rate > video.rate * (1 + _SAME_RATE):
            moments = video.seconds(frames[chosen]) - float(pairing.start)
            spanned = np.arange(indices[0], indices[-1] + 1)
            in_track = np.interp(moments, track.seconds(spanned), spanned)
        yield Paired(frames, thumbnails, in_video.round(2), in_track.round(2))


def read_pictures(opened: OpenedRecord, pairing: Pairing, wanted: list[Floats]) -> list[Motion]:
    """Return the motion in each run of `wanted` frames. All are decoded, so damage raises."""
    moments = np.concatenate([np.zeros(0), *wanted])
    needed = np.union1d(np.floor(moments), np.ceil(moments)).astype(np.int64)
    grey = grey_thumbnails(opened, pairing, needed)
    return [_motion_at(run, needed, grey) for run in wanted]


def _motion_at(moments: Floats, frames: Ints, grey: Values) -> Motion:
    """Return the motion from one moment to the next. `grey` has the thumbnails of `frames`."""
    before, after = (np.searchsorted(frames, near(moments)) for near in (np.floor, np.ceil))
    pictures = grey[before]
    if (before != after).any():
        pictures += (grey[after] - pictures) * (moments % 1).astype(np.float32)[:, None, None]
    return Motion.of_pictures(pictures)


def grey_thumbnails(opened: OpenedRecord, pairing: Pairing, needed: Ints) -> Values:
    """Decode all that the record uses of a track, and return [T, 36, 64] of the `needed` frames."""
    track, kind = pairing.source, pairing.kind
    assert isinstance(track, Video) and not isinstance(kind, ArrayTrack)
    stored, is_mask = track.picture, isinstance(kind, MaskTrack)
    is_deep = stored.pixel_format.startswith(("gray1", "grayf")) or stored.codec == "npy"
    depth = isinstance(kind, DepthTrack) or (is_deep and not is_mask)
    # The luma of an ordinary video will do, and is the cheapest to shrink.
    is_ordinary = stored.pixel_format.startswith("yuv") and not stored.transparent
    # Labels such as 0 and 1, and depths, would be lost in 8-bit means.
    exact = depth or (is_mask and not is_ordinary)
    channels = 1 if exact or is_ordinary else 3
    size = (_FINER * THUMBNAIL[0], _FINER * THUMBNAIL[1]) if exact else THUMBNAIL
    crop = opened.record.crop if kind.size is None else None
    geometry = plan_geometry(stored.display_size, size, "stretch", box=crop)

    places = {index: at for at, index in enumerate(needed.tolist())}
    thumbnails = np.empty((len(needed), channels, *THUMBNAIL), np.float32 if exact else np.uint8)
    used = _used_frames(pairing)
    for frame in opened.frames(used, geometry, of=track, channels=channels, depth=depth):
        if (place := places.get(frame.index)) is None:
            if frame.index == used[0]:
                frame.pixels()  # raises if the pictures are not of this kind
        elif exact:
            thumbnails[place] = _averaged(frame.pixels()[0])
        else:
            frame.pixels(thumbnails[place], rough=True)
    return _in_full_range(grey_levels(thumbnails)) if exact else grey_levels(thumbnails)


def _used_frames(pairing: Pairing) -> Ints:
    shot = pairing.shot
    if len(shot.frames) == 1 and not pairing.is_still:  # the track drives a still
        return np.arange(pairing.count)
    first, last = pairing.of(np.array([shot.first, shot.stop - 1]))[0]
    return np.arange(first, last + 1)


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


def read_coordinates(opened: OpenedRecord, pairing: Pairing, wanted: list[Floats]) -> list[Motion]:
    """Return the motion of the points, or of the boxes' sides, in each run of `wanted` rows."""
    rows, kind, shown = pairing.source, pairing.kind, opened.video.picture.display_size
    assert isinstance(rows, ArrayFile) and isinstance(kind, ArrayTrack)
    to_shares = plan_geometry(shown, (1, 1), "stretch", box=opened.record.crop)
    motions = []
    for run in wanted:
        nearest = rows.rows(np.rint(run).astype(np.int64))  # an unseen point cannot be blended
        values = in_pixels(nearest, kind, shown).reshape(len(run), -1, rows.shape[-1])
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
