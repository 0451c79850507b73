"""The face networks: where the faces are in a picture, and where their landmarks are."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from avsync.arrays import Floats, Ints, Pixels
from avsync.content.faces import models
from avsync.content.faces.window import CROP_SIZE
from avsync.errors import require

_MARGIN = 1.5  # the landmark network expects a crop this much wider than the face
_NEAREST_FROM = 1.4  # when shrinking by this much or more, interpolation is not worth its time
_EYE_CORNERS = 33, 263
_LEVEL_ENOUGH = math.radians(20)  # the network copes with this tilt, and turning a crop is slow
_REDIRECTING = threading.Lock()


@dataclass(frozen=True)
class Region:
    """A square around a face: its centre and side in pixels, and its clockwise tilt in radians."""

    x: float
    y: float
    side: float
    tilt: float = 0.0

    def distance(self, other: Region) -> float:
        """Return the distance between the centres, in sides."""
        return math.hypot(self.x - other.x, self.y - other.y) / max(self.side, other.side)

    def crop(self, picture: Pixels) -> Pixels:
        """Return [CROP_SIZE, CROP_SIZE, 3] from a picture [3, H, W], black outside it."""
        if not self.tilt:
            return _square(picture, self.x, self.y, self.side, CROP_SIZE)
        cos, sin = math.cos(self.tilt), math.sin(self.tilt)
        size = math.ceil(CROP_SIZE * (abs(cos) + abs(sin)))
        square = _square(picture, self.x, self.y, self.side * size / CROP_SIZE, size)
        left, top = (size / 2 - CROP_SIZE / 2 * reach for reach in (cos - sin, sin + cos))
        upright = Image.fromarray(square).transform(
            (CROP_SIZE, CROP_SIZE),
            Image.Transform.AFFINE,
            (cos, -sin, left, sin, cos, top),
            Image.Resampling.BILINEAR,
        )
        return np.asarray(upright)

    def to_picture(self, landmarks: Floats) -> Floats:
        """Map points [N, 2] from the crop to the picture."""
        moved: Floats = (landmarks - CROP_SIZE / 2) @ self._axes() + (self.x, self.y)
        return moved

    def to_crop(self, points: Floats) -> Floats:
        """Map points [N, 2] from the picture to the crop."""
        return np.asarray((points - (self.x, self.y)) @ np.linalg.inv(self._axes()) + CROP_SIZE / 2)

    def _axes(self) -> Floats:
        cos, sin = (trig(self.tilt) * self.side / CROP_SIZE for trig in (math.cos, math.sin))
        return np.array([[cos, sin], [-sin, cos]])

    def snapped(self) -> Region:
        """Return the region with its edges on even pixels, as YUV 4:2:0 needs for a crop."""
        half = max(1, round(self.side / 2))
        x, y = (2 * round((centre - half) / 2) + half for centre in (self.x, self.y))
        return Region(x, y, 2 * half, self.tilt)

    def refitted(self, landmarks: Floats) -> Region:
        """Return the region that suits a face with these landmarks in this region's crop."""
        low, high = landmarks.min(0), landmarks.max(0)
        x, y = self.to_picture((low + high) / 2).tolist()
        across, drop = (landmarks[_EYE_CORNERS[1]] - landmarks[_EYE_CORNERS[0]]).tolist()
        side = float((high - low).max()) * self.side / CROP_SIZE * _MARGIN
        return Region(x, y, side, _needed_tilt(self.tilt + math.atan2(drop, across)))


class FaceFinder(Protocol):
    """What tracking needs from the networks."""

    def detect(self, picture: Pixels) -> list[Region]:
        """Return the faces in a picture [3, H, W]. One face may be listed several times."""

    def landmarks(self, crop: Pixels) -> Floats | None:
        """Return [468, 2] as (x, y) in the crop, or None if it shows no face."""


def _needed_tilt(tilt: float) -> float:
    return tilt if abs(tilt) > _LEVEL_ENOUGH else 0.0


def _square(picture: Pixels, x: float, y: float, side: float, size: int) -> Pixels:
    """Return the square around (x, y) as [size, size, 3], black outside the picture.

    On a large face, a filtered resize costs more than the landmark network and scores no better.
    """
    rows, row_weights = _taps(y, side, size, picture.shape[1])
    columns, column_weights = _taps(x, side, size, picture.shape[2])
    left = int(columns[0, 0])
    strip = picture[:, :, left : int(columns[-1, -1]) + 1]
    if len(rows) == 1:
        planes = strip[:, rows[0]].take(columns[0] - left, 2)
        planes[:, row_weights[0] == 0] = planes[:, :, column_weights[0] == 0] = 0
    else:
        upper, lower = (strip[:, rows[tap]] * row_weights[tap, :, None] for tap in (0, 1))
        tall = (upper + lower) >> 8
        one, other = (tall.take(columns[tap] - left, 2) * column_weights[tap] for tap in (0, 1))
        planes = (one + other) >> 8
    square = np.empty((size, size, 3), np.uint8)
    for channel in range(3):
        square[..., channel] = planes[channel]
    return square


