"""What each kind of track gives, and the kind of a track that no spec describes."""

from __future__ import annotations

from fractions import Fraction
from typing import Literal, TypeAlias

import numpy as np

from avsync.fields import Size, height_and_width
from avsync.media.array import CAMERA_COLUMNS
from avsync.spec import ArrayTrack, AudioTrack, DepthTrack, ImageTrack, MaskTrack, Track, VideoTrack
from avsync.spec.parts import PictureTrack
from avsync.timeline.exact import exact, round_half_up

TrackContents: TypeAlias = Literal["pictures", "sound", "coordinates", "values"]

# A line of a camera file, and the matrices of intrinsics, rotations and poses.
_CAMERA_ROWS = {(CAMERA_COLUMNS,), (3, 3), (3, 4), (4, 4)}


def usual_kind(name: str) -> PictureTrack:
    """Return the kind of a picture track that the spec does not describe."""
    if name == "ref":
        return ImageTrack(size="native")
    return MaskTrack() if name == "mask" else VideoTrack(size="native" if name == "face" else None)


def contents(kind: Track, shape: tuple[int, ...]) -> TrackContents:
    """Return what a loaded track of `shape` holds. Coordinates must never be rounded."""
    if isinstance(kind, AudioTrack):
        return "sound"
    if isinstance(kind, ArrayTrack):
        row = shape[1:] if kind.context is None else shape[2:]
        is_camera = row in _CAMERA_ROWS and kind.origin != "audio"
        return "coordinates" if is_camera or kind.holds != "values" else "values"
    return "coordinates" if isinstance(kind, DepthTrack) else "pictures"


def channel_count(kind: Track) -> int:
    return 1 if isinstance(kind, MaskTrack | DepthTrack) else 3


def sample_type(kind: Track) -> type[np.uint8 | np.float32]:
    return np.uint8 if isinstance(kind, VideoTrack | MaskTrack | ImageTrack) else np.float32


def rows_in_window(context: int, fps: Fraction, rate: Fraction) -> int:
    """Return how many rows at `rate` cover one frame and `context` frames on either side."""
    return max(1, round_half_up((2 * context + 1) / fps * rate))


def filled_shape(
    kind: PictureTrack | ArrayTrack, frames: int, fps: Fraction, size: Size
) -> tuple[int, ...]:
    """Return the shape of a track that the record does not have, in a clip of `size`."""
    if isinstance(kind, ArrayTrack):
        if kind.context is None or kind.rate is None:
            return frames, *(kind.shape or ())
        return frames, rows_in_window(kind.context, fps, exact(kind.rate)), *(kind.shape or ())
    height, width = (
        size if kind.size is None or kind.size == "native" else height_and_width(kind.size)
    )
    picture = channel_count(kind), height, width
    return picture if isinstance(kind, ImageTrack) else (frames, *picture)
