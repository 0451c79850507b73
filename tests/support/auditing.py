"""What `check` must say about each case of a barcode corpus, and scenes that have tracks."""

import re
from fractions import Fraction

import numpy as np
import pytest

from tests.support.media import pictures, write
from tests.support.scenes import scenery

CAUSES = {
    "truncated_mp4": ("truncated", "header promises"),
    "truncated_mkv": ("truncated", "header promises"),
    "missing_moov": ("truncated", "no index"),
    "zero_bytes": ("empty_file", "empty"),
    "not_media": ("not_media", "DOCTYPE"),
    "corrupt_bytes": ("corrupt", "near"),
    "no_audio": ("no_audio", "no audio stream"),
    "silent_audio": ("silent_audio", "silent throughout"),
    "short_audio": ("duration_mismatch", "audio is shorter"),
    "frozen_video": ("frozen_video", "frozen"),
    "wrong_fps": ("duration_mismatch", "frame rate were (29.97 or )?30 fps"),
    "wrong_sample_rate": ("duration_mismatch", "sample rate were (24|48)000 Hz"),
    "control_mismatch": ("track_length", "200 frames"),
}


def rows_of(cases):
    return [
        {
            "id": c["name"],
            "video": c["video"],
            "audio": c["audio"],
            "control_file_path": c["control"],
        }
        for c in cases
    ]


def assert_finds_every_defect_and_no_other(cases, audit):
    for case, line in zip(cases, audit, strict=True):
        errors = [finding for finding in line["findings"] if finding["severity"] == "error"]
        is_left_out = case["group"] == "B" and case["name"] != "sidecar_shifted"
        assert bool(errors) == is_left_out == (line["status"] == "error"), line
        if errors:
            code, words = CAUSES[case["name"]]
            assert {e["code"] for e in errors} == {code} and re.search(words, errors[0]["message"])
        corrections = [f["measured"].get("correction") for f in line["findings"]]
        expected = [pytest.approx(case["shift_ms"] / 1000, abs=0.001)] if case["shift_ms"] else []
        assert list(filter(None, corrections)) == expected, line


def findings_of(audit):
    """For each record, its findings as "severity code"."""
    return [[f"{f['severity']} {f['code']}" for f in line["findings"]] for line in audit]


class Scene:
    """Textured discs that wander over a still background, and the tracks that tools make of it.

    Each method gives frame n as [72, 128, 3], for n from -10 to 400.
    """

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self._back, self._front = (pictures([scenery(seed + n, 72, 128)])[0] for n in (0, 100))
        speeds = np.stack(
            [np.convolve(v, np.ones(3), "same") for v in rng.normal(0, 0.8, (8, 420))]
        )
        wandered = 10 * np.sin(speeds.cumsum(1).T.reshape(-1, 4, 2) / 10)
        self.centres = np.c_[[22, 50, 80, 106], np.roll([22, 50, 22, 50], seed)] + wandered
        self.centres += rng.uniform(-8, 8, (4, 2))

    def points(self, n):
        return self.centres[n + 10]

    def _discs(self, n):
        rows, columns = np.indices((72, 128))
        distances = [np.hypot(columns - x, rows - y) for x, y in self.points(n)]
        return (13 - np.array(distances)).clip(0, 1)[..., None]

    def video(self, n):
        frame = 0.6 * self._back
        for disc, (x, y) in zip(self._discs(n), self.points(n), strict=True):
            frame += disc * (np.roll(self._front, (round(y), round(x)), (0, 1)) + 40 - frame)
        return frame.clip(0, 255).astype(np.uint8)

    def edges(self, n):
        strength = np.hypot(*np.gradient(self.video(n).mean(2)))
        return _rgb(255 * (strength > 10))

    def depth(self, n):
        nearness = (self._discs(n)[..., 0] * np.array([130, 170, 210, 250])[:, None, None]).max(0)
        return _rgb(np.maximum(nearness, np.linspace(0, 110, 72)[:, None]))

    def mask(self, n):
        return _rgb(255 * (self._discs(n).max(0)[..., 0] > 0.5))


def _rgb(grey):
    return np.repeat(grey[..., None], 3, 2).astype(np.uint8)


def film(path, draw, frames=60, fps=25, **options):
    """Write a video without sound, and return its path."""
    return write(
        path,
        seconds=Fraction(frames) / Fraction(fps),
        fps=fps,
        draw=draw,
        **{"audio": None} | options,
    )["video"]
