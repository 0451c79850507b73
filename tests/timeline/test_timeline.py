from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avsync import AVSyncError, FrameRateError
from avsync.timeline.anchoring import covered_ranges, place_packets
from avsync.timeline.audio import AudioTimes, sample_count
from avsync.timeline.exact import exact
from avsync.timeline.frame_rule import FrameRule
from avsync.timeline.frames import FrameTimes
from avsync.timeline.rates import grid_rate, nominal_rate, stride_under_cap
from avsync.timeline.selection import choose_frames
from avsync.timeline.windows import Length, Windows

NTSC = Fraction(30000, 1001)
MS = Fraction(1, 1000)
rates = st.sampled_from([Fraction(r) for r in ("12.5", 16, "24000/1001", 24, 25, NTSC, 30, 50, 60)])
sample_rates = st.sampled_from([8000, 16000, 22050, 32000, 44100, 48000])
irregular = st.lists(st.sampled_from([20, 33, 34, 40, 67, 400]), min_size=5, max_size=60).map(
    lambda steps: FrameTimes.from_stamps(np.cumsum([0, *steps]), MS)
)


def rounded(count, rate, unit=MS):
    return np.array([round(n / rate / unit) for n in range(count)])


def test_floats_go_through_their_decimal_text():
    assert exact(0.1) == Fraction(1, 10)
    assert exact("30000/1001") == NTSC
    assert exact(np.float32(0.5)) == Fraction(1, 2)
    with pytest.raises(ValueError, match="not a finite number"):
        exact(float("nan"))


@given(st.integers(1, 500), rates, sample_rates)
def test_sample_count_is_the_nearest_integer_with_halves_up(frames, fps, rate):
    assert -Fraction(1, 2) < sample_count(frames, fps, rate) - frames * rate / fps <= Fraction(1, 2)


@given(st.integers(0, 500), sample_rates, sample_rates)
def test_no_drift_at_hour_ten(later, native, rate):
    frames = FrameTimes.constant(1_100_000, NTSC)
    first = frames.showing_at(Fraction(36_000)) + later
    window = Windows.fit(frames.segment(), NTSC, Length(81), Fraction(1, 8)).at(first)
    span = AudioTimes(native, Fraction(0), [(0, 10**10)]).span(window.start, 81, NTSC, rate)
    assert first == 1_078_921 + later
    assert window.indices.tolist() == list(range(first, first + 81))
    assert abs(span.first - Fraction(first * 1001 * rate, 30000)) <= Fraction(1, 2)
    assert abs(span.native_first - Fraction(first * 1001 * native, 30000)) <= Fraction(1, 2)
    assert span.native_count * rate > (span.count - 1) * native


@given(rates, st.integers(1, 4), st.sampled_from([-1, 1]))
def test_the_gate_is_closed_at_its_edges(fps, stride, side):
    gate = {"fps": fps, "stride": stride, "tolerance": Fraction(1, 2)}
    edge = (fps + side * Fraction(1, 2)) * stride
    assert grid_rate(edge, **gate) == fps
    with pytest.raises(FrameRateError):
        grid_rate(edge + Fraction(side, 10**9), **gate)


def test_the_gate_passes_film_and_refuses_pal():
    gate = {"fps": Fraction(24), "tolerance": Fraction(1, 2)}
    assert grid_rate(Fraction(24000, 1001), **gate) == 24
    with pytest.raises(FrameRateError, match="25 fps at stride 1"):
        grid_rate(Fraction(25), **gate)


@given(rates, st.integers(1, 5), rates)
def test_the_stride_is_the_smallest_under_the_cap(rate, stride, cap):
    raised = stride_under_cap(rate, stride, cap)
    assert raised >= stride and rate / raised <= cap
    assert raised == stride or rate / (raised - 1) > cap


@given(st.sampled_from(["4n", "4n+1", "8n+1", "17n+5"]), st.integers(1, 300))
def test_frame_rules(text, count):
    step, _, offset = text.partition("n")
    allowed = [int(step) * n + int(offset or 0) for n in range(100)]
    rule = FrameRule.parse(text)
    assert rule.floor(count) == max([0] + [n for n in allowed if n <= count])
    assert rule.ceil(count) == min(n for n in allowed if n >= count)


