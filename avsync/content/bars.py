"""Find the black bars around a picture."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Flags, Floats, Pixels
from avsync.framing.geometry import Box

_BLACK = 12  # the highest level, of 255, that compression noise reaches in a bar
_PROBES = 80  # pixels looked at in each row and column
_STRAY = 0.02  # a line with no more than this share of lit pixels is black
_STRAIGHT = 0.3  # across a bar's edge, the lit share rises by this much at once
_ROUNDED = 0.7  # a round shape, such as a head, has less of its width at its very edge
_BLUR = 4  # pixels over which scaling and compression spread an edge
_OVERLAY_AREA = 0.025  # of a black picture, which a logo and a credit line may cover
_OVERLAID_BAR = 0.15  # the most of a bar that they and subtitles cover
_CLEAR_EDGE = 0.5  # the lit share inside the edge of at least one of such bars
_LOGO_WIDTH = 0.2  # of a line


class LitLines(NamedTuple):
    """The share of each row, and of each column, that is not black."""

    rows: NDArray[np.float16]
    columns: NDArray[np.float16]


def lit_lines(picture: Pixels) -> LitLines:
    """Return how much of each line of a picture [3, H, W] is lit."""
    lit = picture.max(0) > _BLACK
    down, across = (max(1, side // _PROBES) for side in lit.shape)
    return LitLines(_shares(np.ascontiguousarray(lit[:, ::across].T)), _shares(lit[::down]))


def _shares(probes: Flags) -> NDArray[np.float16]:
    """Return the lit share of each column. There are under 256 rows, so bytes can add them."""
    return np.asarray(probes.view(np.uint8).sum(0, np.uint8) / len(probes), np.float16)


def inside_bars(pictures: Sequence[LitLines]) -> Box | None:
    """Return the part of a shot's pictures that is not a bar, or None if they are black.

    A watermark or a line of text does not make a bar, or a whole picture, count as lit.
    """
    rows, columns = (np.array(lines, np.float32) for lines in zip(*pictures, strict=True))
    lit_rows, lit_columns = (float((lines.max(0) > _STRAY).mean()) for lines in (rows, columns))
    is_overlay = rows.mean(1).max() <= _OVERLAY_AREA and np.ptp(rows, axis=0).max() <= _STRAY
    if not lit_rows or not lit_columns or is_overlay:
        return None
    # Bars at the sides darken every row, so a row counts by its share of the lit columns.
    (top, bottom), (left, right) = _bars(rows / lit_columns), _bars(columns / lit_rows)
    return Box(top, left, rows.shape[1] - top - bottom, columns.shape[1] - left - right)


def _bars(pictures: Floats) -> tuple[int, int]:
    """Return the widths of the bars at both ends, from the lit shares [pictures, lines].

    A bar has a straight edge, which a dark background has not. Bars come in pairs, so one that
    is clear vouches for its twin, which may border on a dark scene or hold subtitles.
    """
    ends = (lit := pictures.max(0)), lit[::-1]
    black = [int(np.argmax(lines > _STRAY)) for lines in ends]
    clear = [_edge_near(lines, width) for lines, width in zip(ends, black, strict=True)]
    widths = []
    for own, twin in (0, 1), (1, 0):
        if clear[own] or not clear[twin]:
            widths.append(clear[own])
        else:
            widths.append(_edge_near(ends[own], black[twin]) or min(black[own], clear[twin]))
    first, last = map(max, widths, _overlaid_bars(pictures))
    return (first, last) if first + last < len(lit) else (0, 0)


def _overlaid_bars(pictures: Floats) -> tuple[int, int]:
    """Return the widest pair of equal bars that are dark but for watermarks and text."""
    lit, changing = pictures.max(0), np.ptp(pictures, axis=0)
    ends = (lit, changing), (lit[::-1], changing[::-1])

    def bar(lit: Floats, changing: Floats, width: int) -> int:
        """Return the width of a bar that is about `width` wide, or 0 if there is none."""
        if lit[:width].mean() > _OVERLAID_BAR:
            return 0
        # What reaches across the edge may be a logo, which is narrow and stands still.
        outside = max(width - _BLUR, 0)
        is_open = lit[outside] <= _LOGO_WIDTH and changing[outside] <= _STRAY
        return _edge_near(lit, width) or (width if is_open else 0)

    half = len(lit) // 2
    rises = (np.diff(lines[:half]) > _STRAIGHT / _BLUR for lines, _ in ends)
    for line in np.flatnonzero(np.logical_or(*rises))[::-1].tolist():
        edges = ((lines, _edge_near(lines, line)) for lines, _ in ends)
        if width := max(edge if lines[edge] >= _CLEAR_EDGE else 0 for lines, edge in edges):
            first, last = (bar(*end, width) for end in ends)
            if first and last:
                return first, last
    return 0, 0


def _edge_near(lit: Floats, line: int) -> int:
    """Return the first clean line after a straight edge near `line`, or 0 if there is none."""
    if line < 2:
        return 0
    first = max(line - _BLUR, 0)
    near, further = lit[first : line + 2 * _BLUR], lit[line : line + 6 * _BLUR]
    if near.max() - near[0] < _STRAIGHT or near.max() < _ROUNDED * further.max():
        return 0
    return first + int(np.argmax(near > (near.max() + near[0]) / 2)) + 1
