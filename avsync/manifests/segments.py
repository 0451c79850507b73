"""Which columns give a record's start and end, however they are spelled.

A column whose name leaves no doubt is applied. One that only looks like a segment's time is an
error until the caller says what it is, because ignoring it would load the wrong part of the file.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from avsync.errors import ManifestError
from avsync.manifests import cells, columns
from avsync.manifests.columns import DURATION
from avsync.manifests.rows import Rows
from avsync.storage import places, tables

Choices = Mapping[str, str | None]


def _each(meaning: str, words: str) -> dict[str, str]:
    return dict.fromkeys(words.split(), meaning)


_FIELDS = {
    **_each("start", "start tstart begin beginning onset from in t0 first st"),
    **_each("end", "end tend stop finish until to out t1 last et ed"),
    **_each(DURATION, "duration dur length len"),
    "offset": "offset",
}
_UNITS = {
    **_each("seconds", "s sec secs second seconds"),
    **_each("milliseconds", "ms msec msecs millis millisecond milliseconds"),
    **_each("frames", "f fr frame frames idx index"),
    **_each("other", "us ns microseconds nanoseconds min minutes sample samples pts tc timecode"),
}
_FILLERS = {"time", "timestamp", "ts", "t", "at", "in", "num", "number", "n", "no"}
_PLACES = {
    "offset",
    "pos",
    "position",
    "point",
}  # as in `start_offset`, whose unit is anyone's guess
# These may say where a file was cut from, as well as where to cut it.
_PARTS = {"clip", "segment", "seg", "video", "scene", "shot", "utt", "utterance", "cut", "trim"}
_ONLY_IN_PAIRS = {"from", "in", "t0", "first", "st", "until", "to", "out", "t1", "last", "et", "ed"}
_VAGUE = {"onset", "offset", *_ONLY_IN_PAIRS}
_SPANS = {
    *("timestamp", "timestamps", "span", "segment", "interval", "range", "time", "times"),
    *("time_range", "time_span", "start_end"),
}
_SPAN_OBJECT = re.compile(r"""(?is)\{.*["'](start|begin)\w*["']: *["']?\d.*\}""")
_SPAN = re.compile(r"""[\[(\s'"]*[\d:.]+[\s'"]*(?:,|-|-->)[\s'"]*[\d:.]+[\])\s'"]*""")
_NO_SPAN = re.compile(r"(19|20)\d\d-[01]\d|[\d:]+,\d+")  # a month, or a decimal comma
_GLUED = re.compile(r"(?i:(?=time|frame)|(?:(?<=start)|(?<=end))(?=m?s))|(?<=[a-z])(?=[A-Z])")
_CLOCK_FORM = re.compile(r"(?i)\b(?:(?:h+:)?m+:s+(?:[.,][a-z]+)?|ss\.[a-z]+)\b")  # as in mm:ss.ms
# Words for the two ends of a segment, in names that this module knows nothing else about.
_ENDS = {
    **dict.fromkeys(("start", "begin", "onset"), ("end", "stop", "offset", "duration", "dur")),
    "starts": ("ends",),
    "starting": ("ending",),
    "inpoint": ("outpoint",),
    "t1": ("t2",),
    "s": ("e",),
    "ss": ("to",),
}
_NOT_OF_TIME = {"x", "y", "row", "col", "char", "token", "line", "page", "year", "date", "age"}
_AUDIO_OFFSETS = [f"audio_offset_{unit}" for unit in _UNITS]
_LEADING_NUMBER = re.compile(r"\s*(?:PT|[+\N{MINUS SIGN}.-])?(\d{1,20})")
_DATE = re.compile(r"\s*(\d{4}[-/]\d\d?[-/]\d|\d\d?[-/.]\d\d?[-/.]\d{4})")
_EPOCH_SECONDS = 10**9  # a number this large is a date
_CELLS_LOOKED_AT = 20


class _Time(NamedTuple):
    """What a column's name says of it.

    Attributes:
        is_certain: Whether the name can mean nothing else.
        needs_pair: Whether it suggests a time only beside the other end, as `from` beside `to`.
    """

    column: str
    field: str
    unit: str | None
    is_certain: bool
    needs_pair: bool = False


def _words(column: str) -> list[str]:
    return re.findall(r"[^\W_]+", _GLUED.sub(" ", _CLOCK_FORM.sub(" s ", column)).lower())


def _named_time(column: str) -> _Time | None:
    words = _words(column)
    units = list({_UNITS[word] for word in words if word in _UNITS})
    rest = [word for word in words if word not in _UNITS and word not in _PARTS]
    rest = [word for word in rest if word not in _FILLERS | _PLACES] or rest[:1]
    if units == ["frames"] and "frames" in words and rest in ([], ["num"], ["n"]):
        rest = ["length"]
    if words in (["seconds"], ["secs"], ["sec"]):
        return _Time(column, DURATION, "seconds", is_certain=False)
    if len(rest) != 1 or rest[0] not in _FIELDS or units[1:]:
        return None
    unit = next(iter(units), None)
    is_vague = rest[0] in _VAGUE or (not unit and bool({"length", "len", *_PLACES} & set(words)))
    is_certain = not (is_vague or _PARTS & set(words) or unit in ("frames", "other"))
    return _Time(column, _FIELDS[rest[0]], unit, is_certain, rest[0] in _ONLY_IN_PAIRS)


def in_seconds(choices: Choices, rows: Rows) -> dict[str, str | None]:
    """Return `choices`, with a column whose name gives another unit divided to make seconds."""
    converted = dict(choices)
    for field, column in choices.items():
        unit = column and columns.is_time(field) and _unit_named(column, rows)
        if unit == "milliseconds":
            converted[field] = f"{column} / 1000"
        elif unit == "frames" and (rates := columns.find(["fps"], rows.columns)):
            converted[field] = f"{column} / {rates[0]}"
        elif unit in ("frames", "other"):
            raise ManifestError(
                f"{column!r} is not in seconds. Say how many make a second, as in "
                f"columns={{{field!r}: '{column} / 25'}}.",
                rows.name,
            )
    return converted


def _unit_named(column: str, rows: Rows) -> str | None:
    units = [_UNITS[word] for word in _words(column) if word in _UNITS]
    return units[-1] if units and columns.find([column], rows.columns) else None


def further_times(rows: Rows, chosen: Mapping[str, str], named: Choices) -> dict[str, str]:
    """Return the columns for the start, end and duration that `chosen` lacks.

    `named` is what the caller or a layout chose or switched off. Raise if a column that looks
    like one of them would go unused.
    """
    if rows.is_settled:
        return {}
    used = {name for choice in chosen.values() for name in (choice, *columns.operands(choice))}
    unused = [column for column in rows.table.column_names if column not in used]
    times = [time for column in unused if (time := _named_time(column))]
    times = [time for time in times if _holds_times(rows, time.column)]
    times = _with_offset_as_start(times, rows, has_start="start" in chosen)
    has_both = {"start", "end"} <= {*chosen, *(time.field for time in times)}
    times = [time for time in times if has_both or not time.needs_pair]
    found: dict[str, _Time] = {}
    for field in ("start", "end"):
        if field not in chosen and field not in named and (time := _only(field, times, rows)):
            found[field] = time
    given = {**chosen, **{field: time.column for field, time in found.items()}}
    if not {"end", DURATION} & set(named) and (time := _duration(rows, given, named, times)):
        found[DURATION], given[DURATION] = time, time.column
    is_divided = any(columns.operands(given.get(field, "")) for field in ("start", "end", DURATION))
    if any(time.unit == "milliseconds" for time in found.values()):
        _refuse_bare_times(rows, given, named)
    elif is_divided:
        _refuse_bare_times(rows, {field: time.column for field, time in found.items()}, named)
    _refuse_second_spellings(rows, given, named, times)
    if rows.may_be_cut and (column := given.get("start") or given.get("end")):
        _refuse_times_of_cut_files(rows, column, named)
    if not {"start", "end"} & {*given, *named}:
        _refuse_spans(rows, unused)
        _refuse_other_pairs(rows, unused)
    applied = {field: time.column for field, time in found.items()}
    offsets = columns.find(_AUDIO_OFFSETS, unused)
    if offsets and "audio_offset" not in {*chosen, *named}:
        applied["audio_offset"] = offsets[0]
    converted = in_seconds(applied, rows)
    return {field: str(choice) for field, choice in converted.items()}


def _first_cells(rows: Rows, column: str) -> list[str]:
    """Return the column's first few cells that hold a value, as text."""
    table, found = rows.table.select([column]), []
    filled = np.flatnonzero(table[0].is_valid())
    for some in (filled[:_CELLS_LOOKED_AT], filled):  # all, if it begins with NaN or "n/a"
        values = map(str, replace(rows, table=tables.take(table, some)).values(column))
        if found := [text for text in values if text.strip().lower() not in ("", *cells.ABSENT)]:
            break
    return found[:_CELLS_LOOKED_AT]


def _holds_times(rows: Rows, column: str) -> bool:
    """Return False for a column of words, dates or pictures that only has a time's name."""
    limit = _EPOCH_SECONDS * (1 if _unit_named(column, rows) in (None, "seconds") else 1000)
    for cell in _first_cells(rows, column):
        number = _LEADING_NUMBER.match(cell)
        is_other = _DATE.match(cell) or places.suffix(cell) in places.MEDIA_SUFFIXES
        if number and not is_other and int(number[1]) < limit:
            return True
    return False


def _with_offset_as_start(times: Sequence[_Time], rows: Rows, *, has_start: bool) -> list[_Time]:
    """Return `times` with `offset` as a start if it stands beside a duration, as in NeMo."""
    fields = {time.field for time in times}
    may_be_start = DURATION in fields and not has_start and "start" not in fields
    return [
        time._replace(field="start") if time.field == "offset" else time
        for time in times
        if time.field != "offset" or (may_be_start and not _has_negatives(rows, time.column))
    ]


def _has_negatives(rows: Rows, column: str) -> bool:
    return any(cell.startswith("-") for cell in _first_cells(rows, column))


def _only(field: str, times: Sequence[_Time], rows: Rows) -> _Time | None:
    """Return the column that certainly gives `field`, or None if none even looks like it."""
    own = [time for time in times if time.field == field]
    certain = [time for time in own if time.is_certain]
    best = [time for time in certain if time.unit != "milliseconds"] or certain
    if len(best) > 1:
        raise columns.ambiguous(field, [time.column for time in best], rows.name)
    if own and not best:
        raise _unexplained(own[0], rows)
    return next(iter(best), None)


def _duration(
    rows: Rows, given: Mapping[str, str], named: Choices, times: Sequence[_Time]
) -> _Time | None:
    """Return the column of the segments' lengths. Without a start, a duration is the file's."""
    start, end = (given.get(field) for field in ("start", "end"))
    if not (lengths := [time for time in times if time.field == DURATION]):
        return None
    if (
        start is None
        and end is not None
        and "start" not in named
        and any(t.is_certain for t in lengths)
    ):
        raise ManifestError(
            "it has an end and a duration, but no start. Add a start column, or pass "
            "columns={'duration': None} (--column duration=) if each segment starts at 0.",
            rows.name,
        )
    if start is None or (start in rows.table.column_names and not _holds_times(rows, start)):
        return None
    if end is not None and not (end in rows.table.column_names and _has_gaps(rows, end)):
        return None
    # Beside ends that are mostly there, a count of frames is no second way to give them.
    return _only(DURATION, [time for time in lengths if end is None or time.unit != "frames"], rows)


def _has_gaps(rows: Rows, column: str) -> bool:
    chunks = rows.table[column].chunks if rows.is_plain(column) else [rows.values(column)]
    with suppress(cells.BadCell):  # parsing the field will name the row
        doubtful = (chunk for chunk in chunks if not cells.are_digits(chunk))
        return any(cells.seconds(chunk, decimal_comma=True).null_count for chunk in doubtful)
    return True


def _unexplained(time: _Time, rows: Rows) -> ManifestError:
    column, field = time.column, time.field
    choice = column
    if time.unit in ("frames", "other"):
        has_rate = time.unit == "frames" and columns.find(["fps"], rows.columns)
        choice = f"{column} / {has_rate[0] if has_rate else 'RATE'}"
    return ManifestError(
        f"its column {column!r} looks like the segment's {field}, but it may not be, or not in "
        f"seconds. If it is, pass columns={{{field!r}: {choice!r}}} (--column '{field}={choice}'). "
        f"If not, pass columns={{{field!r}: None}} (--column {field}=).",
        rows.name,
    )


def _refuse_second_spellings(
    rows: Rows, given: Mapping[str, str], named: Choices, times: Sequence[_Time]
) -> None:
    """Raise if some rows have their start or their end only in a column that is not applied."""
    present = rows.table.column_names
    for time in times:
        alike = ("start",) if time.field == "start" else ("end", DURATION)
        applied = [given[field] for field in alike if field in given]
        is_open = applied and time.field not in named and time.column not in given.values()
        if not is_open or time.field == DURATION or not set(applied) <= set(present):
            continue
        if all(rows.table[column].null_count for column in applied):
            lacking = np.all([rows.table[column].is_null() for column in applied], axis=0)
            others = tables.take(rows.table.select([time.column]), np.flatnonzero(lacking))
            if _holds_times(replace(rows, table=others), time.column):
                raise ManifestError(
                    f"some rows have their {time.field} in {applied[0]!r} and others in "
                    f"{time.column!r}. Write them all in one column, or pass "
                    f"columns={{{time.field!r}: {applied[0]!r}}} to ignore the other.",
                    rows.name,
                )


def _refuse_bare_times(rows: Rows, given: Mapping[str, str], named: Choices) -> None:
    """Raise if a time names no unit, while another is not in seconds."""
    for field in ("start", "end", DURATION):
        if field in given and field not in named and not _unit_named(given[field], rows):
            raise _unexplained(_Time(given[field], field, None, False), rows)


def _refuse_times_of_cut_files(rows: Rows, column: str, named: Choices) -> None:
    if not {"start", "end"} & set(named) and _holds_times(rows, column):
        raise ManifestError(
            f"its samples have times ({column!r}), which may say where to cut them or where they "
            "were cut from. Pass cut=False (--uncut) to apply them, or cut=True (--cut) if the "
            "videos are already cut.",
            rows.name,
        )


def _is_span(cell: str) -> bool:
    is_pair = _SPAN.fullmatch(cell) and not _NO_SPAN.fullmatch(cell)
    return bool(is_pair or _SPAN_OBJECT.fullmatch(cell))


def _refuse_spans(rows: Rows, unused: Sequence[str]) -> None:
    for column in columns.find(_SPANS, unused):
        first = _first_cells(rows, column)
        if first and all(map(_is_span, first)):
            raise ManifestError(
                f"its column {column!r} looks like the segments' times. Give them as two columns, "
                "start and end, or pass cut=True (--cut) if the videos are already cut.",
                rows.name,
            )


def _refuse_other_pairs(rows: Rows, unused: Sequence[str]) -> None:
    """Raise for two columns of times such as `speech_start` and `speech_end`."""
    by_words = {tuple(_words(column)): column for column in unused}
    for words, start in by_words.items():
        for at, word in enumerate(() if _NOT_OF_TIME & set(words) else words):
            partners = ((*words[:at], other, *words[at + 1 :]) for other in _ENDS.get(word, ()))
            end = next((by_words[partner] for partner in partners if partner in by_words), None)
            if end and _holds_times(rows, start) and _holds_times(rows, end):
                field = DURATION if {"duration", "dur"} & set(_words(end)) else "end"
                raise ManifestError(
                    f"its column {start!r} looks like the segment's start, beside {end!r}. If it "
                    f"is, pass columns={{'start': {start!r}, {field!r}: {end!r}}} (--column "
                    f"'start={start}' --column '{field}={end}'). If the videos are already cut, "
                    "pass cut=True (--cut).",
                    rows.name,
                )
