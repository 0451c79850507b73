"""Write the files of a pack that are not MP4: arrays, depth maps and stills."""

from __future__ import annotations

import io
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from avsync.arrays import Pixels
from avsync.media.packs.checked_arrays import write_array
from avsync.storage.output import atomically

_NARROW_TYPES = "u1", "<u2"
# Pillow's modes whose alpha, palette or 16 bits would be lost in RGB, and which PNG can hold.
_MODES_BEYOND_RGB = {"LA", "RGBA", "P", "I;16", "I;16B"}


def save_rows(path: Path, pieces: Iterable[NDArray[Any]]) -> None:
    """Write the array that the `pieces` make when they are joined on their first axis."""
    count = 0
    with atomically(path) as partial, tempfile.TemporaryFile(dir=path.parent) as rows:
        for piece in pieces:
            rows.write(piece.tobytes())
            count += len(piece)
        write_array(partial, piece.dtype, (count, *piece.shape[1:]), rows)


def save_depth(path: Path, frames: Iterable[NDArray[np.float32]]) -> None:
    """Write float32 `frames`, each [1, H, W], in the smallest type that holds every value."""
    fitting = list(_NARROW_TYPES)
    with atomically(path) as partial, tempfile.TemporaryFile(dir=path.parent) as wide:
        for frame in frames:
            wide.write(frame.tobytes())
            with np.errstate(invalid="ignore"):
                fitting = [kind for kind in fitting if np.array_equal(frame.astype(kind), frame)]

        def in_smallest_type() -> Iterator[NDArray[Any]]:
            wide.seek(0)
            while content := wide.read(frame.nbytes):
                values = np.frombuffer(content, np.float32).reshape(frame.shape)
                yield values.astype(fitting[0]) if fitting else values

        save_rows(partial, in_smallest_type())


def save_picture(path: Path, planes: Pixels) -> None:
    """Write `planes`, [3, H, W] or a mask's [1, H, W], as a PNG."""
    pixels = planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0)
    with atomically(path) as partial:
        Image.fromarray(pixels).save(partial, "PNG")


def as_png(content: bytes) -> bytes | None:
    """Return the image file `content` as a PNG, unless its RGB pixels say all that it holds.

    A PNG has checksums of its own, and serves as a picture, a mask or a depth map.
    """
    image = Image.open(io.BytesIO(content))
    if image.format == "PNG":
        return content
    if image.mode not in _MODES_BEYOND_RGB:
        return None
    ImageOps.exif_transpose(image).save(converted := io.BytesIO(), "PNG")
    return converted.getvalue()
