"""Read a column's cells. Blank ones are absent, and the first bad one raises `BadCell`."""

from __future__ import annotations

import ast
import datetime
import json
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avsync.errors import AVSyncError
from avsync.record import as_references, source_cell
from avsync.storage import places
from avsync.storage.tables import TEXT, may_hold, text_bytes

Cells: TypeAlias = pa.Array | list[Any]  # a list if Arrow cannot hold them as they are

_DECIMAL = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_CLOCK = r"^(?P<sign>[+-]?)(?:(?P<h>\d{1,6}):)?(?P<m>\d{1,6}):(?P<s>[0-5]?\d)(?P<part>(?:\.\d*)?)$"
# More digits, or a leading zero, make a name rather than a number.
_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d+)?([eE][+-]?\d{1,2})?$"
_STRINGS = pa.string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string()), TEXT
_FLOATS = pa.float32(), pa.float64()
ABSENT = ("nan", "-nan", "nat", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "\\n")
_REFERENCE_TYPES = (
    ("image", places.IMAGE_SUFFIXES),
    ("video", places.VIDEO_SUFFIXES),
    ("audio", places.AUDIO_SUFFIXES),
)
_SPACING = "[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}]"
_LONGEST_TIME = 1e9  # seconds


class BadCell(Exception):
    """A cell that cannot be read. `row` counts from the first cell that was given."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


def _refuse(wrong: pa.Array, cells: Cells, problem: str) -> None:
    if wrong.true_count:
        row = pc.index(wrong, True).as_py()
        cell = cells[row] if isinstance(cells, list) else cells[row].as_py()
        raise BadCell(row, f"{cell!r:.60} {problem}")


def _each(cells: Cells, as_text: Callable[[Any], str]) -> pa.Array:
    written = []
    for row, cell in enumerate(cells if isinstance(cells, list) else cells.to_pylist()):
        try:
            cell = cell.tolist() if isinstance(cell, np.ndarray) else cell
            blank = cell is None or (isinstance(cell, str) and not cell.strip()) or cell != cell
            written.append(None if blank else as_text(cell))
        except (ValueError, TypeError, OverflowError, AVSyncError) as problem:
            raise BadCell(row, str(problem).rstrip(".")) from None
    return pa.array(written, TEXT)


def text(cell: Any) -> str:
    if isinstance(cell, list | tuple | dict):
        raise ValueError(f"{cell!r:.60} is not one value. Give each its own row")
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    # Spreadsheets and data frames turn whole numbers into floats.
    whole = isinstance(cell, float) and cell.is_integer()
    return str(int(cell) if whole else cell).encode().decode()


def texts(cells: Cells, as_text: Callable[[Any], str] = text) -> pa.Array:
    if isinstance(cells, list) or not (cells.type in _STRINGS or pa.types.is_integer(cells.type)):
        return _each(cells, as_text)
    written = cells.cast(TEXT)
    return _nulled(written, pc.or_(pc.utf8_is_space(written), pc.equal(written, "")))


def _replaced(written: pa.Array, old: str, new: str) -> pa.Array:
    return pc.replace_substring(written, old, new) if may_hold(written, old) else written


def names(cells: Cells) -> pa.Array:
    return _trimmed(texts(cells))


def _trimmed(written: pa.Array) -> pa.Array:
    """Return the cells without surrounding spaces, and without a copy if they have none."""
    content, _ = text_bytes(written)
    if content.min(initial=255) > ord(" ") and content.max(initial=0) <= ord("~"):
        return written
    bare = pc.utf8_trim_whitespace(written)
    return written if bare.equals(written) else bare


def captions(cells: Cells) -> pa.Array:
    written = texts(cells)
    return (
        pc.replace_substring_regex(written, "\r\n?", "\n") if may_hold(written, "\r") else written
    )


def paths(cells: Cells) -> pa.Array:
    """Return the paths with forward slashes, apart from absolute Windows paths."""
    written = names(cells)
    if not may_hold(written, "\\"):
        return written
    on_windows = pc.match_substring_regex(written, r"^([A-Za-z]:\\|\\\\)")
    return pc.if_else(on_windows, written, pc.replace_substring(written, "\\", "/"))


def seconds(cells: Cells, *, decimal_comma: bool = False, limit: float = _LONGEST_TIME) -> pa.Array:
    """Return times from seconds, MM:SS or H:MM:SS.fff. NaN and "n/a" are absent values."""
    if not isinstance(cells, list) and pa.types.is_floating(cells.type):
        values = pa.array(np.asarray(cells, np.float64), from_pandas=True)
    else:
        written = _replaced(names(cells), "\N{MINUS SIGN}", "-")
        if may_hold(written, ","):
            written = _with_decimal_points(written, cells, decimal_comma=decimal_comma)
        values = _floats(_clocks_as_seconds(written))
        if pc.is_nan(values).true_count:
            values = _floats(_clocks_as_seconds(_without_spacing(_without_absent(written))))
    problem = "is not a time. Write seconds, MM:SS or H:MM:SS.fff"
    _refuse(pc.invert(pc.less(pc.abs(values), limit)), cells, problem)
    return values


def counts(cells: Cells, *, decimal_comma: bool = False) -> pa.Array:
    """Return numbers of milliseconds, frames or the like, which often run into the thousands."""
    if not isinstance(cells, list) and cells.type in _STRINGS:
        marks = "[.,]" if decimal_comma else ","
        doubtful = rf"^[1-9]\d{{0,2}}{marks}\d{{3}}$|:"
        problem = "is not a plain number. Write it without a mark between the thousands"
        _refuse(pc.match_substring_regex(names(cells), doubtful), cells, problem)
    return seconds(cells, decimal_comma=decimal_comma, limit=np.inf)


def are_digits(cells: Cells) -> bool:
    """Return True if every cell is text of digits, points and colons. It parses none of them."""
    if isinstance(cells, list) or cells.type != TEXT or cells.null_count:
        return False
    content, edges = text_bytes(cells)
    is_filled = np.diff(edges).all()
    return bool(
        is_filled and content.min(initial=255) >= ord(".") and content.max(initial=0) <= ord(":")
    )


def _without_absent(written: pa.Array) -> pa.Array:
    """Return the cells with null for each word that stands for no value, such as "n/a"."""
    return _nulled(written, pc.is_in(pc.utf8_lower(written), pa.array(ABSENT, TEXT)))


def _nulled(written: pa.Array, where: pa.Array) -> pa.Array:
    if not where.true_count:
        return written
    # Not `if_else`, which in pyarrow 17 corrupts a sliced array.
    return written.take(pa.array(np.arange(len(written)), mask=np.asarray(where.fill_null(True))))


def _with_decimal_points(written: pa.Array, cells: Cells, *, decimal_comma: bool) -> pa.Array:
    """Return the numbers with a decimal point and no thousands marks.

    `1,200` alone could be either. It counts as decimal in a file with semicolons, unless other
    cells have a decimal point.
    """

    def like(pattern: str) -> pa.Array:
        return pc.match_substring_regex(written, f"^[+-]?{pattern}$")

    thousands = r"[1-9]\d{0,2}"
    commas_group = like(rf"{thousands}(,\d{{3}})*(,\d{{3}},\d{{3}}|,\d{{3}}\.\d*)")
    points_group = like(rf"{thousands}(\.\d{{3}})+,\d*")
    problem = "could have a decimal or a thousands {}. Write it like 1200.5 or 1.2"
    if not decimal_comma or commas_group.true_count or like(r"\d*\.(\d{1,2}|\d{4,})").true_count:
        _refuse(like(rf"{thousands},\d{{3}}"), cells, problem.format("comma"))
    if points_group.true_count or (decimal_comma and like(r"\d+,\d+").true_count):
        _refuse(like(rf"{thousands}\.\d{{3}}"), cells, problem.format("point"))
    for grouped, mark in ((commas_group, ","), (points_group, ".")):
        if grouped.true_count:
            written = pc.if_else(grouped, pc.replace_substring(written, mark, ""), written)
    return pc.replace_substring(written, ",", ".")


def _without_spacing(written: pa.Array) -> pa.Array:
    """Return the numbers without the spaces or apostrophes between their thousands, or a unit."""
    bare = pc.replace_substring_regex(written, r"(\d) ?(s|secs?|seconds?)$", r"\1")
    spaced = pc.match_substring_regex(bare, rf"^[+-]?\d{{1,3}}({_SPACING}\d{{3}})+(\.\d*)?$")
    return pc.if_else(spaced, pc.replace_substring_regex(bare, _SPACING, ""), bare)


def _clocks_as_seconds(written: pa.Array) -> pa.Array:
    if not may_hold(written, ":"):
        return written
    sign, *units, part = pc.extract_regex(written, _CLOCK).flatten()
    hours, minutes, whole = (pc.utf8_lpad(unit, 1, "0").cast(pa.int64()) for unit in units)
    whole = pc.add(pc.multiply(pc.add(pc.multiply(hours, 60), minutes), 60), whole)
    # Joined as text, because adding the fraction as a float would round twice.
    total = pc.binary_join_element_wise(sign, whole.cast(TEXT), part, pa.scalar("", TEXT))
    is_clock = pc.or_(pc.equal(units[0], ""), pc.less(minutes, 60))
    return pc.if_else(is_clock.fill_null(False), total, written)


def _floats(written: pa.Array) -> pa.Array:
    """Return the cells as floats, with NaN for one that is no number."""
    with suppress(pa.ArrowInvalid):
        return written.cast(pa.float64())
    numeric = pc.match_substring_regex(written, f"^{_DECIMAL}$")
    return pc.if_else(numeric, written, "nan").cast(pa.float64())


def crops(cells: Cells) -> pa.Array:
    if not isinstance(cells, list) and getattr(cells.type, "value_type", None) in _FLOATS:
        boxes = cells.cast(pa.list_(pa.float64()))
    else:
        written = texts(cells, _box_text)
        lists = pc.split_pattern(pc.utf8_trim(written, "[(,)] \t\r\n"), ",")
        edges = _floats(pc.utf8_trim(lists.values, "'\" \t\r\n"))
        boxes = pa.ListArray.from_arrays(lists.offsets, edges, mask=lists.is_null())
    problem = "is not (left, top, right, bottom) in shares from 0 to 1"
    _refuse(pc.not_equal(pc.list_value_length(boxes), 4), cells, problem)
    low, high = np.asarray(boxes.flatten()).reshape(-1, 2, 2).transpose(1, 0, 2)
    wrong = np.zeros(len(boxes), bool)
    wrong[np.asarray(boxes.is_valid())] = ~((low >= 0) & (low < high) & (high <= 1)).all(axis=1)
    _refuse(pa.array(wrong), cells, problem)
    return boxes


def _box_text(box: Any) -> str:
    return box if isinstance(box, str) else str(list(map(float, box)))


def references(cells: Cells) -> pa.Array:
    """Return each cell as the JSON of a list of [type, path]."""

    def as_json(cell: Any) -> str:
        found = reference_list(cell)
        tidy = paths([one["path"] for one in found]).to_pylist()
        return json.dumps([[one["type"], at or ""] for one, at in zip(found, tidy, strict=True)])

    return _each(cells, as_json)


def reference_list(cell: Any, kind: str | None = None) -> list[dict[str, str]]:
    """Return the type and path of each reference in a cell, or raise `ValueError`.

    A plain path has the type that its suffix shows, or else `kind`.
    """

    def typed(item: Any) -> Any:
        if not isinstance(item, str):
            return item
        shown = (name for name, suffixes in _REFERENCE_TYPES if places.suffix(item) in suffixes)
        return {"type": found, "path": item} if (found := next(shown, kind)) else item

    if isinstance(cell, str):
        cell = cell.strip()
        is_path = (
            not cell.startswith(("[", "(", "{")) or places.suffix(cell) in places.MEDIA_SUFFIXES
        )
        cell = [cell] if cell and is_path else cell and literal(cell)
    try:
        found = as_references(map(typed, cell or ()))
    except (TypeError, AVSyncError) as problem:
        raise ValueError(str(problem).rstrip(".")) from None
    if not all(isinstance(reference.path, str) for reference in found):
        raise ValueError("a reference is not a path. Give paths or URLs")
    return [{"type": one.type, "path": source_cell(one.path)} for one in found]


def literal(cell: Any) -> Any:
    """Return a list or object from JSON or from Python's notation. It is parsed, never run."""
    if not isinstance(cell, str):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    try:
        with warnings.catch_warnings(action="ignore"):  # stray backslashes in captions
            return ast.literal_eval(cell.strip())
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise ValueError(f"{cell!r:.60} is not a list. Write it as JSON") from None


