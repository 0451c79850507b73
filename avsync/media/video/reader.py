"""Anything that has frames, and how they get from its decoder into a clip's arrays."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache

import av
import numpy as np

from avsync.arrays import Ints, Pixels
from avsync.errors import CorruptMediaError, blaming
from avsync.framing.geometry import Geometry
from avsync.media.containers.packets import in_bursts
from avsync.media.pictures.converter import Converter
from avsync.media.pictures.deinterlace import Deinterlacer
from avsync.media.pictures.picture_format import PictureFormat, Rendering
from avsync.timeline.frames import FrameTimes

_BURST_PIXELS, _LONGEST_BURST = 1_500_000, 32
_GEOMETRIES_PER_STREAM = 16


@dataclass(frozen=True, eq=False)
class FrameRequest:
    """Frames `indices` are wanted in `out`, [len(indices), channels, H, W]. -1 is skipped."""

    indices: Ints
    geometry: Geometry
    out: Pixels


@dataclass(frozen=True)
class DecodedFrame:
    index: int
    frame: av.VideoFrame
    pixel_aspect: Fraction = Fraction(1)


@dataclass(frozen=True)
class Frame:
    """One frame of a stream. It is converted only if its pixels are asked for."""

    index: int
    _decoded: DecodedFrame
    _converter_for: Callable[[Geometry | None, bool], Converter]
    _name: str

    def pixels(
        self, out: Pixels | None = None, geometry: Geometry | None = None, *, rough: bool = False
    ) -> Pixels:
        """[channels, H, W], in `out` if that is given. `geometry` replaces the stream's own.

        `rough` may skip rows when shrinking, which is faster and aliases a little.
        """
        converter = self._converter_for(geometry, rough)
        out = np.empty(converter.shape, np.uint8) if out is None else out
        with blaming(self._name):
            converter.write(self._decoded.frame, self._decoded.pixel_aspect, out)
        return out


class StaleIndexError(CorruptMediaError):
    """The decoder's frames are not those that the stamps promised. Plan again, then read."""


class Video(ABC):
    """Anything that has frames: a video stream or a still."""

    name: str
    picture: PictureFormat
    times: FrameTimes
    origin: Fraction = Fraction(0)
    is_still: bool = False

    @property
    def keyframes(self) -> Ints:
        """The indices of the frames that decode without any earlier one."""
        return np.zeros(1, np.int64)

    @property
    def _burst(self) -> int:
        """How many frames are small enough to keep in memory at once."""
        return min(_BURST_PIXELS // math.prod(self.picture.stored_size), _LONGEST_BURST)

    @abstractmethod
    def decode(self, wanted: Ints) -> Iterator[DecodedFrame]:
        """The frames with the sorted, distinct indices `wanted`."""

    def _pictures(self, wanted: Ints, rendering: Rendering) -> Iterator[DecodedFrame]:
        return self._deinterlaced(wanted) if rendering.deinterlace else self.decode(wanted)

    def _deinterlaced(self, wanted: Ints) -> Iterator[DecodedFrame]:
        """Each frame is decoded with its neighbours, so it looks the same in every clip."""
        # Progressive video does not pay for them. Its odd interlaced frame is treated alone.
        reach = 1 if self.picture.interlaced else 0
        needed = np.unique(np.concatenate([wanted - reach, wanted + reach, wanted]))
        frames = self.decode(needed[(needed >= 0) & (needed < len(self.times))])
        deinterlace = Deinterlacer()
        recent: deque[DecodedFrame] = deque(maxlen=2 * reach + 1)
        for index in wanted.tolist():
            last_needed = min(index + reach, len(self.times) - 1)
            while not recent or recent[-1].index < last_needed:
                recent.append(next(frames))
            near = {one.index - index: one for one in recent}
            before, after = (near[side].frame if side in near else None for side in (-1, 1))
            yield replace(near[0], frame=deinterlace(before, near[0].frame, after))
        next(frames, None)  # lets the decoder finish

    def stream(
        self, wanted: Ints, geometry: Geometry, channels: int, rendering: Rendering
    ) -> Iterator[Frame]:
        @lru_cache(_GEOMETRIES_PER_STREAM)
        def converter_for(other: Geometry | None, rough: bool) -> Converter:
            how = replace(rendering, rough=rough)
            return Converter(other or geometry, self.picture, how, mask=channels == 1)

        with blaming(self.name):
            for decoded in self._pictures(wanted, rendering):
                yield Frame(decoded.index, decoded, converter_for, self.name)

    def read(self, requests: Sequence[FrameRequest], rendering: Rendering) -> None:
        """Serve all `requests` in one pass."""
        converters: dict[tuple[Geometry, bool], Converter] = {}
        targets: dict[int, dict[Converter, list[Pixels]]] = {}
        for request in requests:
            geometry, mask = request.geometry, request.out.shape[1] == 1
            if (converter := converters.get((geometry, mask))) is None:
                converter = Converter(geometry, self.picture, rendering, mask=mask)
                converters[geometry, mask] = converter
            for index, out in zip(request.indices.tolist(), request.out, strict=True):
                if index >= 0:
                    targets.setdefault(index, {}).setdefault(converter, []).append(out)

        wanted = np.array(sorted(targets), np.int64)
        with blaming(self.name):
            for decoded in in_bursts(self._pictures(wanted, rendering), self._burst):
                for converter, (first, *copies) in targets[decoded.index].items():
                    converter.write(decoded.frame, decoded.pixel_aspect, first)
                    for out in copies:
                        out[:] = first
