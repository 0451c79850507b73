"""Run a user's transforms with seeded generators, and check what they give back."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from avsync.arrays import Wave
from avsync.clips.randomness import Randomness
from avsync.clips.sound import AudioTransform
from avsync.errors import SpecError
from avsync.loading.generators import GlobalGenerators
from avsync.tensors.clip import Clip

ClipTransform: TypeAlias = Callable[[Clip, np.random.Generator], Clip]
WaveTransform: TypeAlias = Callable[[Tensor, np.random.Generator], Tensor | Wave]

_DERIVED_FROM = {
    "audio": ("audio_with_context", "mel", "mel_windows"),
    "audio_with_context": ("mel", "mel_windows"),
    "mismatched_audio": ("mismatched_mel",),
}


class Transforms:
    """Runs `transform` and `audio_transform` so that their draws depend on the sample alone."""

    def __init__(self) -> None:
        self._for_clips, self._for_waves = GlobalGenerators(), GlobalGenerators()

    def on_clip(self, transform: ClipTransform, clip: Clip, randomness: Randomness) -> Clip:
        """Return the transformed clip. Raise if what is derived from its sound is now stale."""
        before = _sounds_and_derived(clip)
        seeds = randomness.for_("global generators")
        with self._for_clips.seeded(seeds, in_a_thread=_in_a_thread()):
            clip = transform(clip, randomness.for_("transform"))
        if not isinstance(clip, Clip):
            raise SpecError(f"`transform` returned {type(clip).__name__}. Return the clip.")
        _check_not_stale(before, clip)
        return clip

    def on_waves(self, transform: WaveTransform) -> AudioTransform:
        """Return `transform` as a function of numpy arrays, for a load that this thread makes."""
        return partial(self._on_wave, transform, _in_a_thread())

    def _on_wave(
        self, transform: WaveTransform, in_a_thread: bool, wave: Wave, rng: np.random.Generator
    ) -> Wave:
        with self._for_waves.seeded(rng.spawn(1)[0], in_a_thread=in_a_thread):
            result = transform(torch.from_numpy(wave), rng)
        return result.float().numpy(force=True) if isinstance(result, Tensor) else result


def _in_a_thread() -> bool:
    return threading.current_thread() is not threading.main_thread()


def _sounds_and_derived(clip: Clip) -> dict[str, Tensor]:
    """Return copies of the sounds that something is derived from, and of what is derived."""
    names = set()
    for sound, derived in _DERIVED_FROM.items():
        if present := [name for name in derived if getattr(clip, name) is not None]:
            names |= {sound, *present}
    return {name: part.clone() for name in names if (part := getattr(clip, name)) is not None}


def _check_not_stale(before: dict[str, Tensor], clip: Clip) -> None:
    """Raise if a sound has other values and a part derived from it has not. Casts do not count."""
    after = {name: getattr(clip, name) for name in before if getattr(clip, name) is not None}
    kept = {
        name
        for name, part in after.items()
        if torch.equal(before[name].to(part.dtype).flatten(), part.flatten())
    }
    for sound, derived in _DERIVED_FROM.items():
        if sound in after.keys() - kept and (stale := [name for name in derived if name in kept]):
            raise SpecError(
                f"`transform` changed clip.{sound}, but not {' and '.join(stale)}, so a model "
                "would not hear the change there. Change the sound in ClipDataset's "
                "`audio_transform(wave, rng)`, which runs before anything is derived from it."
            )
