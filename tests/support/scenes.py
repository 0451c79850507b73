"""Made-up scenes, as floats [T, 3, H, W], and the ways in which an editor joins them."""

from functools import lru_cache

import numpy as np

_STEPS = 8  # camera positions to a pixel


def scenery(seed, height, width):
    """A colour picture with the spectrum of a photograph."""
    rng = np.random.default_rng(seed)
    frequency = np.hypot(*np.meshgrid(np.fft.rfftfreq(width), np.fft.fftfreq(height)))
    noise = rng.normal(size=(height, width)) + 0.4 * rng.normal(size=(3, height, width))
    picture = np.fft.irfft2(np.fft.rfft2(noise) / (frequency + 0.02) ** 1.4, (height, width))
    levels = rng.uniform(90, 150) + rng.uniform(-20, 20, (3, 1, 1))
    return (levels + picture * rng.uniform(30, 45) / picture.std()).clip(0, 255)


def filmed(seed, positions):
    """A 64 by 36 view of one scenery, whose left edge is at each of `positions` in pixels."""
    world = _in_fine_steps(seed)
    columns = np.rint(_STEPS * np.add.outer(positions, np.arange(64))).astype(int)
    return world.take(columns, 2, mode="wrap").transpose(2, 0, 1, 3)


@lru_cache(4)
def _in_fine_steps(seed):
    """Interpolating between columns would blend them, as a dissolve does and no camera."""
    spectrum = np.fft.rfft(scenery(seed, 36, 512))
    return (_STEPS * np.fft.irfft(spectrum, 512 * _STEPS)).clip(0, 255)


def shot(seed, count, pan=0.0):
    """Someone sways in front of a scenery, across which the camera pans by `pan` pixels a frame."""
    times = np.arange(count)
    frames = filmed(seed, pan * times)
    frames[:, :, 8:, 22:42] = filmed(seed + 1000, 1.5 * np.sin(times / 9))[:, :, 8:, :20]
    return frames


def dissolved(old, new, count):
    share = np.linspace(0, 1, count + 2)[1:-1, None, None, None]
    blend = old[len(old) - count :] * (1 - share) + new[:count] * share
    return np.concatenate([old[: len(old) - count], blend, new[count:]])


def letterboxed(frames):
    frames = frames.copy()
    frames[:, :, :5] = frames[:, :, -5:] = 0
    return frames
