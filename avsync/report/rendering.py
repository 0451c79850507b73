"""The Jinja environment and its filters. Every value is escaped as it enters a template."""

from __future__ import annotations

import base64
import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray
from PIL import Image, ImageOps

from avsync.record import InShard, Record, Source, source_name
from avsync.report.charts import ticks
from avsync.storage.output import write_bytes


def duration_text(hours: float) -> str:
    """Return a duration in hours, minutes or seconds, whichever reads best."""
    if hours >= 1:
        return f"{hours:,.1f} h"
    return f"{60 * hours:.1f} min" if hours >= 1 / 60 else f"{3600 * hours:.1f} s"


def to_jpeg(pixels: NDArray[np.uint8], fit: tuple[int, int] | None = None) -> bytes:
    """Encode a [3, H, W] picture, scaled to fit in `fit` (width, height) if that is given."""
    picture = Image.fromarray(pixels.transpose(1, 2, 0))
    if fit:
        picture = ImageOps.contain(picture, fit)
    picture.save(content := io.BytesIO(), "JPEG", quality=75)
    return content.getvalue()


def _shorten(text: str, limit: int) -> str:
    """Cut out the middle of a long text, so that it cannot swell the page."""
    return f"{text[: limit // 2]} … {text[-limit // 2 :]}" if len(text) > limit else text


def _late_or_early(milliseconds: float) -> str:
    return f"{abs(milliseconds):.0f} ms {'late' if milliseconds >= 0 else 'early'}"


def without_folders(text: str, files: Record | Iterable[Source]) -> str:
    """Return `text` with the absolute paths of `files` cut down to their file names.

    Reports are passed around, and should not give away user names or the layout of a disk.
    """
    if isinstance(files, Record):
        references = (reference.path for reference in files.references)
        files = [files.video, files.audio or "", *files.tracks.values(), *references]
    names = (source_name(f.container if isinstance(f, InShard) else f) for f in files)
    for name in sorted((name.rstrip("/") for name in names), key=len, reverse=True):
        if os.path.isabs(name.removeprefix("file://")):
            text = text.replace(name, os.path.basename(name))
    return text


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("avsync", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.globals["ticks"] = ticks
_ENVIRONMENT.filters |= {
    "base64": lambda content: base64.b64encode(content).decode(),
    "duration": duration_text,
    "late_or_early": _late_or_early,
    "number": format,
    "shorten": _shorten,
    "without_folders": without_folders,
}


def render(template: str, **values: Any) -> Markup:
    """Render the file at `template`, a path within the avsync package."""
    return Markup(_ENVIRONMENT.get_template(template).render(values))


def write_page(path: Path, template: str, **values: Any) -> None:
    # A file name that is not UTF-8 holds surrogates, which cannot be encoded.
    write_bytes(path, render(template, **values).encode(errors="replace"))
