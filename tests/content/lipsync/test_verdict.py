"""Verdicts and pooling on synthetic lag curves."""

from dataclasses import replace

import numpy as np
import pytest

from avsync.content.lipsync import LipSync, pool
from avsync.content.lipsync.lag_curve import LAGS_MS, WIDE_LAGS_MS, LagCurve, of_speaking_face
from avsync.content.lipsync.verdict import judge, judge_widely

THRESHOLD, TOLERANCE, SECONDS = 5.3, 80, 3.5


def bump(lag_ms):
    return np.exp(-0.5 * ((LAGS_MS - lag_ms) / 35) ** 2)


def chance(rng, lags=LAGS_MS):
    kernel = bump(0)[np.abs(LAGS_MS) < 150]
    noise = rng.normal(size=len(lags) + len(kernel) - 1)
    return np.convolve(noise, kernel / np.linalg.norm(kernel), "valid")


def windows(offsets_ms, height=5.0, noise=1.0, seed=0):
    """One window for each offset; None is one in which the voice is not the face's."""
    rng = np.random.default_rng(seed)
    curves = (noise * chance(rng) + (0 if ms is None else height * bump(ms)) for ms in offsets_ms)
    return [LagCurve(n * SECONDS, (n + 1) * SECONDS, SECONDS, c) for n, c in enumerate(curves)]


def verdict(parts):
    return judge(parts, THRESHOLD, TOLERANCE)


def segments(offsets_ms, height=3.0, noise=0.2):
    return [
        replace(
            verdict([part]),
            lags_ms=tuple(LAGS_MS),
            lag_scores=tuple(part.scores),
            evidence_s=part.seconds,
            span_s=(part.start, part.end),
            threshold=THRESHOLD,
        )
        for part in windows(offsets_ms, height, noise)
    ]


def test_a_peak_is_placed_between_the_lags():
    assert verdict(windows([-123.4], noise=0)).offset_ms == pytest.approx(-123.4, abs=0.5)


@pytest.mark.parametrize("count", [1, 3, 12])
def test_chance_is_rarely_an_answer(count):
    results = [verdict(windows([None] * count, seed=seed)) for seed in range(120 // count)]
    assert sum(result.verdict != "undetermined" for result in results) <= 0.02 * len(results)


@pytest.mark.parametrize("count", [2, 6])
def test_chance_is_no_answer_in_the_wide_search(count):
    rng = np.random.default_rng(count)
    for _ in range(150):
        parts = [LagCurve(n, n + 1, 1, chance(rng, WIDE_LAGS_MS)) for n in range(count)]
        assert judge_widely(parts, THRESHOLD, TOLERANCE) is None


def test_two_equal_peaks_are_no_answer_however_high():
    assert verdict([LagCurve(0, 3, 3, 20 * bump(0) + 19.9 * bump(250))]).verdict == "undetermined"


def test_a_slope_towards_a_peak_outside_the_search_is_no_answer():
    assert verdict(windows([1070], height=20, noise=0)).verdict == "undetermined"


@pytest.mark.parametrize("seed", range(4))
def test_a_constant_offset_with_voice_overs_and_wobble_is_not_drift(seed):
    offsets = [None if n % 3 == 0 else 200 + 20 * (-1) ** n for n in range(12)]
    result = verdict(windows(offsets, seed=seed))
    assert (result.correctable, result.drift_ms_per_s) == (True, None)
    assert result.offset_ms == pytest.approx(200, abs=15)


@pytest.mark.parametrize(("slope", "count"), [(20, 4), (-1, 60), (42, 40), (8, 150)])
def test_drift_is_found_even_if_it_leaves_the_search(slope, count):
    result = verdict(windows(slope * SECONDS * np.arange(count)))
    assert (result.verdict, result.correctable) == ("offset", False)
    assert result.drift_ms_per_s == pytest.approx(slope, rel=0.15)


@pytest.mark.parametrize("offsets", [[0] * 4 + [300] * 3, [0, 0, 0, -400, -400, 0, 0, 0]])
def test_an_offset_that_jumps_is_neither_a_pass_nor_drift(offsets):
    result = verdict(windows(offsets))
    assert (result.verdict, result.correctable, result.drift_ms_per_s) == ("offset", False, None)
    assert "changes" in result.reason


def test_a_crowd_hides_no_speaker_and_invents_none():
    rng = np.random.default_rng(0)

    def crowd(speaker):
        curves = [chance(rng) for _ in range(4)] + [chance(rng) + speaker]
        return verdict([LagCurve(0, 3, 3, of_speaking_face(curves, THRESHOLD))])

    assert crowd(8 * bump(-300)).offset_ms == pytest.approx(-300, abs=15)
    assert sum(crowd(0).verdict != "undetermined" for _ in range(150)) <= 3


def test_weak_segments_get_the_answer_that_they_support_together():
    silent = LipSync.undetermined("no speech is heard")
    alone = [*segments([200, 200, None, 200, 200]), silent]
    assert {result.verdict for result in alone} == {"undetermined"}
    pooled = pool(alone)
    assert (pooled[2], pooled[5]) == (alone[2], silent)
    for result in pooled[:2] + pooled[3:5]:
        assert (result.verdict, result.correctable) == ("offset", True)
        assert result.offset_ms == pytest.approx(200, abs=5)
    assert pool(alone, tolerance_ms=250)[0].verdict == "in_sync"
    assert pool(alone[::-1]) == pooled[::-1]


def test_each_segment_keeps_its_own_audio_offset():
    alone = segments([200, 200, 0, 0])
    alone[2:] = [replace(result, applied_ms=-200) for result in alone[2:]]
    assert [r.offset_ms for r in pool(alone)] == pytest.approx([200, 200, 0, 0], abs=5)


@pytest.mark.parametrize(
    "alone",
    [
        segments([0, 0, 0, 300, 300, 300]),
        segments([0, 50, 100, 150, 200, 250, 300]),
        segments([0, 0, 0, 0]) + segments([None] * 4 + [300], height=6)[4:],
        segments([200]) * 5,
        segments([200]),
        [],
    ],
    ids=["two offsets", "drift", "a confident dissenter", "repeats", "one", "none"],
)
def test_nothing_is_pooled_without_agreeing_independent_evidence(alone):
    assert pool(alone) == alone


def test_shots_whose_offsets_lie_on_a_line_do_not_drift():
    parts = windows([0, 100, 200, 300], noise=0.3)
    assert verdict(parts).drift_ms_per_s == pytest.approx(100 / SECONDS, abs=3)
    edited = judge(parts, THRESHOLD, TOLERANCE, cuts=[3.5, 7, 10.5])
    assert (edited.verdict, edited.correctable, edited.drift_ms_per_s) == ("offset", False, None)
    assert "shot to shot" in edited.reason


def test_an_edited_video_drifts_if_a_shot_does_and_may_have_one_offset():
    drifting = judge(windows([0, 100, 200, 300, 400], noise=0.3), THRESHOLD, TOLERANCE, cuts=[14])
    assert drifting.drift_ms_per_s == pytest.approx(100 / SECONDS, abs=3)
    assert judge(windows([200] * 4), THRESHOLD, TOLERANCE, cuts=[3.5, 7]).correctable


def test_a_cut_does_not_blur_the_rate_of_a_drift():
    parts = windows([0, 120, 240, 300, 400, 500, 600, 700], noise=0.3)
    cut = judge(parts, THRESHOLD, TOLERANCE, cuts=[3 * SECONDS])
    assert cut.drift_ms_per_s == pytest.approx(100 / SECONDS, abs=2)
