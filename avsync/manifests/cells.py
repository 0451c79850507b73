"""Read one cell. Each function raises `ValueError` with words that a user can act on."""

from __future__ import annotations

import ast
import datetime
import json
import re
import warnings
from decimal import Decimal
from typing import Any

from avsync.record import as_references, crop_box, source_name

_CLOCK = re.compile(r"([+-]?)(?:(\d{1,6}):)?(\d{1,6}):([0-5]?\d(?:\.\d*)?)", re.ASCII)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
LONGEST_TIME = 1e9  # seconds
WINDOWS_ROOT = r"[A-Za-z]:\\|\\\\"


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip()) or cell != cell


def seconds(cell: Any, *, decimal_comma: bool = False) -> float:
    """From seconds, MM:SS or H:MM:SS.fff."""
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    text = str(cell).strip().replace("\N{MINUS SIGN}", "-")
    if _THOUSANDS.fullmatch(text) and not decimal_comma:
        raise ValueError(f"{text!r} could have a decimal or a thousands comma. Use a point")
    text = text.replace(",", ".")
    if (clock := _CLOCK.fullmatch(text)) and (not clock[2] or int(clock[3]) < 60):
        total = (int(clock[2] or 0) * 60 + int(clock[3])) * 60 + Decimal(clock[4])
        return float(-total if clock[1] == "-" else total)
    if _NUMBER.fullmatch(text) and abs(float(text)) < LONGEST_TIME:
        return float(text)
    raise ValueError(f"{cell!r:.60} is not a time. Write seconds, MM:SS or H:MM:SS.fff")


def literal(cell: Any) -> Any:
    """A list or object written as JSON or as Python prints it. It is parsed, never run."""
    if not isinstance(cell, str):
        return cell
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings(action="ignore"):  # stray backslashes in captions
            return ast.literal_eval(cell.strip())
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise ValueError(f"{cell!r:.60} is not a list. Write it as JSON") from None


def path(text: str) -> str:
    """With forward slashes, unless it is an absolute Windows path."""
    text = text.strip()
    return text if re.match(WINDOWS_ROOT, text) else text.replace("\\", "/")


def crop(cell: Any) -> list[float]:
    return list(crop_box(literal(cell)))


def references(cell: Any) -> str:
    found = as_references(literal(cell))
    if not all(isinstance(reference.path, str) for reference in found):
        raise ValueError("a reference is not a path. Give paths or URLs")
    return json.dumps([[reference.type, path(source_name(reference.path))] for reference in found])


def text(cell: Any) -> str:
    if isinstance(cell, list | tuple | dict):
        raise ValueError(f"{cell!r:.60} is not one value. Give each its own row")
    # Spreadsheets and data frames turn whole numbers into floats.
    whole = isinstance(cell, float) and cell.is_integer()
    return str(int(cell) if whole else cell).encode().decode()
