"""Anything that has frames, and how they get from its decoder into a clip's arrays."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from itertools import takewhile
from typing import Any, TypeAlias

import av
import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Ints
from avsync.errors import CorruptMediaError, blaming
from avsync.framing.geometry import Geometry
from avsync.media.containers.packets import in_bursts
from avsync.media.pictures.converter import Converter
from avsync.media.pictures.deinterlace import Deinterlacer
from avsync.media.pictures.depth import DepthConverter
from avsync.media.pictures.picture_format import PictureFormat, Rendering
from avsync.timeline.frames import FrameTimes

AnyConverter: TypeAlias = Converter | DepthConverter

_BURST_PIXELS, _LONGEST_BURST = 1_500_000, 32
_NEVER_IN_FIELDS = {"png", "apng"}  # their interlacing is only an order of storing pixels
_GEOMETRIES_PER_STREAM = 16


@dataclass(frozen=True, eq=False)
class FrameRequest:
    """Frames `indices` are wanted in `out`, [len(indices), channels, H, W]. -1 is skipped.

    `out` says what is read: RGB into 3 channels of uint8, a mask into 1, and depths into float32.
    """

    indices: Ints
    geometry: Geometry
    out: NDArray[Any]


@dataclass(frozen=True)
class DecodedFrame:
    index: int
    frame: av.VideoFrame
    pixel_aspect: Fraction = Fraction(1)
    in_srgb: Callable[[], av.VideoFrame] | None = None  # for a picture with an ICC profile

    def write(self, converter: AnyConverter, out: NDArray[Any]) -> None:
        frame = self.in_srgb() if self.in_srgb and converter.converts_gamut else self.frame
        converter.write(frame, self.pixel_aspect, out)


@dataclass(frozen=True)
class Frame:
    """One frame of a stream. It is converted only if its pixels are asked for."""

    index: int
    _decoded: DecodedFrame
    _converter_for: Callable[[Geometry | None, bool], AnyConverter]
    _name: str

    def pixels(
        self,
        out: NDArray[Any] | None = None,
        geometry: Geometry | None = None,
        *,
        rough: bool = False,
    ) -> NDArray[Any]:
        """Return the frame as [channels, H, W], in `out` if that is given.

        Args:
            geometry: Replaces the stream's own.
            rough: Skip rows when shrinking, which is faster and aliases a little. A mask is then
                averaged.
        """
        converter = self._converter_for(geometry, rough)
        out = np.empty(converter.shape, converter.dtype) if out is None else out
        with blaming(self._name):
            self._decoded.write(converter, out)
        return out


class StaleIndexError(CorruptMediaError):
    """The decoder's frames are not those that the timestamps promised. Plan again, then read."""


