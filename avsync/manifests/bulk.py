"""Read a chunk of cells at once.

A function returns None if any cell is unusual or wrong. Its namesake in `cells` then reads or
refuses them one by one, and otherwise gives the same results.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avsync.manifests.cells import LONGEST_TIME
from avsync.storage.tables import TEXT, all_between, blanks_absent, may_hold, text_bytes, trimmed

_CLOCK = r"^(?:(?P<h>\d{1,5}):)?(?P<m>[0-5]?\d):(?P<s>[0-5]?\d)(?P<fraction>(?:\.\d*)?)$"
_DIGITS = 15  # more, or a leading zero, make a name rather than a number
_NUMBER = rf"^-?(0|[1-9]\d{{0,{_DIGITS - 1}}})(\.\d+)?([eE][+-]?\d{{1,2}})?$"
_SHARE = r" *[01](?:\.\d+)? *"
_BOX = rf"^\[{_SHARE}(?:,{_SHARE}){{3}}\]$"


def text(cells: pa.Array) -> pa.Array | None:
    """With blank cells absent."""
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if kind in (pa.string(), TEXT, pa.string_view(), pa.null()) or pa.types.is_integer(kind):
        return blanks_absent(cells.cast(kind).cast(TEXT))
    return None


def seconds(cells: pa.Array, *, decimal_comma: bool = False) -> pa.Array | None:
    if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
        values = cells.cast(pa.float64(), safe=False)
        if (missing := pc.is_nan(values)).true_count:
            values = pc.if_else(missing, None, values)
    elif (written := text(cells)) is not None:
        values = _from_text(trimmed(written), decimal_comma)
    else:
        return None
    if values is None or pc.less(pc.abs(values), LONGEST_TIME).false_count:
        return None
    return values


def _from_text(written: pa.Array, decimal_comma: bool) -> pa.Array | None:
    if decimal_comma and may_hold(written, ","):
        written = pc.replace_substring(written, ",", ".")
    if may_hold(written, ":"):
        clock = pc.extract_regex(written, _CLOCK)
        if clock.null_count > written.null_count:
            return None
        *units, fraction = clock.flatten()
        hours, minutes, whole = (pc.utf8_lpad(unit, 1, "0").cast(pa.int64()) for unit in units)
        whole = pc.add(pc.multiply(pc.add(pc.multiply(hours, 60), minutes), 60), whole)
        # Joined as text, because adding the fraction as a float would round twice.
        written = pc.binary_join_element_wise(whole.cast(TEXT), fraction, pa.scalar("", TEXT))
    with suppress(pa.ArrowInvalid):
        return written.cast(pa.float64())
    return None


def numbers(written: pa.Array, *, decimal_comma: bool) -> pa.Array | None:
    """Whole numbers if they all are, and else floats. None unless every cell is a number."""
    written = trimmed(written)
    if decimal_comma and may_hold(written, ","):
        written = pc.replace_substring(written, ",", ".")
    if not _plainly_numbers(written) and pc.match_substring_regex(written, _NUMBER).false_count:
        return None
    kind = pa.float64() if any(may_hold(written, mark) for mark in ".eE") else pa.int64()
    with suppress(pa.ArrowInvalid):  # two points, or a slash
        return written.cast(kind)
    return None


def _plainly_numbers(written: pa.Array) -> bool:
    """Short runs of digits and points, which spares most columns a search for `_NUMBER`."""
    content, edges = text_bytes(written)
    lengths = np.diff(edges)
    if not len(content) or lengths.max() > _DIGITS or not all_between(written, ".", "9"):
        return False
    if np.count_nonzero(lengths) != len(written) - written.null_count:
        return False
    starts, lengths = (edges[:-1] - edges[0])[lengths > 0], lengths[lengths > 0]
    first, second = content[starts], content.take(starts + 1, mode="clip")
    padded = (first == ord("0")) & (lengths > 1) & (second != ord("."))
    return not (padded | (first == ord(".")) | (content[starts + lengths - 1] == ord("."))).any()


def crop(cells: pa.Array) -> pa.Array | None:
    if (written := text(cells)) is not None:
        if pc.match_substring_regex(written, _BOX).false_count:
            return None
        cells = pc.split_pattern(pc.replace_substring(pc.utf8_trim(written, "[]"), " ", ""), ",")
    elif not pa.types.is_floating(getattr(cells.type, "value_type", pa.null())):
        return None
    try:
        boxes = cells.cast(pa.list_(pa.float64()))
    except pa.ArrowException:
        return None
    if pc.not_equal(pc.list_value_length(boxes), 4).true_count:
        return None
    edges = np.asarray(boxes.flatten()).reshape(-1, 2, 2)
    low, high = edges[:, 0], edges[:, 1]
    return boxes if ((low >= 0) & (low < high) & (high <= 1)).all() else None
