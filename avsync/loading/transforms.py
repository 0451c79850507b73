"""Run a user's transforms with seeded generators, and check what they give back."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from avsync.arrays import Wave
from avsync.clips.randomness import Randomness
from avsync.clips.sound import AudioTransform
from avsync.errors import SpecError
from avsync.loading.generators import GlobalGenerators
from avsync.spec.clip import WITH_CONTEXT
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
        derivations, parts = _derivations(clip), _parts(clip)
        before = {
            name: parts[name].clone() for name in {*chain(derivations, *derivations.values())}
        }
        seeds = randomness.for_("global generators")
        with self._for_clips.seeded(seeds, in_a_thread=_in_a_thread()):
            clip = transform(clip, randomness.for_("transform"))
        if not isinstance(clip, Clip):
            raise SpecError(f"`transform` returned {type(clip).__name__}. Return the clip.")
        _check_not_stale(derivations, before, _parts(clip))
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


def _derivations(clip: Clip) -> dict[str, list[str]]:
    """Return the names of the parts that the clip has derived from each of its sounds."""
    sounds = (name for name, held in clip.track_contents.items() if held == "sound")
    of_tracks = {f"tracks[{name!r}]": (f"tracks[{name + WITH_CONTEXT!r}]",) for name in sounds}
    parts = _parts(clip)
    return {
        sound: present
        for sound, derived in (_DERIVED_FROM | of_tracks).items()
        if (present := [name for name in derived if name in parts]) and sound in parts
    }


def _parts(clip: Clip) -> dict[str, Tensor]:
    names = chain(_DERIVED_FROM, *_DERIVED_FROM.values())
    parts = {name: part for name in names if (part := getattr(clip, name)) is not None}
    return parts | {f"tracks[{name!r}]": track for name, track in clip.tracks.items()}


def _check_not_stale(
    derivations: dict[str, list[str]], before: dict[str, Tensor], after: dict[str, Tensor]
) -> None:
    """Raise if a sound has other values and a part derived from it has not. Casts do not count."""
    kept = {
        name
        for name in before.keys() & after
        if torch.equal(before[name].to(after[name].dtype).flatten(), after[name].flatten())
    }
    for sound, derived in derivations.items():
        if sound in after.keys() - kept and (stale := [name for name in derived if name in kept]):
            remedy = (
                "Change the sound in ClipDataset's `audio_transform(wave, rng)`, which runs before "
                "anything is derived from it."
            )
            raise SpecError(
                f"`transform` changed clip.{sound}, but not {' and '.join(stale)}, so a model "
                "would not hear the change there. "
                + (remedy if sound in _DERIVED_FROM else "Change both alike.")
            )
