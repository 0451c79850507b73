"""A clip's audio, its context and its mel features, from one read and one resample."""

from __future__ import annotations

from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avsync.clips.plan import ClipPlan, Planner
from avsync.errors import SyncError, blaming, require
from avsync.limits import check_clip_bytes
from avsync.media.mixing import Wave, resample_soxr, resample_torchaudio, torchaudio_resampler
from avsync.spec import ClipSpec, Mel
from avsync.timeline.audio import AudioSpan, AudioTimes, sample_count
from avsync.timeline.exact import Flags, round_half_up, runs_of

_MEL_FLOOR = 1e-10


class Heard(NamedTuple):
    """Samples, and which of them are real."""

    wave: Wave
    valid: Flags


def import_audio_extras(spec: ClipSpec) -> None:
    """Their first use takes seconds, which must not count against a file's deadline."""
    if spec.sample_rate and spec.resampler == "torchaudio":
        torchaudio_resampler(spec.sample_rate, spec.sample_rate)
    if spec.sample_rate and spec.mel:
        _mel_filters(spec.mel, spec.sample_rate)


class WindowSound:
    """The sound around the window of `plan`'s length that begins at `start`."""

    def __init__(self, planner: Planner, plan: ClipPlan, start: Fraction) -> None:
        placed, spec = planner.probe.audio, planner.spec
        assert placed is not None and spec.sample_rate is not None
        self._spec, self._plan, times = spec, plan, placed.times
        self._span = times.span(start, len(plan.frame_indices), plan.fps, spec.sample_rate)
        self._context = sample_count(spec.audio_context, plan.fps, spec.sample_rate)
        self._mel_margin = spec.mel.n_fft if spec.mel else 0
        self._widest = self._span.widened(max(self._context, self._mel_margin))

        self._first, count, self._lead = self._widest.with_filter_margin()
        # torchaudio's slice is rounded to native samples, so it can stick out by one or two.
        self._slack = 0 if spec.resampler == "soxr" else 2
        with blaming(placed.sound.name):
            check_clip_bytes(4 * spec.channels * max(count, self._widest.count))
            self._first -= self._slack
            self._native, decoded = placed.sound.read(
                self._first, count + 2 * self._slack, spec.channels
            )
            held = [(self._first + a, self._first + b) for a, b in runs_of(decoded)]
            end, until = start + plan.real_frames / plan.fps, planner.sound_until
            really = AudioTimes(times.rate, times.origin, held)
            really.check_covers(start, end if until is None else min(end, until), planner.max_gap)

        if plan.real_frames < len(plan.frame_indices):  # held frames have no sound of their own
            until = end if until is None else min(end, until)
        low = self._first if planner.sound_from is None else times.sample_at(planner.sound_from)
        high = self._first + len(decoded) if until is None else times.sample_at(until)
        self._held = [(max(a, low), min(b, high)) for a, b in held if a < high and b > low]
        self._source = placed.sound.name
        self._resampled: Wave | None = None

    def clip(self) -> Heard:
        return self._render(self._span)

    def with_context(self) -> Heard | None:
        return self._render(self._span.widened(self._context)) if self._context else None

    def mel(self) -> NDArray[np.float32] | None:
        """[channels, bands, steps]. Column j is centred on j / (fps * steps_per_frame)."""
        mel, span = self._spec.mel, self._span
        if mel is None:
            return None
        wave = self._render(span.widened(self._mel_margin)).wave
        hop = span.sample_rate / (self._plan.fps * mel.steps_per_frame)
        steps = len(self._plan.frame_indices) * mel.steps_per_frame
        # Each centre is rounded on its own, so a fractional hop does not drift.
        centres = np.array([round_half_up(step * hop) for step in range(steps)])
        window, bank = _mel_filters(mel, span.sample_rate)
        starts = centres + self._mel_margin - mel.n_fft // 2
        spectrum = np.fft.rfft(wave[:, starts[:, None] + np.arange(mel.n_fft)] * window)
        power = bank @ (np.abs(spectrum) ** 2).swapaxes(1, 2)
        return np.asarray(np.log10(np.maximum(power, _MEL_FLOOR)), np.float32)

    def _render(self, span: AudioSpan) -> Heard:
        rates = span.native_rate, span.sample_rate
        if self._spec.resampler == "torchaudio":
            at = span.native_first - self._first
            wave = resample_torchaudio(self._native[:, at : at + span.native_count], *rates)
        else:
            if self._resampled is None:
                self._resampled = resample_soxr(self._native, *rates)
            wave = self._resampled[:, self._lead + span.first - self._widest.first :]
        if wave.shape[1] < span.count or not np.isfinite(wave[:, : span.count]).all():
            raise SyncError(
                f"{span.count} finite audio samples were planned, but "
                f"{np.isfinite(wave[0, : span.count]).sum()} came. Re-encode the audio.",
                self._source,
            )
        valid = span.mask(self._held)
        return Heard(np.where(valid, wave[:, : span.count], np.float32(0)), valid)


@lru_cache(maxsize=8)
def _mel_filters(mel: Mel, sample_rate: int) -> tuple[NDArray[np.float64], NDArray[np.float32]]:
    filters = require("librosa.filters", extra="mel", purpose="Mel features")
    bank = filters.mel(
        sr=sample_rate, n_fft=mel.n_fft, n_mels=mel.bands, fmin=mel.fmin, fmax=mel.fmax
    )
    return filters.get_window("hann", mel.n_fft), bank
