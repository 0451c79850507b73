"""Anything that has frames, and how they get from its decoder into a clip's arrays."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np

from avsync.errors import CorruptMediaError, blaming
from avsync.media.geometry import Geometry
from avsync.media.packets import in_bursts
from avsync.media.picture import Converter, Pixels
from avsync.media.picture_format import PictureFormat, Rendering
from avsync.timeline.exact import Ints
from avsync.timeline.frames import FrameTimes

_BURST_PIXELS, _LONGEST_BURST = 1_500_000, 32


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
    _converter: Converter
    _name: str

    def pixels(self, out: Pixels | None = None) -> Pixels:
        """[channels, H, W], in `out` if that is given."""
        out = np.empty(self._converter.shape, np.uint8) if out is None else out
        with blaming(self._name):
            self._converter.write(self._decoded.frame, self._decoded.pixel_aspect, out)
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

    def _converter(self, geometry: Geometry, channels: int, rendering: Rendering) -> Converter:
        orientation, size = self.picture.orientation, self.picture.display_size
        return Converter(geometry, orientation, size, mask=channels == 1, precise=rendering.precise)

    def stream(
        self, wanted: Ints, geometry: Geometry, channels: int, rendering: Rendering
    ) -> Iterator[Frame]:
        converter = self._converter(geometry, channels, rendering)
        with blaming(self.name):
            for decoded in self.decode(wanted):
                yield Frame(decoded.index, decoded, converter, self.name)

    def read(self, requests: Sequence[FrameRequest], rendering: Rendering) -> None:
        """Serve all `requests` in one pass."""
        converters: dict[tuple[Geometry, int], Converter] = {}
        targets: dict[int, dict[Converter, list[Pixels]]] = {}
        for request in requests:
            if (style := (request.geometry, request.out.shape[1])) not in converters:
                converters[style] = self._converter(*style, rendering)
            converter = converters[style]
            for index, out in zip(request.indices.tolist(), request.out, strict=True):
                if index >= 0:
                    targets.setdefault(index, {}).setdefault(converter, []).append(out)

        with blaming(self.name):
            for decoded in in_bursts(self.decode(np.array(sorted(targets), np.int64)), self._burst):
                for converter, (first, *copies) in targets[decoded.index].items():
                    converter.write(decoded.frame, decoded.pixel_aspect, first)
                    for out in copies:
                        out[:] = first