class Video(ABC):
    """Anything that has frames: a video stream, a still, a folder of frames or an array."""

    name: str
    picture: PictureFormat
    times: FrameTimes
    origin: Fraction = Fraction(0)
    is_still: bool = False
    has_clock: bool = True  # False if nothing states its rate, so that `times` are only assumed

    @property
    def keyframes(self) -> Ints:
        """The indices of the frames that decode without any earlier one."""
        return np.zeros(1, np.int64)

    @property
    def _burst(self) -> int:
        """How many frames to decode before converting them. Large frames go one by one."""
        return min(_BURST_PIXELS // math.prod(self.picture.stored_size), _LONGEST_BURST)

    @abstractmethod
    def decode(self, wanted: Ints) -> Iterator[DecodedFrame]:
        """Yield the frames with the sorted, distinct indices `wanted`."""

    def expect(self, indices: Ints) -> None:  # noqa: B027
        """Start fetching the bytes that these frames need, if the file is remote."""

    def _pictures(self, wanted: Ints, deinterlace: bool) -> Iterator[DecodedFrame]:
        if not deinterlace or self.picture.codec in _NEVER_IN_FIELDS:
            return self.decode(wanted)
        if self.picture.interlaced:
            return self._deinterlaced(wanted)
        return self._progressive(wanted)

    def _progressive(self, wanted: Ints) -> Iterator[DecodedFrame]:
        """Decode no neighbours, unless the video turns out to have interlaced frames after all."""
        frames, done = self.decode(wanted), 0
        for decoded in takewhile(lambda one: not one.frame.interlaced_frame, frames):
            done += 1
            yield decoded
        if done < len(wanted):
            del frames  # which ends its decode
            yield from self._deinterlaced(wanted[done:])

    def _with_neighbours(self, wanted: Ints) -> Ints:
        needed = np.unique(np.concatenate([wanted - 1, wanted + 1, wanted]))
        return needed[(needed >= 0) & (needed < len(self.times))]

    def _deinterlaced(self, wanted: Ints) -> Iterator[DecodedFrame]:
        """Deinterlace each frame with its two neighbours, so that it is the same in every clip."""
        frames = self.decode(self._with_neighbours(wanted))
        deinterlace = Deinterlacer()
        recent: deque[DecodedFrame] = deque(maxlen=3)
        for index in wanted.tolist():
            last_needed = min(index + 1, len(self.times) - 1)
            while not recent or recent[-1].index < last_needed:
                recent.append(next(frames))
            near = {one.index - index: one for one in recent}
            before, after = (near[side].frame if side in near else None for side in (-1, 1))
            yield replace(near[0], frame=deinterlace(before, near[0].frame, after))
        next(frames, None)  # lets the decoder finish

    def _converter(
        self, geometry: Geometry, rendering: Rendering, channels: int, depth: bool
    ) -> AnyConverter:
        if depth:
            return DepthConverter(geometry, self.picture)
        return Converter(geometry, self.picture, rendering, mask=channels == 1)

    def stream(
        self,
        wanted: Ints,
        geometry: Geometry,
        channels: int,
        rendering: Rendering,
        *,
        depth: bool = False,
    ) -> Iterator[Frame]:
        """Yield the frames `wanted`: as RGB, as a mask of one channel, or as float32 `depth`."""

        @lru_cache(_GEOMETRIES_PER_STREAM)
        def converter_for(other: Geometry | None, rough: bool) -> AnyConverter:
            how = replace(rendering, rough=rough)
            return self._converter(other or geometry, how, channels, depth)

        with blaming(self.name):
            for decoded in self._pictures(wanted, rendering.deinterlace and channels == 3):
                yield Frame(decoded.index, decoded, converter_for, self.name)

    def read(self, requests: Sequence[FrameRequest], rendering: Rendering) -> None:
        """Serve all `requests`, decoding each frame once."""
        # Deinterlacing blends values, which would make false labels and depths.
        labels = [request for request in requests if request.out.shape[1] == 1]
        if labels and rendering.deinterlace and self.picture.interlaced:
            self.read(labels, replace(rendering, deinterlace=False))
            requests = [request for request in requests if request not in labels]

        converters: dict[tuple[Geometry, int, bool], AnyConverter] = {}
        targets: dict[int, dict[AnyConverter, list[NDArray[Any]]]] = {}
        for request in requests:
            key = request.geometry, request.out.shape[1], request.out.dtype == np.float32
            if (converter := converters.get(key)) is None:
                converter = converters[key] = self._converter(key[0], rendering, *key[1:])
            for index, out in zip(request.indices.tolist(), request.out, strict=True):
                if index >= 0:
                    targets.setdefault(index, {}).setdefault(converter, []).append(out)

        wanted = np.array(sorted(targets), np.int64)
        deinterlace = rendering.deinterlace and any(key[1] == 3 for key in converters)
        with blaming(self.name):
            for decoded in in_bursts(self._pictures(wanted, deinterlace), self._burst):
                for converter, (first, *copies) in targets[decoded.index].items():
                    decoded.write(converter, first)
                    for out in copies:
                        out[:] = first