@given(rates, st.integers(100, 400), st.sampled_from([MS, Fraction(1, 600), Fraction(1, 90000)]))
def test_the_rate_is_seen_through_rounding(rate, count, unit):
    assert nominal_rate(rounded(count, rate, unit), unit) == rate


@given(st.lists(st.integers(1, 9000), min_size=3, max_size=40), rates, st.integers(0, 3000))
def test_selection_equals_the_rule_in_words(steps, fps, start):
    frames = FrameTimes.from_stamps(np.cumsum([0, 1, *steps]), Fraction(1, 90000))
    times, start, tie = [frames.time(n) for n in range(len(frames))], start * MS, frames.rounding
    chosen, _ = choose_frames(frames.segment(), start, fps, 10, Fraction(1))
    for k, index in enumerate(chosen):
        tick = start + k / fps
        nearest = min(abs(t - tick) for t in times if t <= tick + 1 / (2 * fps))
        assert times[index] <= tick + 1 / (2 * fps)
        assert abs(times[index] - tick) <= nearest + 2 * tie


@given(rates, rates, st.integers(0, 50))
def test_rounded_stamps_break_ties_like_exact_ones(source, fps, first):
    def window(frames):
        return Windows.fit(frames.segment(), fps, Length(20), Fraction(1, 8)).at(first).indices

    true = FrameTimes.constant(200, source)
    exactly, roughly = window(true), window(FrameTimes.from_stamps(rounded(200, source), MS))
    for k, (one, other) in enumerate(zip(exactly, roughly, strict=True)):
        position = first + k * source / fps
        if position.denominator == 1 or (position.denominator == 2 and source >= fps):
            assert one == other == int(position)


@given(irregular, rates, st.integers(1, 8))
def test_loadable_starts_are_those_that_load(frames, fps, count):
    windows = Windows.fit(frames.segment(), fps, Length(count, "shorten"), Fraction(1, 8))
    loads = []
    for first in windows.starts:
        try:
            window = windows.at(first)
        except AVSyncError:
            continue
        loads.append(first)
        assert window.indices[0] == first
        assert window.start + (window.count - 1) / fps < frames.end
        for k, index in enumerate(window.indices):
            assert abs(frames.time(index) - window.start - k / fps) < Fraction(126, 1000)
    assert windows.loadable().tolist() == loads


@given(
    st.lists(st.integers(0, 6000), min_size=2, max_size=8, unique=True),
    st.integers(1, 3000),
    st.integers(0, 400),
    st.none() | st.integers(6000, 7000),
)
def test_uncovered_starts_are_those_that_are_refused(edges, length, gap, until):
    edges = sorted(edges)
    times = AudioTimes(1000, Fraction(0), list(zip(edges[::2], edges[1::2], strict=False)))
    length, gap, until = length * MS, gap * MS, until and until * MS
    ranges = list(times.uncovered_starts(length, gap, until))
    for start in (n * MS for n in range(0, 6000, 97)):
        listed = any((a is None or start > a) and (b is None or start < b) for a, b in ranges)
        try:
            times.check_covers(start, min(start + length, until or 100), gap)
        except AVSyncError:
            assert listed
        else:
            assert not listed


@pytest.mark.parametrize(
    ("length", "available", "settled"),
    [
        (Length(81), 81, (81, 81)),
        (Length(81), 80, None),
        (Length(81, "shorten", 1, FrameRule(4, 1)), 80, (77, 77)),
        (Length(81, "shorten", 78, FrameRule(4, 1)), 80, None),
        (Length(81, "hold", 10), 10, (81, 10)),
        (Length(81, "hold", 10), 9, None),
        (Length(None, "error", 1, FrameRule(17, 5)), 50, (39, 39)),
        (Length(None, "error", 1, FrameRule(17, 5)), 4, None),
    ],
)
def test_short_clip_policies(length, available, settled):
    assert length.settle(available) == settled


