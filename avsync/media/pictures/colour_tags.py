"""A frame's colour tags, as the codes of ITU-T H.273."""

from __future__ import annotations

from typing import NamedTuple

import av

UNSPECIFIED, FULL_RANGE = 2, 2
BT709, YCGCO, BT2020 = 1, 8, 9

_DEFINED_MATRICES = {0, 1, *range(4, 18)}
_BT2020_CONSTANT_LUMA, _FROM_PRIMARIES = 10, (12, 13)
_MATRIX_OF_PRIMARIES = {5: 5, 6: 6, 7: 7, BT2020: BT2020}
# swscale refuses any other code, though it converts neither primaries nor transfer.
_KNOWN_TRANSFERS = {1, 2, 4, 5, 6, 7, 8, *range(11, 19)}
_KNOWN_PRIMARIES = {1, 2, *range(4, 13), 22}


class ColourTags(NamedTuple):
    matrix: int
    levels: int  # limited or full range
    transfer: int
    primaries: int

    @classmethod
    def of(cls, tagged: av.VideoFrame | av.VideoCodecContext) -> ColourTags:
        return cls(tagged.colorspace, tagged.color_range, tagged.color_trc, tagged.color_primaries)

    def put_on(self, frame: av.VideoFrame) -> None:
        frame.colorspace, frame.color_range, frame.color_trc, frame.color_primaries = self

    @property
    def say_anything(self) -> bool:
        codes = {self.matrix, self.transfer, self.primaries}
        return self.levels == FULL_RANGE or not codes <= {0, UNSPECIFIED}

    def complete(self, frame: av.VideoFrame) -> None:
        """Give `frame` these tags of its container, in place of those that its bitstream lacks."""
        if frame.colorspace == UNSPECIFIED:
            frame.colorspace = self.matrix or UNSPECIFIED
            # Decoders report limited range for a bitstream that says nothing about its colours.
            if self.levels == FULL_RANGE:
                frame.color_range = FULL_RANGE
        if frame.color_trc == UNSPECIFIED:
            frame.color_trc = self.transfer
        if frame.color_primaries == UNSPECIFIED:
            frame.color_primaries = self.primaries

    def for_swscale(self) -> ColourTags:
        """Return the tags without the codes that swscale refuses and that it does not need."""
        matrix = self.matrix if self.matrix in _DEFINED_MATRICES else UNSPECIFIED
        if matrix == _BT2020_CONSTANT_LUMA:
            matrix = BT2020
        elif matrix in _FROM_PRIMARIES:
            matrix = _MATRIX_OF_PRIMARIES.get(self.primaries, BT709)
        return ColourTags(
            matrix,
            self.levels,
            self.transfer if self.transfer in _KNOWN_TRANSFERS else UNSPECIFIED,
            self.primaries if self.primaries in _KNOWN_PRIMARIES else UNSPECIFIED,
        )
