"""Find the black bars around a picture."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Flags, Pixels
from avsync.framing.geometry import Box

_BLACK = 12  # the highest level, of 255, that compression noise reaches in a bar
_PROBES = 80  # pixels looked at in each row and column
_STRAY = 0.02  # a line with no more than this share of lit pixels is black
_STRAIGHT = 0.3  # across a bar's edge, the lit share rises by this much at once
_ROUNDED = 0.7  # a round shape, such as a head, has less of its width at its very edge
_BLUR = 4  # pixels over which scaling and compression spread an edge


class LitLines(NamedTuple):
    """The share of each row, and of each column, that is not black."""

    rows: NDArray[np.float16]
    columns: NDArray[np.float16]


def lit_lines(picture: Pixels) -> LitLines:
    """Of a picture [3, H, W]."""
    lit = picture.max(0) > _BLACK
    down, across = (max(1, side // _PROBES) for side in lit.shape)
    return LitLines(_shares(np.ascontiguousarray(lit[:, ::across].T)), _shares(lit[::down]))


def _shares(probes: Flags) -> NDArray[np.float16]:
    """Of each column. There are fewer than 256 rows, and bytes are quick to add."""
    return np.asarray(probes.view(np.uint8).sum(0, np.uint8) / len(probes), np.float16)


def inside_bars(pictures: Sequence[LitLines]) -> Box | None:
    """The part of some pictures of one shot that is not a bar. None if they are all black."""
    rows, columns = (
        np.max(np.array(lines, np.float32), 0) for lines in zip(*pictures, strict=True)
    )
    lit_rows, lit_columns = (float((lines > _STRAY).mean()) for lines in (rows, columns))
    if not lit_rows or not lit_columns:
        return None
    # Bars at the sides darken every row, so a row counts by its share of the lit columns.
    (top, bottom), (left, right) = _bars(rows / lit_columns), _bars(columns / lit_rows)
    return Box(top, left, len(rows) - top - bottom, len(columns) - left - right)


def _bars(lit: NDArray[np.float32]) -> tuple[int, int]:
    """The widths of the bars at both ends of a picture's lines.

    A bar has a straight edge, which a dark background has not. Bars come in pairs, so one that
    is clear vouches for its twin, which may border on a dark scene or hold subtitles.
    """
    ends = lit, lit[::-1]
    black = [int(np.argmax(lines > _STRAY)) for lines in ends]
    clear = [_edge_near(lines, width) for lines, width in zip(ends, black, strict=True)]
    widths = []
    for own, twin in (0, 1), (1, 0):
        if clear[own] or not clear[twin]:
            widths.append(clear[own])
        else:
            widths.append(_edge_near(ends[own], black[twin]) or min(black[own], clear[twin]))
    return (widths[0], widths[1]) if sum(widths) < len(lit) else (0, 0)


def _edge_near(lit: NDArray[np.float32], line: int) -> int:
    """The first clean line after a straight edge at about `line`, or 0 if there is no edge."""
    if line < 2:
        return 0
    first = max(line - _BLUR, 0)
    near, further = lit[first : line + 2 * _BLUR], lit[line : line + 6 * _BLUR]
    if near.max() - near[0] < _STRAIGHT or near.max() < _ROUNDED * further.max():
        return 0
    return first + int(np.argmax(near > (near.max() + near[0]) / 2)) + 1