@given(st.integers(0, 10**6), st.sampled_from([0, 0.0005, 0.012]), st.sampled_from([-900, 4800]))
def test_samples_are_counted_through_wobble_and_reanchored_at_a_step(seed, wobble, step):
    counts = np.full(400, 1024)
    step = step if wobble < 0.01 else 4800
    true = np.arange(400) * 1024 + step * (np.arange(400) >= 200)
    noise = np.random.default_rng(seed).uniform(-wobble, wobble, 400) * 48000
    positions = place_packets(true + noise * (np.arange(400) > 0), counts, 48000)
    assert (positions[:200] == true[:200]).all()
    assert {b - a for a, b in pairwise(positions[200:])} == {1024}
    assert abs(positions[200] - true[200]) <= wobble * 48000
    assert len(covered_ranges(positions, counts)) == (2 if step > 0 else 1)


def test_a_few_uneven_joins_do_not_change_the_rate():
    steps = np.tile([512] * 249 + [580], 40)
    assert nominal_rate(np.cumsum(steps), Fraction(1, 12800)) == 25


def timed(fps, tick, seed, count=300):
    """Milliseconds, as a timer that ticks every `tick` of them gives them."""
    times = np.arange(count) * 1000 / fps + np.random.default_rng(seed).uniform(0, tick)
    stamps = np.rint(np.floor(times / tick) * tick).astype(np.int64)
    return stamps - stamps[0]


@given(
    st.sampled_from([15, 20, 24, 25, 30, 50, 60]),
    st.sampled_from([10, 15.625, 16]),
    st.integers(0, 99),
)
def test_the_rate_is_seen_through_a_coarse_timer(fps, tick, seed):
    assert nominal_rate(timed(fps, tick, seed), MS) == fps


@given(st.sampled_from([15, 24, 25, 30]), st.integers(0, 99))
def test_dropped_frames_are_told_from_a_coarse_timer(fps, seed):
    kept = np.random.default_rng(seed).random(300) > 0.05
    assert nominal_rate(timed(fps, 16, seed)[kept], MS) == fps


@pytest.mark.parametrize("burst", [2, 3, 4])
def test_frames_stamped_in_bursts_all_count(burst):
    assert nominal_rate(rounded(300, Fraction(30))[np.arange(300) // burst * burst], MS) == 30


def test_a_frame_stored_twice_does_not_raise_the_rate():
    stamps = rounded(300, Fraction(30))
    assert nominal_rate(np.sort(np.r_[stamps, stamps[::9]]), MS) == 30


@given(rates, st.integers(1, 90), st.integers(1, 90), st.sampled_from([round, int]), st.booleans())
def test_edges_written_in_milliseconds_name_their_frames(rate, first, count, cut, in_matroska):
    true = FrameTimes.constant(200, rate)
    frames = FrameTimes.from_stamps(rounded(200, rate), MS) if in_matroska else true
    segment = frames.segment(*(cut(n / rate / MS) * MS for n in (first, first + count)))
    assert (segment.first, segment.stop) == (first, first + count)
    assert segment.end == frames.time(first + count)


def test_an_edge_further_from_a_stamp_is_literal():
    segment = FrameTimes.constant(50, Fraction(25)).segment(Fraction("0.4011"), Fraction("0.8011"))
    assert (segment.first, segment.stop) == (11, 21)


@pytest.mark.parametrize("count", [200, 20_000])
@pytest.mark.parametrize("wobbling", [1, 3, 120])
def test_stamps_that_wobble_at_first_do_not_move_the_sound(count, wobbling):
    true = np.arange(count) * 1024
    late = np.resize([0.03, 0.015, 0, 0.045], count) * 48000 * (np.arange(count) < wobbling)
    assert (place_packets(true + late, np.full(count, 1024), 48000) == true).all()


@given(st.integers(0, 10**6), st.floats(-0.012, 0.012))
def test_sound_whose_every_stamp_wobbles_lies_at_their_middle(seed, first):
    true = np.arange(1000) * 1024
    wobble = np.r_[first, np.random.default_rng(seed).uniform(-0.012, 0.012, 999)] * 48000
    error = place_packets(true + wobble, np.full(1000, 1024), 48000) - true
    assert np.ptp(error) == 0 and abs(error[0]) < 0.0025 * 48000


def test_a_packet_lost_at_the_start_is_still_a_gap():
    true = np.delete(np.arange(200), 2) * 1024
    assert (place_packets(true.astype(float), np.full(199, 1024), 48000) == true).all()
