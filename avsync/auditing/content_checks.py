"""Checks that decode everything, through the loader's own readers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from avsync.arrays import Pixels
from avsync.auditing.findings import Finding, error, warning
from avsync.auditing.thresholds import Thresholds
from avsync.clips.opened import OpenedRecord
from avsync.clips.sound import Soundtrack
from avsync.content.shots import shot_changes
from avsync.errors import CorruptMediaError
from avsync.timeline.exact import decimal
from avsync.timeline.frames import Segment

_SHORTEST_FREEZE = 0.5  # seconds
_FULL_SCALE = 0.999
_UNDECODED = 0.05  # seconds of listed sound that may be lost to a cut-off last packet


def watch(
    opened: OpenedRecord, limits: Thresholds, also_see: Callable[[Pixels], None]
) -> tuple[list[Finding], int]:
    """Return the findings about cuts and a frozen picture, and the number of cuts.

    This decodes every frame, so damage raises. `also_see` gets the thumbnail of each.
    """
    stillness = _Stillness(limits)

    def see(thumbnail: Pixels) -> None:
        stillness.see(thumbnail)
        also_see(thumbnail)

    changes = shot_changes(opened, also_see=see)
    seconds = opened.segment.end - opened.segment.start
    if stillness.is_frozen and seconds >= _SHORTEST_FREEZE:
        message = (
            f"{opened.name}: the picture is frozen for all {decimal(seconds)} s: no part changes "
            f"by more than {stillness.levels} of 255 levels. Leave the record out."
        )
        return [error("frozen_video", message, levels=stillness.levels)], 0
    if not changes:
        return [], 0
    first = f"{decimal(changes[0])} s"
    when = f"{len(changes)} times, first at {first}" if len(changes) > 1 else f"at {first}"
    message = (
        f"{opened.name}: the shot changes {when}, so clips may cross a cut. `avsync curate` "
        "splits it into shots, and the column `cuts` lets you leave it out."
    )
    return [warning("cuts", message, count=len(changes), first=changes[0])], len(changes)


class _Stillness:
    """Tells a frozen picture from a camera in front of which little happens.

    Neither changes much. But a camera's noise stirs many pixels in every frame, whereas an
    encoder soon settles on a still, and touches it up only now and then.
    """

    def __init__(self, limits: Thresholds) -> None:
        self._limits = limits
        self._first: Pixels | None = None
        self._steps = self._lively_steps = 0
        self.levels = 0  # the largest change since the first frame

    def see(self, thumbnail: Pixels) -> None:
        if self._first is None:
            self._first = self._previous = thumbnail
        elif self.levels <= self._limits.frozen_levels:
            change = np.abs(thumbnail - self._first.astype(np.int16)).mean(0).max()
            self.levels = max(self.levels, int(change))
            stirred = float((thumbnail != self._previous).any(0).mean())
            self._lively_steps += stirred > self._limits.frozen_share
            self._steps, self._previous = self._steps + 1, thumbnail

    @property
    def is_frozen(self) -> bool:
        return self.levels <= self._limits.frozen_levels and 2 * self._lively_steps <= self._steps


def measure_levels(soundtrack: Soundtrack, segment: Segment) -> tuple[float, int, int]:
    """Return the peak, the samples at full scale, and the samples in all. Damage raises."""
    sound, span = soundtrack.sound, soundtrack.times.between(segment.start, segment.end)
    peak, clipped, decoded = 0.0, 0, 0
    for _, (wave, real) in soundtrack.stream(span, min(sound.channels, 2)):
        peak = max(peak, float(np.abs(wave).max()))
        clipped += int((np.abs(wave) >= _FULL_SCALE).any(axis=0).sum())
        decoded += int(real.sum())
    first, stop = span.first, span.first + span.count
    listed = sum(max(0, min(b, stop) - max(a, first)) for a, b in sound.present)
    if listed - decoded > _UNDECODED * sound.rate:
        raise CorruptMediaError(
            f"only {decimal(decoded / sound.rate)} s of its {decimal(listed / sound.rate)} s of "
            "audio decode. Fetch the file again.",
            sound.name,
        )
    return peak, clipped, decoded


def listen(opened: OpenedRecord, segment: Segment, limits: Thresholds) -> Iterator[Finding]:
    """Report silence and clipping. This decodes all of the segment's sound, so damage raises."""
    sound = opened.soundtrack.sound
    peak, clipped, decoded = measure_levels(opened.soundtrack, segment)
    level = 20 * math.log10(max(peak, 1e-10))
    if decoded and level < limits.silence_db:
        loudest = f"a peak of {level:.0f} dBFS" if peak else "every sample at zero"
        yield error(
            "silent_audio",
            f"{sound.name}: the audio is silent throughout, with {loudest}. "
            "Leave the record out, or give it a sidecar.",
            peak_db=level,
        )
    if clipped > limits.clipped_share * decoded:
        yield warning(
            "clipping",
            f"{sound.name}: {clipped / decoded:.2%} of its samples are at full scale. "
            "Leave it out if distortion matters to your model.",
            share=clipped / decoded,
        )