def numbers_or_text(column: pa.ChunkedArray, *, decimal_comma: bool) -> pa.ChunkedArray:
    """Return the column as integers or floats if every cell is one, and else as it is."""
    chunks = []
    for chunk in map(_trimmed, column.chunks):
        chunks.append(_replaced(chunk, ",", ".") if decimal_comma else chunk)
        if not _are_numbers(chunks[-1]):
            chunks[-1] = _without_absent(_replaced(chunks[-1], "\N{MINUS SIGN}", "-"))
            if not _are_numbers(chunks[-1]):
                return column
    fractions = any(may_hold(chunk, mark) for chunk in chunks for mark in ".eE")
    with suppress(pa.ArrowInvalid):  # two points, or a slash
        numbers = pa.chunked_array(chunks, TEXT).cast(pa.float64() if fractions else pa.int64())
        return numbers if numbers.null_count < len(numbers) else column
    return column


def _are_numbers(written: pa.Array) -> bool:
    return not pc.match_substring_regex(_doubtful(written), _NUMBER).false_count


def _doubtful(written: pa.Array) -> pa.Array:
    """Return the cells that a cast could misjudge, so that the others need no slow search."""
    content, edges = text_bytes(written)
    if not len(content) or content.min() < ord(".") or content.max() > ord("9"):
        return written
    starts, lengths = edges[:-1] - edges[0], np.diff(edges)
    first, second, last = (
        content.take(at, mode="clip") for at in (starts, starts + 1, starts + lengths - 1)
    )
    padded = (first == ord("0")) & (second != ord(".")) & (lengths > 1)
    odd_point = (first == ord(".")) | (last == ord("."))
    return written.filter(padded | odd_point | (lengths > 15) | (lengths == 0))