@lru_cache(maxsize=32)
def _taps(centre: float, side: float, size: int, length: int) -> tuple[Ints, NDArray[np.uint16]]:
    """Return one or two source pixels for each of `size` pixels, and weights out of 256."""
    wanted = centre + (np.arange(size) + 0.5 - size / 2) * side / size - 0.5
    if side >= _NEAREST_FROM * size:
        taps, weights = np.rint(wanted)[None], np.full((1, size), 256.0)
    else:
        share = np.rint(wanted % 1 * 256)
        taps, weights = np.floor(wanted) + np.array([[0], [1]]), np.stack([256 - share, share])
    weights[(taps < 0) | (taps >= length)] = 0
    return np.clip(taps, 0, length - 1).astype(np.int64), weights.astype(np.uint16)


def _import_runtime() -> Any:
    return require("ai_edge_litert.interpreter", extra="lipsync", purpose="Finding faces")


@contextmanager
def _without_standard_error() -> Iterator[None]:
    """Hide the line that LiteRT prints as it starts. Python has no setting for it."""
    with _REDIRECTING, open(os.devnull, "wb") as nowhere:
        terminal = os.dup(2)
        try:
            os.dup2(nowhere.fileno(), 2)
            yield
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)


class _Network:
    def __init__(self, path: Path) -> None:
        with _without_standard_error():
            self._interpreter = _import_runtime().Interpreter(str(path), num_threads=1)
            self._interpreter.allocate_tensors()
        self._lock = threading.Lock()  # one interpreter serves every thread of the process
        (entry,) = self._interpreter.get_input_details()
        self._input, self.size = entry["index"], int(entry["shape"][1])
        self._outputs = [entry["index"] for entry in self._interpreter.get_output_details()]

    def __call__(self, image: Floats) -> list[Floats]:
        with self._lock:
            self._interpreter.set_tensor(self._input, image[None])
            self._interpreter.invoke()
            return [self._interpreter.get_tensor(index)[0] for index in self._outputs]


class _Detector:
    """BlazeFace. `grids` lists (cells a side, anchors a cell) for each of its output layers."""

    def __init__(self, path: Path, grids: list[tuple[int, int]]) -> None:
        self._network = _Network(path)
        self._anchors = np.concatenate(
            [
                np.repeat((np.indices((cells, cells))[::-1].reshape(2, -1).T + 0.5) / cells, n, 0)
                for cells, n in grids
            ]
        )

    def __call__(self, picture: Pixels) -> list[Region]:
        size, (height, width) = self._network.size, picture.shape[1:]
        side = max(height, width)
        small = _square(picture, width / 2, height / 2, side, size)
        boxes, logits = self._network(small.astype(np.float32) / 127.5 - 1)
        found: list[Region] = []
        hits = np.flatnonzero(logits[:, 0] > 0)
        for hit in hits[np.argsort(-logits[hits, 0])]:
            box = boxes[hit] / size
            x, y = (self._anchors[hit] + box[:2] - 0.5) * side + (width / 2, height / 2)
            tilt = _needed_tilt(math.atan2(box[7] - box[5], box[6] - box[4]))
            found.append(Region(float(x), float(y), float(box[2:4].max()) * side * _MARGIN, tilt))
        return found


class FaceNetworks:
    """MediaPipe's face detectors and face mesh."""

    def __init__(self, folder: Path) -> None:
        self._mesh = _Network(folder / models.LANDMARKS)
        self._detectors = [_Detector(folder / models.NEAR_DETECTOR, [(16, 2), (8, 6)])]
        if (folder / models.FAR_DETECTOR).exists():
            self._detectors.append(_Detector(folder / models.FAR_DETECTOR, [(48, 1)]))

    def detect(self, picture: Pixels) -> list[Region]:
        return [region for detector in self._detectors for region in detector(picture)]

    def landmarks(self, crop: Pixels) -> Floats | None:
        points, presence = self._mesh(crop.astype(np.float32) * np.float32(1 / 255))
        return points.reshape(-1, 3)[:, :2].copy() if presence.item() > 0 else None


@cache
def load_networks(folder: str | None) -> FaceFinder:
    """Return the networks in `folder`. They are loaded once in each process."""
    _import_runtime()  # a missing extra should fail before the download
    return FaceNetworks(models.find_models(folder))
