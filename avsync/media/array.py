"""Arrays in .npy and .npz files, and camera poses in text files."""

from __future__ import annotations

import codecs
import io
import json
import math
import re
import tokenize
import zipfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avsync.errors import LimitError, TrackError
from avsync.limits import check_clip_bytes
from avsync.storage.sources import Input, open_input

MAX_ARRAY_BYTES = 1 << 40
MAX_DIMENSIONS = 16
MAX_CAMERA_BYTES = 256 << 20
CAMERA_COLUMNS = 19  # a timestamp, fx, fy, cx, cy, two unused numbers, and a 3x4 matrix

_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_PICKLE = re.compile(rb"\x80[\x02-\x05][\x8a\x95c}\](]")
# A line of anything, such as the video's URL, and then numbers.
_CAMERA_TEXT = re.compile(rb"[^\0\n]*\n\s*([-+.\deE]+[ \t]+){3}|([-+.\deE]+[ \t]+){6}")
_CONVERT_PICKLE = (
    "it is a pickle, as .pt and .pkl files are, and avsync unpickles nothing because that can run "
    "code. Convert it once: numpy.save('name.npy', torch.load('name.pt').numpy()), or with "
    "pickle.load in place of torch.load."
)


def is_numpy_file(head: bytes) -> bool:
    """Return whether a file that begins with `head` is a .npy or .npz file, or a pickle."""
    if head.startswith(_ZIP[0]):  # the first member's name follows 30 bytes of header
        return head[30:][: int.from_bytes(head[26:28], "little")].endswith((b".npy", b".pkl"))
    return head.startswith(np.lib.format.MAGIC_PREFIX) or bool(_PICKLE.match(head))


def is_array_file(head: bytes, name: str) -> bool:
    """Return whether a file is for `open_array`, which reads it or says why it cannot."""
    return is_numpy_file(head) or _is_pickle(head, name) or _is_camera_file(head, name)


def _is_pickle(head: bytes, name: str) -> bool:
    return name.lower().endswith((".pkl", ".pickle")) or bool(_PICKLE.match(head))


def _is_camera_file(head: bytes, name: str) -> bool:
    text = head.removeprefix(codecs.BOM_UTF8)
    return name.lower().endswith(".txt") or bool(_CAMERA_TEXT.match(text))


def open_array(data: Input, head: bytes) -> ArrayFile:
    """Return the array in a .npy file, a .npz file with one array, or a camera file."""
    if head.startswith(_ZIP):
        return ArrayFile(_only_member(data))
    if head.startswith(np.lib.format.MAGIC_PREFIX):
        return ArrayFile(data)
    if _is_pickle(head, data.label):
        raise TrackError(_CONVERT_PICKLE)
    if _is_camera_file(head, data.label):
        np.save(content := io.BytesIO(), _camera_poses(data))
        return ArrayFile(open_input(content.getvalue(), data.label))
    return ArrayFile(data)


def _only_member(data: Input) -> Input:
    try:
        archive = zipfile.ZipFile(data)
        names = archive.namelist()
        if any(name.endswith(".pkl") for name in names):
            raise TrackError(_CONVERT_PICKLE)
        if len(names) != 1:
            listed = ", ".join(repr(name.removesuffix(".npy")) for name in names[:5])
            raise TrackError(
                f"it holds {len(names)} arrays ({listed}), and a track is one. Save the one that "
                "you want with numpy.save."
            )
        return Input(data.label, archive.open(names[0]), archive.getinfo(names[0]).file_size, None)
    except (zipfile.BadZipFile, NotImplementedError, RuntimeError, UnicodeError) as error:
        raise TrackError(f"not a whole .npz file ({error}). Save or fetch it again.") from error


def _camera_poses(data: Input) -> NDArray[np.float64]:
    """Return [poses, 19], from the text form of RealEstate10K and CameraCtrl."""
    if data.size > MAX_CAMERA_BYTES:
        raise LimitError(
            f"it is over the limit of {MAX_CAMERA_BYTES >> 20} MiB for a camera file. Save the "
            "poses with numpy.save."
        )
    content, poses = data.read_at(0, data.size), []
    lines = content.decode(json.detect_encoding(content), "replace").splitlines()
    for number, line in enumerate(lines, 1):
        try:
            pose = [float(word) for word in line.split()]
        except ValueError:
            pose = []
        if len(pose) == CAMERA_COLUMNS and all(map(math.isfinite, pose)):
            poses.append(pose)
        elif number > 1 and line.strip():  # the first line names the video
            raise TrackError(
                f"line {number} is {line.strip()[:60]!r}, but each line of a camera file after "
                f"the first has {CAMERA_COLUMNS} finite numbers. Correct it, or save other values "
                "with numpy.save."
            )
    if not poses:
        raise TrackError(f"it has no line of {CAMERA_COLUMNS} numbers, so it is no camera file.")
    return np.array(poses)


def read_header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Return a .npy file's shape, whether it is stored by column, and its type.

    Raises:
        ValueError: It is not a .npy file.
    """
    formats = np.lib.format
    try:
        old = formats.read_magic(file) == (1, 0)
        return (formats.read_array_header_1_0 if old else formats.read_array_header_2_0)(file)
    # The header is Python text, and its parser reports deep nesting as either of the last two.
    except (TypeError, SyntaxError, tokenize.TokenError, RecursionError, MemoryError) as error:
        raise ValueError(str(error)) from error


class ArrayFile:
    """A `.npy` file, of which only the wanted rows are read. Nothing is unpickled."""

    def __init__(self, data: Input) -> None:
        self.name, self._data = data.label, data
        data.seek(0)
        try:
            self.shape, self._by_column, self.dtype = read_header(data)
        except ValueError as error:
            raise TrackError(f"not a .npy array ({error}). Save it with numpy.save.") from error
        self._start = data.tell()
        if self.dtype.kind not in "biuf" or not self.shape or min(self.shape) < 1:
            raise TrackError(
                f"it holds {self.dtype} in shape {self.shape}. Save a numeric array with one row "
                "per time step."
            )
        self._row_bytes = self.dtype.itemsize * math.prod(self.shape[1:])
        if len(self.shape) > MAX_DIMENSIONS or self.shape[0] * self._row_bytes > MAX_ARRAY_BYTES:
            raise LimitError(
                f"its shape {self.shape!s:.80} is over the limit of {MAX_DIMENSIONS} dimensions "
                "and 1 TiB. Save the array again with numpy.save."
            )
        data.check_size(self._start + self.shape[0] * self._row_bytes)

    def rows(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        low, high = (0, self.shape[0]) if self._by_column else (indices.min(), indices.max() + 1)
        check_clip_bytes(int(high - low) * self._row_bytes)
        content = self._data.read_at(
            self._start + int(low) * self._row_bytes, int(high - low) * self._row_bytes
        )
        shape, order = (-1, *self.shape[1:]), "F" if self._by_column else "C"
        stored = np.frombuffer(content, self.dtype).reshape(shape, order=order)  # type: ignore[call-overload]
        return np.ascontiguousarray(stored[indices - low], self.dtype.newbyteorder("="))
