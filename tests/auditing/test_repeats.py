"""Frame rates that were raised by repeating frames."""

from fractions import Fraction

import numpy as np
import pytest

from avsync import ClipSpec, read_manifest
from tests.support.auditing import Scene, film, findings_of
from tests.support.media import NTSC

MUTE = ClipSpec(num_frames=8, sample_rate=None)
SCENE = Scene(3)


@pytest.mark.parametrize(
    ("true", "shown"),
    [(25, 30), (24, 30), (23.976, NTSC), (25, NTSC), (15, 30), (24, 60), (16, 25)],
)
def test_the_true_rate_is_found_and_written(check, tmp_path, true, shown):
    ratio = Fraction(true).limit_denominator(1001) / shown
    raised = film(tmp_path / "a.mp4", lambda n: SCENE.video(round(n * ratio + 0.01)), 70, shown)
    audit = check([raised], MUTE)
    assert findings_of(audit) == [["warning repeated_frames"]]
    assert read_manifest(audit.manifest)[0].extra["true_fps"] == true


def test_repeats_that_a_coarse_encoder_has_altered_are_found(check, tmp_path):
    def draw(n):
        grain = np.random.default_rng(n).normal(0, 3, (36, 64, 1)).repeat(2, 0).repeat(2, 1)
        return (SCENE.video(round(n * 5 / 6 + 0.01)) + grain).clip(0, 255).astype(np.uint8)

    audit = check([film(tmp_path / "a.mp4", draw, 90, 30)], MUTE)
    assert audit.table["true_fps"].to_pylist() == [25]


def test_pauses_and_a_few_dropped_frames_are_no_raised_rate(check, tmp_path):
    draws = [
        SCENE.video,
        lambda n: SCENE.video(min(n, 20) + max(0, n - 45)),
        lambda n: SCENE.video(n - (n in (7, 12, 31, 40, 58))),
    ]
    audit = check([film(tmp_path / f"{n}.mp4", draw, 70) for n, draw in enumerate(draws)], MUTE)
    assert findings_of(audit) == [[]] * 3 and audit.table["true_fps"].to_pylist() == [25] * 3
