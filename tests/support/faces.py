"""Drawn faces that speak a known rhythm, stand-ins for the face networks, and the real ones."""

import os
from pathlib import Path

import numpy as np
import pytest

import avsync
from avsync.content.faces.networks import Region
from avsync.content.lipsync import find_models

REAL = os.environ.get("AVSYNC_TEST_REAL")
RATE, FPS = 16_000, 25
HEIGHT, WIDTH, FACE = 80, 160, 48  # a face is a square; its crop is 1.5 times as wide
SEATS = 40, 120
SKIN = 200


def syllables(seed):
    """How wide a mouth is open at given times, from 0 to 1."""
    rng = np.random.default_rng(seed)
    knots = np.cumsum(rng.uniform(0.06, 0.22, 400)) - 3
    heights = rng.uniform(0.4, 1, 400) * (np.arange(400) % 2)
    return lambda times: np.interp(times, knots, heights)


def voice(seed, seconds, late=0.0, drift=0.0, pitch=125):
    times = np.arange(round(seconds * RATE)) / RATE
    buzz = sum(np.sin(2 * np.pi * pitch * k * times[:128]) / k for k in range(1, 5000 // pitch))
    return 0.2 * np.resize(buzz, len(times)) * syllables(seed)(times - late - drift * times) ** 2


def picture(openings, background=40):
    """One face for each opening that is not None. `background` is a level or a picture."""
    image = np.full((HEIGHT, WIDTH, 3), np.atleast_3d(background), float)
    for x, opening in zip(SEATS, openings, strict=False):
        if opening is not None:
            image[16 : 16 + FACE, x - FACE // 2 : x + FACE // 2] = SKIN
            dark = np.clip(1 + 8 * opening - np.arange(10), 0, 1)
            image[50:60, x - 8 : x + 8] = SKIN * (1 - dark[:, None, None])
    return image.astype(np.uint8)


class DrawnFaces:
    def detect(self, picture):
        seats = (x for x in SEATS if x < picture.shape[2])
        return [Region(x, 40, 1.5 * FACE) for x in seats if picture[0, 30, x] > 170]

    def landmarks(self, crop):
        if crop[70, 96, 0] < 170:
            return None
        gap = (1 - crop[115:155, 96, 0] / SKIN).sum()
        mesh = np.full((468, 2), 96.0)
        mesh[10], mesh[[152, 148, 377, 175, 199]] = (96, 32), (96, 160)
        mesh[[33, 133, 234, 98]], mesh[[263, 362, 454, 327]] = (40, 70), (152, 70)
        mesh[[61, 78]], mesh[[291, 308]] = (75, 125), (117, 125)
        mesh[[13, 82, 312, 0, 37, 267], 1] = 122
        mesh[[14, 87, 317, 17, 84, 314], 1] = 122 + gap
        return mesh


def require_face_models():
    pytest.importorskip("ai_edge_litert")
    try:
        find_models()
    except avsync.MissingDependencyError as error:
        pytest.skip(str(error))


def smallest_real_videos(count):
    return sorted(Path(REAL).glob("*.mp4"), key=lambda path: path.stat().st_size)[:count]
