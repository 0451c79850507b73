"""A record's sound: any span of it at any rate, and the audio of a clip."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from avsync.arrays import Flags, Wave
from avsync.caching import cached_property
from avsync.clips import mel
from avsync.clips.plan import AudioPlan, ClipPlan
from avsync.errors import SpecError, SyncError, blaming
from avsync.limits import check_clip_bytes
from avsync.media.audio.mixing import resample_soxr, resample_torchaudio, torchaudio_resampler
from avsync.media.audio.reader import Sound
from avsync.spec import ClipSpec
from avsync.spec.clip import WITH_CONTEXT, Resampler
from avsync.timeline.audio import AudioSpan, AudioTimes, sample_count
from avsync.timeline.exact import runs_of

MUTE_RATE = 16_000  # the native rate of a file without sound

AudioTransform: TypeAlias = Callable[[Wave, np.random.Generator], Wave]


class Audio(NamedTuple):
    """Samples, and which of them are real. The others are zero."""

    wave: Wave
    valid: Flags


@dataclass(frozen=True)
class Soundtrack:
    """A sound, and where its samples lie on the video's clock."""

    sound: Sound
    times: AudioTimes

    @classmethod
    def starting_at(cls, sound: Sound, origin: Fraction) -> Soundtrack:
        """Return `sound` with its sample 0 at the time `origin`."""
        return cls(sound, AudioTimes(sound.rate, origin, sound.present))

    @property
    def name(self) -> str:
        return self.sound.name

    def read(self, span: AudioSpan, channels: int, resampler: Resampler = "soxr") -> Audio:
        return Excerpt(self, span, channels, resampler).audio(span)

    def stream(
        self, span: AudioSpan, channels: int, resampler: Resampler = "soxr", seconds: int = 30
    ) -> Iterator[tuple[int, Audio]]:
        """Yield the pieces of a span that may not fit in memory, each with its offset in it."""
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
    """Return the soundtrack of a file that has none. Every sample is marked as missing."""
    return Soundtrack.starting_at(_Silence(name), Fraction(0))


class Excerpt:
    """The native samples around `span`, read and resampled once for all its parts.

    Attributes:
        decoded: The times of the samples that really decoded.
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
        """Return a part. `bare` resamples its own native samples alone, as inference code does."""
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


def _context(spec: ClipSpec, plan: ClipPlan, span: AudioSpan) -> int:
    return sample_count(spec.audio_context, plan.fps, span.sample_rate)


def _margin(spec: ClipSpec, plan: ClipPlan, span: AudioSpan) -> int:
    """Return the samples that a clip's context and mel features need on either side of `span`."""
    if spec.mel is None:
        return _context(spec, plan, span)
    windows = (
        sample_count(max(spec.mel_windows) + 1, plan.fps, span.sample_rate)
        if spec.mel_windows
        else 0
    )
    return max(_context(spec, plan, span), mel.margin(spec.mel) + windows)


def spans_read(
    plan: ClipPlan, spec: ClipSpec, main: Soundtrack | None, tracks: Mapping[str, Soundtrack]
) -> Iterator[tuple[Soundtrack, AudioPlan, AudioSpan]]:
    """Yield each sound that `plan` reads, with its span and the same with its margins."""
    for span in (plan.audio, plan.audio and plan.audio.mismatched):
        if main and span:
            yield main, span, span.widened(_margin(spec, plan, span))
    for name, span in plan.sounds.items():
        yield tracks[name], span, span.widened(_context(spec, plan, span))


class _ClipSound:
    """The checked sound of one span with its margins, from which the clip's fields are cut."""

    def __init__(
        self, soundtrack: Soundtrack, span: AudioPlan, margin: int, spec: ClipSpec
    ) -> None:
        self._span, self._margin, self._bare = span, margin, spec.resampler == "torchaudio"
        self._excerpt = Excerpt(soundtrack, span.widened(margin), spec.channels, spec.resampler)
        self._transformed: Audio | None = None
        with blaming(soundtrack.name):
            self._excerpt.decoded.check_covers(*span.required, span.max_gap)

    def widened(self, samples: int) -> Audio:
        """Return the span with `samples` more on either side."""
        if self._transformed is None:
            return self._excerpt.audio(self._span.widened(samples), bare=self._bare)
        kept = slice(self._margin - samples, self._margin + self._span.count + samples)
        wave, valid = self._transformed
        return Audio(wave[:, kept].copy(), valid[kept].copy())

    def transform(self, change: AudioTransform, rng: np.random.Generator) -> None:
        """Apply `change` to the span and its margins in one piece. Missing samples stay zero."""
        wave, valid = self.widened(self._margin)
        if self._bare:  # the span's own edges are resampled without their neighbours
            wave[:, self._margin : self._margin + self._span.count] = self.widened(0).wave
        changed = np.asarray(change(wave, rng))
        if changed.shape != wave.shape or changed.dtype.kind != "f":
            raise SpecError(
                f"audio_transform turned float32 {list(wave.shape)} into {changed.dtype} "
                f"{list(changed.shape)}. It must return floats of the same shape, or the sound "
                "would leave its frames."
            )
        self._transformed = Audio(np.where(valid, changed, 0).astype(np.float32), valid)


def read_sound(
    soundtrack: Soundtrack, plan: ClipPlan, spec: ClipSpec, transform: AudioTransform | None = None
) -> dict[str, Any]:
    """Return the clip's audio fields by name."""
    arrays: dict[str, Any] = {}
    frames = len(plan.frame_indices)
    for prefix, span in (("", plan.audio), ("mismatched_", plan.audio and plan.audio.mismatched)):
        if span is None:
            continue
        sound = _ClipSound(soundtrack, span, wide := _margin(spec, plan, span), spec)
        if transform:  # with equal draws, or a model could tell the mismatched audio by them
            sound.transform(transform, plan.randomness.for_("audio_transform"))
        arrays[f"{prefix}audio"], arrays[f"{prefix}audio_valid"] = sound.widened(0)
        if spec.mel:
            around = sound.widened(mel.margin(spec.mel))
            arrays[f"{prefix}mel"] = mel.features(spec.mel, *around, span, plan.fps, frames)
        if prefix:
            continue
        if context := _context(spec, plan, span):
            arrays["audio_with_context"], arrays["audio_with_context_valid"] = sound.widened(
                context
            )
        if spec.mel and spec.mel_windows:
            arrays["mel_windows"], arrays["mel_windows_valid"] = mel.frame_windows(
                spec.mel, *sound.widened(wide), span, plan.fps, frames, spec.mel_windows
            )
    return arrays


def read_sound_track(
    name: str, soundtrack: Soundtrack, plan: ClipPlan, spec: ClipSpec, fill: float | None
) -> Iterator[tuple[str, Audio]]:
    """Yield an audio track under its name, and again with context if the spec asks for any.

    Args:
        fill: The value of every sample, for a track that the record lacks.
    """
    span = plan.sounds[name]
    context = _context(spec, plan, span)
    sound = _ClipSound(soundtrack, span, context, spec)
    for key, samples in ({name: 0, name + WITH_CONTEXT: context} if context else {name: 0}).items():
        wave, valid = sound.widened(samples)
        yield key, Audio(wave if fill is None else np.full_like(wave, fill), valid)
