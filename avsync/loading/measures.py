"""The size, rate and length of each record, from the manifest's columns or else from its file."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from avsync.arrays import Flags, Floats
from avsync.clips.opened import OpenedRecord
from avsync.errors import RecordError
from avsync.loading.ranks import shared_survey, survey_with_retry
from avsync.manifests import Manifest, Mixture, as_mixture
from avsync.spec import ClipSpec

_WORTH_A_WARNING = 5000  # files to open before the first batch
_MEASURED_AT_ONCE = 1 << 16  # records
_MORE_THAN_ONE_FRAME = 1.5  # listed rates and durations are rounded


class Measures(NamedTuple):
    """Of consecutive records, with their crops applied. NaN where a value is not known.

    Attributes:
        is_still: A record whose file cannot be read counts as a still if it is named like one.
    """

    records: Manifest
    height: Floats
    width: Floats
    rate: Floats
    seconds: Floats
    is_still: Flags


def measure(
    manifest: Manifest | Mixture,
    timeout: float | None,
    *,
    size: bool = False,
    rate: bool = False,
    seconds: bool = False,
    stills: bool = False,
) -> Iterator[Measures]:
    """Yield the measures of all records, in pieces.

    A file is opened only if the columns lack a measure that is wanted, or if it is named like a
    still and they do not confirm that.
    """
    opened = 0
    parts, step = as_mixture(manifest).parts, _MEASURED_AT_ONCE
    for piece in (part[at : at + step] for part in parts for at in range(0, len(part), step)):
        values, named_still = _listed(piece), np.zeros(len(piece), bool)
        if len(doubtful := np.flatnonzero(~(values[2] * values[3] >= _MORE_THAN_ONE_FRAME))):
            named_still[doubtful] = piece[doubtful].selection.stills()
        values[4] = _listed_as_still(values, named_still)
        unlisted = np.isnan(values)
        unlisted[2:4] &= values[4] != 1  # a still needs no rate and no length
        unlisted[4] &= named_still | stills
        unknown = np.flatnonzero(unlisted[[size, size, rate, seconds, True]].any(axis=0))
        if opened <= _WORTH_A_WARNING < (opened := opened + len(unknown)):
            warnings.warn(
                f"Opening at least {opened:,} files for their sizes and durations. The manifest "
                "that `avsync check` writes has them, and starts at once.",
                stacklevel=7,
            )
        if len(unknown):
            found = _surveyed(piece[unknown], timeout).T
            values[:, unknown] = np.where(np.isnan(found), values[:, unknown], found)
        is_still = np.where(np.isnan(values[4]), named_still, values[4] == 1)
        height, width = values[:2] * _crop_shares(piece)
        yield Measures(piece, height, width, values[2], values[3], is_still)


def record_seconds(manifest: Manifest | Mixture, timeout: float | None) -> Floats:
    """Return each record's duration. Stills and unreadable records get the median duration."""
    pieces = measure(manifest, timeout, seconds=True)
    lengths = (np.where(piece.is_still, np.nan, piece.seconds) for piece in pieces)
    seconds = np.concatenate([np.zeros(0), *lengths])
    known = np.isfinite(seconds) & (seconds > 0)
    return np.where(known, seconds, np.median(seconds[known]) if known.any() else 1.0)


def _listed(records: Manifest) -> Floats:
    """Return rows of height, width, rate and seconds, and a last one for stills that is all NaN."""
    numbers = records.selection.numbers
    segment = numbers("end") - np.fmax(numbers("start"), 0)
    seconds = np.fmin(numbers("duration", "seconds"), segment)
    values = np.array([*map(numbers, ("height", "width", "fps")), seconds, np.zeros(len(records))])
    values[values <= 0] = np.nan
    return values


def _crop_shares(records: Manifest) -> Floats:
    """Return two rows: the shares of its height and of its width that each record's crop keeps."""
    shares = np.ones((2, len(records)))
    if "crop" in records.selection.contents.fields:
        crops = records.selection.field("crop")
        left, top, right, bottom = np.asarray(pc.list_flatten(crops)).reshape(-1, 4).T
        shares[:, np.asarray(crops.is_valid())] = bottom - top, right - left
    return shares


def _listed_as_still(values: Floats, named_still: Flags) -> Floats:
    """Return 1 for a still, 0 for a video, and NaN where the columns do not tell.

    A name alone does not, since a .png or a .webp may be animated.
    """
    height, _, rate, seconds, _ = values
    frames = seconds * rate
    moves = np.where(np.isnan(frames), (seconds > 0) & ~named_still, frames >= _MORE_THAN_ONE_FRAME)
    return np.select([moves, named_still & (height > 0)], [0.0, 1.0], np.nan)


def _surveyed(records: Manifest, timeout: float | None) -> Floats:
    """Return a row of measures for each file. It is NaN for a broken one, whose load will fail."""

    def rows(share: slice) -> Floats:
        found = survey_with_retry(zip(records[share], repeat(ClipSpec())), _measure, timeout)
        return np.array([[np.nan] * 5 if isinstance(one, RecordError) else one for one in found])

    return shared_survey(len(records), rows, lambda: ("measures", records.fingerprint))


def _measure(opened: OpenedRecord) -> tuple[int, int, float, float, float]:
    video, segment = opened.video, opened.segment
    seconds = float(segment.end - segment.start)
    return *video.picture.display_size, float(video.times.rate), seconds, float(video.is_still)
