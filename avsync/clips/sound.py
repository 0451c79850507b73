"""A record's sound: any span of it at any rate, and the audio of a clip."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from avsync.arrays import Flags, Wave
from avsync.caching import cached_property
from avsync.clips import mel
from avsync.clips.plan import AudioPlan, ClipPlan
from avsync.errors import SyncError, blaming
from avsync.limits import check_clip_bytes
from avsync.media.audio.mixing import resample_soxr, resample_torchaudio, torchaudio_resampler
from avsync.media.audio.reader import Sound
from avsync.spec import ClipSpec
from avsync.spec.clip import Resampler
from avsync.timeline.audio import AudioSpan, AudioTimes, sample_count
from avsync.timeline.exact import runs_of

MUTE_RATE = 16_000  # the native rate of a file without sound


class Audio(NamedTuple):
    """Samples, and which of them are real. The others are zero."""

    wave: Wave
    valid: Flags


@dataclass(frozen=True)
class Soundtrack:
    """A sound, and where its samples lie on the video's clock."""

    sound: Sound
    times: AudioTimes

    @property
    def name(self) -> str:
        return self.sound.name

    def read(self, span: AudioSpan, channels: int, resampler: Resampler = "soxr") -> Audio:
        return Excerpt(self, span, channels, resampler).audio(span)

    def stream(
        self, span: AudioSpan, channels: int, resampler: Resampler = "soxr", seconds: int = 30
    ) -> Iterator[tuple[int, Audio]]:
        """The pieces of a span that may not fit in memory, each with its offset in the span."""
        step = seconds * span.sample_rate
        for at in range(0, span.count, step):
            yield at, self.read(span.part(at, min(step, span.count - at)), channels, resampler)


class _Silence(Sound):
    def __init__(self, name: str) -> None:
        self.name, self.codec, self.rate, self.channels = name, "none", MUTE_RATE, 1
        self.present = [(0, 0)]

    def _pieces(self, first: int, stop: int) -> Iterator[tuple[int, Wave, Sequence[str]]]:
        return iter(())


def mute(name: str) -> Soundtrack:
    """The soundtrack of a file that has none. Every sample of it is marked as missing."""
    silence = _Silence(name)
    return Soundtrack(silence, AudioTimes(silence.rate, Fraction(0), silence.present))


class Excerpt:
    """The native samples around `span`, read and resampled once for all its parts.

    Attributes:
        decoded: Where those that really decoded lie.
    """

    def __init__(
        self, soundtrack: Soundtrack, span: AudioSpan, channels: int, resampler: Resampler
    ) -> None:
        self._name, self._span, self._resampler = soundtrack.name, span, resampler
        first, self._count, self._lead = span.with_filter_margin()
        # A bare slice is rounded to native samples, so it can stick out by one or two.
        self._slack = 0 if resampler == "soxr" else 2
        self._first, count = first - self._slack, self._count + 2 * self._slack
        with blaming(self._name):
            check_clip_bytes(4 * channels * max(count, span.count))
        self._native, decoded = soundtrack.sound.read(self._first, count, channels)
        present = [(self._first + a, self._first + b) for a, b in runs_of(decoded)]
        self.decoded = replace(soundtrack.times, present=present)

    @cached_property
    def _resampled(self) -> Wave:
        resample = resample_soxr if self._resampler == "soxr" else resample_torchaudio
        native = self._native[:, self._slack : self._slack + self._count]
        return resample(native, self._span.native_rate, self._span.sample_rate)[:, self._lead :]

    def audio(self, part: AudioSpan, *, bare: bool = False) -> Audio:
        """`bare` resamples the part's own native samples alone, as inference pipelines do."""
        if bare:
            native = self._native[:, part.native_first - self._first :][:, : part.native_count]
            wave = resample_torchaudio(native, part.native_rate, part.sample_rate)[:, : part.count]
        else:
            wave = self._resampled[:, part.first - self._span.first :][:, : part.count]
        if wave.shape[1] < part.count or not np.isfinite(wave).all():
            raise SyncError(
                f"{part.count} finite audio samples were planned, but "
                f"{np.isfinite(wave[0]).sum()} came. Re-encode the audio.",
                self._name,
            )
        present = self.decoded.present
        if isinstance(part, AudioPlan):
            low, high = part.audible
            present = [(a if low is None else max(a, low), b) for a, b in present]
            present = [(a, b if high is None else min(b, high)) for a, b in present]
        valid = part.mask(present)
        return Audio(np.where(valid, wave, np.float32(0)), valid)


def import_audio_extras(spec: ClipSpec) -> None:
    if spec.sample_rate and spec.resampler == "torchaudio":
        torchaudio_resampler(MUTE_RATE, MUTE_RATE)
    if spec.mel and isinstance(spec.sample_rate, int):
        mel.filters(spec.mel, spec.sample_rate)


def read_sound(soundtrack: Soundtrack, plan: ClipPlan, spec: ClipSpec) -> dict[str, Any]:
    """The audio fields of the clip, by name."""
    arrays: dict[str, Any] = {}
    bare, margin = spec.resampler == "torchaudio", mel.margin(spec.mel) if spec.mel else 0
    for prefix, span in (("", plan.audio), ("mismatched_", plan.audio and plan.audio.mismatched)):
        if span is None:
            continue
        context = sample_count(spec.audio_context, plan.fps, span.sample_rate)
        excerpt = Excerpt(
            soundtrack, span.widened(max(context, margin)), spec.channels, spec.resampler
        )
        with blaming(soundtrack.name):
            excerpt.decoded.check_covers(*span.required, span.max_gap)
        arrays[f"{prefix}audio"], arrays[f"{prefix}audio_valid"] = excerpt.audio(span, bare=bare)
        if spec.mel:
            around = excerpt.audio(span.widened(margin), bare=bare)
            frames = len(plan.frame_indices)
            arrays[f"{prefix}mel"] = mel.features(spec.mel, *around, span, plan.fps, frames)
        if context and not prefix:
            wide = excerpt.audio(span.widened(context), bare=bare)
            arrays["audio_with_context"], arrays["audio_with_context_valid"] = wide
    return arrays
