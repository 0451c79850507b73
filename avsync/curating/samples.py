"""What is kept of a few pictures a second, to measure any stretch of them afterwards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Pixels
from avsync.content.bars import LitLines, lit_lines
from avsync.content.shots import THUMBNAIL
from avsync.record import CropBox

SAMPLE_SECONDS = 0.5
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_ROWS_A_CELL = 2  # that the sharpness is measured on


@dataclass(frozen=True, eq=False)
class PictureSample:
    """The measures of one picture.

    Attributes:
        luma: A thumbnail.
        detail: The mean absolute Laplacian in each of the thumbnail's cells.
    """

    index: int
    lines: LitLines
    luma: Pixels
    detail: NDArray[np.float16]

    @classmethod
    def of(cls, index: int, picture: Pixels, thumbnail: Pixels) -> PictureSample:
        luma = (_LUMA @ thumbnail.reshape(3, -1)).round().astype(np.uint8).reshape(THUMBNAIL)
        return cls(index, lit_lines(picture), luma, _detail(picture[1]))


def _detail(plane: Pixels) -> NDArray[np.float16]:
    height, width = plane.shape
    if min(height, width) < 3:
        return np.zeros(THUMBNAIL, np.float16)
    # Unevenly spaced, since every eighth row may be the edge of the codec's blocks.
    rows = np.linspace(1, height - 2, _ROWS_A_CELL * THUMBNAIL[0]).astype(np.int64)
    above, own, below = (plane[rows + step].astype(np.int16) for step in (-1, 0, 1))
    laplacian = (above + below - 4 * own)[:, 1:-1] + own[:, :-2] + own[:, 2:]
    bands = np.abs(laplacian).reshape(THUMBNAIL[0], _ROWS_A_CELL, -1).sum(1, np.int16)
    lefts = np.arange(THUMBNAIL[1]) * bands.shape[1] // THUMBNAIL[1]
    widths = np.maximum(np.diff(lefts, append=bands.shape[1]), 1)
    sums = np.add.reduceat(bands, lefts, 1, np.int32)
    return np.asarray(sums / (_ROWS_A_CELL * widths), np.float16)


def picture_measures(
    samples: Sequence[PictureSample], areas: Sequence[CropBox]
) -> dict[str, float]:
    """Return the sharpness, brightness and motion. Each sample counts within its own area."""
    cells = list(map(_cells, areas))
    within = list(zip(samples, cells, strict=True))
    changes = [
        np.abs(sample.luma[area].astype(np.int16) - previous.luma[area]).mean()
        for previous, (sample, area) in zip(samples, within[1:], strict=False)
    ]
    measures = {
        "sharpness": [sample.detail[area].mean(dtype=np.float32) for sample, area in within],
        "brightness": [sample.luma[area].mean() / 255 for sample, area in within],
        "motion": [change / 255 for change in changes],
    }
    return {name: float(np.mean(values)) for name, values in measures.items() if values}


def _cells(area: CropBox) -> tuple[slice, slice]:
    """Return the thumbnail's cells that lie wholly within `area`, or else one that touches it."""

    def along(low: float, high: float, count: int) -> slice:
        first = int(np.clip(np.ceil(low * count), 0, count - 1))
        return slice(first, max(first + 1, int(high * count)))

    left, top, right, bottom = area
    return along(top, bottom, THUMBNAIL[0]), along(left, right, THUMBNAIL[1])
