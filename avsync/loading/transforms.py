"""Run a user's transforms with seeded generators, and check what they give back."""

from __future__ import annotations

import os
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from avsync.arrays import Wave
from avsync.clips.randomness import Randomness
from avsync.clips.sound import AudioTransform
from avsync.errors import SpecError
from avsync.tensors.clip import Clip

ClipTransform: TypeAlias = Callable[[Clip, np.random.Generator], Clip]
WaveTransform: TypeAlias = Callable[[Tensor, np.random.Generator], Tensor | Wave]

_DERIVED_FROM = {
    "audio": ("audio_with_context", "mel", "mel_windows"),
    "audio_with_context": ("mel", "mel_windows"),
    "mismatched_audio": ("mismatched_mel",),
}

_lock = threading.RLock()


def _renew_lock() -> None:
    """Replace the lock, which another thread may have held during the fork."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class Transforms:
    """Runs `transform` and `audio_transform` so that their draws depend on the sample alone.

    The global generators of torch, `random` and numpy are seeded for each call, and then restored.
    Threads share them with each other and with the training loop. So in threads a transform takes
    turns, unless its first call showed that it leaves them alone.
    """

    def __init__(self) -> None:
        self._draws_globally: dict[str, bool] = {}  # by name, once it has run in a thread

    def on_clip(self, transform: ClipTransform, clip: Clip, randomness: Randomness) -> Clip:
        """Return the transformed clip. Raise if what is derived from its sound is now stale."""
        before = _sounds_and_derived(clip)
        with self._seeded("transform", randomness.for_("global generators"), _in_a_thread()):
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
        with self._seeded("audio_transform", rng.spawn(1)[0], in_a_thread):
            result = transform(torch.from_numpy(wave), rng)
        return result.float().numpy(force=True) if isinstance(result, Tensor) else result

    @contextmanager
    def _seeded(self, name: str, rng: np.random.Generator, in_a_thread: bool) -> Iterator[None]:
        draws_globally = self._draws_globally.get(name)
        if in_a_thread and draws_globally is False:
            yield
            return
        with _lock:
            before = _states()
            _seed(rng)
            seeded = _comparable(_states()) if in_a_thread and not draws_globally else None
            try:
                yield
                if seeded:
                    self._draws_globally[name] = _comparable(_states()) != seeded
            finally:
                _restore(before)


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


def _seed(rng: np.random.Generator) -> None:
    seeds = rng.integers(1 << 32, size=5).tolist()
    torch.default_generator.manual_seed(seeds[0])  # `torch.manual_seed` would seed the GPUs too
    random.seed(seeds[1] << 32 | seeds[2])
    np.random.seed(seeds[3:])


def _states() -> tuple[Any, ...]:
    return torch.get_rng_state(), random.getstate(), np.random.get_state()


def _comparable(states: tuple[Any, ...]) -> tuple[Any, ...]:
    of_torch, of_python, (_, key, *of_numpy) = states
    return of_torch.numpy().tobytes(), of_python, key.tobytes(), of_numpy


def _restore(states: tuple[Any, ...]) -> None:
    torch.set_rng_state(states[0])
    random.setstate(states[1])
    np.random.set_state(states[2])
