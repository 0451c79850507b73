"""The Jinja environment and its filters. Every value is escaped as it enters a template."""

from __future__ import annotations

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray
from PIL import Image, ImageOps

from avsync.report.charts import ticks
from avsync.storage.output import write_bytes


def duration_text(hours: float) -> str:
    if hours >= 1:
        return f"{hours:,.1f} h"
    return f"{60 * hours:.1f} min" if hours >= 1 / 60 else f"{3600 * hours:.1f} s"


def to_jpeg(pixels: NDArray[np.uint8], fit: tuple[int, int] | None = None) -> bytes:
    """A [3, H, W] picture to embed in a page, scaled to `fit` (width, height) if that is given."""
    picture = Image.fromarray(pixels.transpose(1, 2, 0))
    if fit:
        picture = ImageOps.contain(picture, fit)
    picture.save(content := io.BytesIO(), "JPEG", quality=75)
    return content.getvalue()


def _shorten(text: str, limit: int) -> str:
    """Cut out the middle of a long text, so that it cannot swell the page."""
    return f"{text[: limit // 2]} … {text[-limit // 2 :]}" if len(text) > limit else text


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
    "number": format,
    "shorten": _shorten,
}


def render(template: str, **values: Any) -> Markup:
    """Render the file at `template`, a path within the avsync package."""
    return Markup(_ENVIRONMENT.get_template(template).render(values))


def write_page(path: Path, template: str, **values: Any) -> None:
    # A file name that is not UTF-8 holds surrogates, which cannot be encoded.
    write_bytes(path, render(template, **values).encode(errors="replace"))
