"""A folder of numbered frames as a video."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from urllib.parse import unquote

import numpy as np

from avsync.arrays import Ints
from avsync.errors import MissingFileError, UnreadableFileError, UnsupportedMediaError, blaming
from avsync.media import array
from avsync.media.containers import headers
from avsync.media.pictures.picture_format import PictureFormat
from avsync.media.video.arrays import DenseArray
from avsync.media.video.image import ASSUMED_RATE, read_image
from avsync.media.video.reader import DecodedFrame, Video
from avsync.record import source_name
from avsync.storage import places, remote
from avsync.storage.retries import retrying
from avsync.storage.sources import open_input, reporting_io
from avsync.storage.threads import map_ahead
from avsync.storage.urls import is_http, is_url
from avsync.timeline.frames import FrameTimes

_FRAME_SUFFIXES = {*places.IMAGE_SUFFIXES, ".npy", ".npz"}
_NUMBER = re.compile(r"[0-9]+")
_REQUESTS_IN_FLIGHT = 8


def listing(place: str) -> list[str]:
    """Return the names of what is in a local or remote folder."""
    with reporting_io(place):
        if not is_url(place):
            return os.listdir(os.path.expanduser(place))
        filesystem, path = remote.locate(places.join(places.absolute(place), ""))
        found = retrying(place, lambda: filesystem.ls(path, detail=False))
    names = [entry.rpartition("/")[2] for entry in found]
    return list(map(unquote, names)) if is_http(place) else names


def is_frame(name: str) -> bool:
    stem, suffix = os.path.splitext(name)
    return suffix.lower() in _FRAME_SUFFIXES and stem[0] != "." and bool(_NUMBER.search(stem))


def _in_order(names: list[str]) -> list[str]:
    """Return the frames among `names` by their numbers, which must have no gap or repeat."""
    frames = sorted(filter(is_frame, set(names)))
    if not frames:
        raise UnreadableFileError(
            "it is a folder without numbered pictures, such as 0001.png. Name a video, or a "
            "folder of its frames."
        )
    stems = [os.path.splitext(name)[0] for name in frames]
    pattern = _NUMBER.split(stems[0])
    for name, stem in zip(frames, stems, strict=True):
        if _NUMBER.split(stem) != pattern:
            raise _two_series(frames[0], name)
    numbers = {
        name: tuple(map(int, _NUMBER.findall(stem)))
        for name, stem in zip(frames, stems, strict=True)
    }
    frames.sort(key=numbers.__getitem__)
    # A name may also hold a clip's number or a time, so any of its numbers may count the frames.
    columns = list(zip(*map(numbers.__getitem__, frames), strict=True))
    if any(all(b == a + 1 for a, b in pairwise(column)) for column in columns):
        return frames
    column = next((column for column in columns if len(set(column)) > 1), columns[0])
    at = next(at for at, (a, b) in enumerate(pairwise(column)) if b != a + 1)
    if column[at] == column[at + 1]:
        raise _two_series(frames[at], frames[at + 1])
    raise MissingFileError(
        f"frame {column[at] + 1} is missing between {frames[at]!r} and {frames[at + 1]!r}. Add "
        "it, or renumber the frames."
    )


def _two_series(one: str, other: str) -> UnsupportedMediaError:
    return UnsupportedMediaError(
        f"{one!r} and {other!r} are not frames of one series. Give each series its own folder."
    )


class FrameFolder(Video):
    """Pictures or arrays of one size, of which only the wanted ones are read."""

    has_clock = False

    def __init__(self, place: str, names: list[str]) -> None:
        self.name, self._folder, self._names = source_name(place), place, _in_order(names)
        self._first = self._read(0)
        self.picture: PictureFormat = self._first.picture
        self.times = FrameTimes.constant(len(self._names), ASSUMED_RATE)

    @property
    def keyframes(self) -> Ints:
        return np.arange(len(self._names))

    def decode(self, wanted: Ints) -> Iterator[DecodedFrame]:
        if not is_url(self._folder):
            yield from map(self._frame, wanted.tolist())
            return
        ahead = _REQUESTS_IN_FLIGHT
        with closing(map_ahead(self._frame, wanted.tolist(), ahead, ahead)) as frames:
            yield from frames

    def _frame(self, index: int) -> DecodedFrame:
        still = self._read(index) if index else self._first
        if (size := still.picture.stored_size) != (first := self.picture.stored_size):
            raise UnsupportedMediaError(
                f"it is {size[1]}x{size[0]}, but {self._names[0]!r} is {first[1]}x{first[0]}. "
                "Give all frames in the folder one size.",
                still.name,
            )
        with blaming(still.name):
            return replace(next(still.decode(np.zeros(1, np.int64))), index=index)

    def _read(self, index: int) -> Video:
        place = places.join(places.absolute(self._folder), self._names[index])
        data = open_input(places.read_bytes(place), source_name(place))
        head = data.read_at(0, headers.HEAD_BYTES)
        with blaming(data.label):
            is_array = array.is_numpy_file(head)
            still = DenseArray(array.open_array(data, head)) if is_array else read_image(data)
            if not still.is_still:
                raise UnsupportedMediaError("it holds several frames. Save one in each file.")
        return still
