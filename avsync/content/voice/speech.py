"""When there is speech in a long sound, and where it pauses."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from avsync.arrays import Flags, Floats, Ints
from avsync.caching import cached_property
from avsync.clips.sound import Soundtrack
from avsync.content.signals import RATE, Features, smoothed
from avsync.content.voice import spectrum
from avsync.content.voice.window import SAMPLE_RATE, sound_between
from avsync.timeline.exact import runs_of

# Blocks lie on one grid, so that any two readers of a sound measure the same values.
_BLOCK_SECONDS = 10
_BLOCK_MARGIN = 10  # steps, which keep a block's edges from looking like onsets
# In steps.
_BETWEEN_VOWELS = 30  # consonants and breaths, which are part of speech
_LONGEST_PAUSE = 150  # anything longer is a silence
_AROUND_SPEECH = 30  # the part of a silence in which the lips still move
_PAUSE_WIDTH = 8  # of a Gaussian; the closure of a consonant is shorter than a pause


@dataclass(frozen=True, eq=False)
class Speech:
    """Measures of a sound at `RATE` steps a second, from `start` on the video's clock.

    Attributes:
        present: Whether the file has sound.
        voiced: Whether it is pitched, as vowels are.
        level: Its RMS.
        bands: [steps, bands] of power, if they were asked for.
    """

    start: float
    present: Flags
    voiced: Flags
    level: Floats
    bands: Floats

    @classmethod
    def read(cls, soundtrack: Soundtrack, start: float, end: float, *, bands: bool) -> Speech:
        blocks = range(math.floor(start / _BLOCK_SECONDS), math.ceil(end / _BLOCK_SECONDS))
        measured = [_measure(soundtrack, block * _BLOCK_SECONDS, bands) for block in blocks]
        return cls(blocks[0] * _BLOCK_SECONDS, *map(np.concatenate, zip(*measured, strict=True)))

    def steps(self, times: Floats) -> Ints:
        """Return the step nearest to each of `times`."""
        nearest = np.rint((times - self.start) * RATE).astype(np.int64)
        return np.clip(nearest, 0, len(self.present) - 1)

    def between(self, start: float, end: float) -> slice:
        first, last = self.steps(np.array([start, end])).tolist()
        return slice(first, max(last, first + 1))

    @cached_property
    def spoken(self) -> Flags:
        """The voiced steps, and the short gaps between them."""
        spoken = self.voiced.copy()
        for first, stop in runs_of(~self.voiced):
            spoken[first:stop] = stop - first <= _BETWEEN_VOWELS
        return spoken & self.present

    @cached_property
    def silent(self) -> Flags:
        """The steps that are well away from any speech."""
        silent = np.zeros_like(self.voiced)
        # At the sound's edges there is no speech to stay clear of.
        speech_before, speech_after = np.r_[False, self.voiced], np.r_[self.voiced, False]
        for first, stop in runs_of(~self.voiced & self.present):
            before, after = bool(speech_before[first]), bool(speech_after[stop])
            if stop - first > _LONGEST_PAUSE or not (before or after):
                silent[first + before * _AROUND_SPEECH : stop - after * _AROUND_SPEECH] = True
        return silent

    @cached_property
    def loudness(self) -> Floats:
        """A smoothed level, which is least in the middle of a pause."""
        return smoothed(self.level[:, None], np.ones_like(self.present), _PAUSE_WIDTH)[:, 0]

    def features(self, start: float, end: float) -> Features:
        """Return the voice features that the lip-sync scorer compares with a mouth."""
        steps = self.between(start, end)
        first = self.start + steps.start / RATE
        return spectrum.voice_motion(first, self.bands[steps], self.present[steps])


def _measure(
    soundtrack: Soundtrack, start: int, bands: bool
) -> tuple[Flags, Flags, Floats, Floats]:
    """Return one block's part of each array of `Speech`."""
    count, hop = _BLOCK_SECONDS * RATE, SAMPLE_RATE // RATE
    margin, inner = _BLOCK_MARGIN / RATE, slice(_BLOCK_MARGIN, _BLOCK_MARGIN + count)
    times, end = soundtrack.times, start + _BLOCK_SECONDS
    powers = np.zeros((count, spectrum.BANDS if bands else 0), np.float32)
    if not times.present or start >= times.end or end <= times.start:
        return np.zeros(count, bool), np.zeros(count, bool), np.zeros(count, np.float32), powers
    sound = sound_between(soundtrack, start - margin, end + margin)
    hops = sound.samples[inner.start * hop - hop // 2 :][: count * hop].reshape(count, hop)
    if bands:
        powers[:] = spectrum.band_powers(sound)[inner]
    level = np.sqrt(np.square(hops).mean(1))
    return sound.valid[::hop][inner].copy(), spectrum.voiced_steps(sound)[inner], level, powers
