"""A track of the picture shows the number of the very frame that the clip chose."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

import avsync
from avsync import ArrayTrack, MaskTrack, Record, VideoTrack
from avsync.record import history_cell, narrowed
from fixtures.synckit.signals import render_frame
from tests.support.media import NTSC, load, npy, numbers, png, video, write

PLAIN, FAST = video("mp4_25"), video("mp4_2997")  # 200 and 240 frames
CONTROL = {"control": VideoTrack()}


@pytest.fixture
def control(tmp_path):
    def make(frames, fps=25, **more):
        path = tmp_path / "control.mp4"
        return {"control": write(path, seconds=frames / fps, fps=fps, audio=None, **more)["video"]}

    return make


def test_equal_counts_pair_by_frame_unless_the_spec_says_by_time(control):
    record = Record(FAST, tracks=control(240, 29) | {"rows": npy(np.arange(240))})
    clip = load(record, 7.9, tracks=CONTROL | {"rows": ArrayTrack()})
    assert numbers(clip.tracks["control"]) == clip.tracks["rows"].tolist() == [236, 237, 238, 239]
    timed = load(record, 7.9, tracks={"control": VideoTrack(align="time")})
    assert numbers(timed.tracks["control"])[-1] == 231


@pytest.mark.parametrize(("frames", "fps"), [(239, 29), (237, 29), (242, 29), (239, 25), (239, 60)])
def test_a_control_at_a_wrong_rate_pairs_by_frame_though_it_lost_a_few(control, frames, fps):
    clip = load(Record(FAST, tracks=control(frames, fps)), 7.7, tracks=CONTROL, sample_rate=None)
    shown = list(range(230, min(frames, 240)))
    assert numbers(clip.tracks["control"]) == numbers(clip.video) == shown


def test_so_does_one_that_was_made_from_the_segment(control):
    record = Record(PLAIN, start=1.6, end=5.6, tracks=control(99, 30, first=40))
    clip = load(record, 5.4, num_frames=4, tracks=CONTROL)
    assert numbers(clip.tracks["control"]) == numbers(clip.video) == [135, 136, 137, 138]


def test_a_resampled_control_with_nearly_the_count_pairs_by_time(control):
    sources = control(196, Fraction(49, 2), draw=lambda n: render_frame(round(n / 0.98), 160, 96))
    clip = load(Record(PLAIN, tracks=sources), 7.8, num_frames=2, tracks=CONTROL)
    assert numbers(clip.tracks["control"]) == numbers(clip.video) == [195, 196]


def test_rows_without_a_rate_need_equal_counts():
    with pytest.raises(avsync.TrackError, match="199 frames and the video 200.*give its `rate`"):
        load(Record(PLAIN, tracks={"rows": npy(np.arange(199))}), tracks={"rows": ArrayTrack()})


@pytest.mark.parametrize("align", ["auto", "time"])
@pytest.mark.parametrize("fps", [16, 24, 25, 50])
def test_a_track_never_crosses_a_cut_that_the_video_stays_out_of(fps, align):
    sources = {"control": FAST, "mask": FAST, "rows": npy(np.arange(240))}
    tracks = {
        "control": VideoTrack(align=align),
        "mask": MaskTrack(align=align),
        "rows": ArrayTrack(rate=NTSC, align=align),
    }
    for first in range(88, 92):
        record = Record(FAST, start=first / NTSC, end=100 / NTSC, tracks=sources)
        clip = load(record, fps=fps, tracks=tracks, sample_rate=None)
        shown = numbers(clip.video)
        assert numbers(clip.tracks["control"]) == clip.tracks["rows"].tolist() == shown
        assert numbers(clip.tracks["mask"].expand(-1, 3, -1, -1)) == shown and max(shown) < 100


def test_rows_at_a_lower_rate_come_from_within_the_shot():
    times, tracks = np.arange(80) / 10, {"times": ArrayTrack(rate=10)}
    record = Record(PLAIN, start=1.04, end=2, tracks={"times": npy(times)})
    rows = load(record, size=8, tracks=tracks).tracks["times"]
    assert (rows.min(), rows.max()) == (1.1, 1.9)


@pytest.mark.parametrize("origin", ["auto", "segment"])
@pytest.mark.parametrize(("frames", "fps"), [(100, 25), (100, 24), (98, 25), (200, 50)])
def test_a_track_of_a_segment_stays_in_place_when_the_segment_is_split(
    control, frames, fps, origin
):
    step = 2 if fps == 50 else 1
    sources = control(frames, fps, draw=lambda n: render_frame(40 + n // step, 160, 96))
    record = Record(PLAIN, start=1.6, end=5.6, tracks=sources)
    twice = narrowed(narrowed(record, 3, 5.6), 4, 5)
    stored = replace(twice, history=history_cell(twice))
    for one in (record, twice, stored):
        clip = load(one, 4, num_frames=3, tracks={"control": VideoTrack(origin=origin)})
        assert numbers(clip.tracks["control"]) == numbers(clip.video) == [100, 101, 102]


@pytest.mark.parametrize("origin", ["auto", "video"])
def test_a_track_that_its_offset_puts_at_the_segment_is_not_moved_twice(control, origin):
    tracks = control(100, first=40)
    record = Record(PLAIN, start=1.6, end=5.6, tracks=tracks, track_offsets={"control": 1.6})
    clip = load(record, 4, num_frames=3, tracks={"control": VideoTrack(origin=origin)})
    assert numbers(clip.tracks["control"]) == numbers(clip.video) == [100, 101, 102]


def test_a_track_that_is_made_after_the_split_begins_with_the_new_segment(control):
    part = narrowed(Record(PLAIN, start=1.6, end=5.6, tracks={"control": PLAIN}), 4, 5)
    clip = load(replace(part, tracks=control(25, first=100)), num_frames=3, tracks=CONTROL)
    assert numbers(clip.tracks["control"]) == [100, 101, 102]


def test_a_whole_track_at_half_the_rate_is_not_taken_for_one_of_half_the_file():
    record = Record(PLAIN, start=2, end=6, tracks={"times": npy(np.arange(100) / 12.5)})
    clip = load(record, 4, num_frames=1, tracks={"times": ArrayTrack(rate=12.5)})
    assert clip.tracks["times"].tolist() == [4]


@pytest.mark.parametrize("align", ["auto", "time"])
@pytest.mark.parametrize("shift", [-3, 2])
def test_an_offset_delays_a_track_and_named_starts_avoid_the_uncovered_edge(shift, align):
    offsets, tracks = (
        {"control": round(float(shift / NTSC), 6)},
        {"control": VideoTrack(align=align)},
    )
    record = Record(FAST, tracks={"control": FAST}, track_offsets=offsets)
    clip = load(record, tracks=tracks, sample_rate=None)
    assert numbers(clip.video) == list(range(max(shift, 0), min(240 + shift, 240)))
    assert numbers(clip.tracks["control"]) == [n - shift for n in numbers(clip.video)]
    with pytest.raises(
        avsync.TrackError, match="begins at 0.067" if shift > 0 else "ends at 7.908"
    ):
        load(record, 0 if shift > 0 else 235 / NTSC, num_frames=5, tracks=tracks, sample_rate=None)
    filled = load(record, 0, tracks=tracks, gaps="fill", size=8).tracks_valid["control"]
    assert np.flatnonzero(~filled).tolist() == ([0, 1] if shift > 0 else [237, 238, 239])


def test_a_track_is_looped_with_its_video(control):
    record = Record(control(10)["control"], audio=PLAIN, tracks={"rows": npy(np.arange(10))})
    spec = {"clock": "audio", "short_video": "loop", "num_frames": 30, "fps": Fraction(20)}
    clip = load(record, tracks={"rows": ArrayTrack()}, **spec)
    assert clip.tracks["rows"].tolist() == numbers(clip.video)
    assert clip.tracks_valid["rows"].tolist() == clip.frames_valid.tolist()


@pytest.mark.parametrize(
    ("main", "own", "fits"),
    [
        ((360, 640), (368, 640), True),
        ((360, 640), (512, 896), True),
        ((360, 640), (480, 832), True),
        ((90, 160), (96, 160), True),
        ((360, 640), (512, 512), False),
        ((360, 640), (480, 640), False),
        ((90, 160), (64, 64), False),
        ((720, 1280), (800, 1280), False),
    ],
)
def test_a_track_shares_the_crop_only_if_it_has_the_videos_shape(main, own, fits):
    picture, mask = (png(np.zeros(size, np.uint8)) for size in (main, own))
    record, spec = Record(picture, tracks={"mask": mask}), {"size": 8, "sample_rate": None}
    assert load(record, tracks={"mask": MaskTrack(size=8)}, **spec).tracks_valid["mask"].all()
    if fits:
        assert load(record, tracks={"mask": MaskTrack()}, **spec).tracks_valid["mask"].all()
    else:
        with pytest.raises(avsync.TrackError, match="'mask' .* cannot share a crop"):
            load(record, tracks={"mask": MaskTrack()}, **spec)


def test_a_square_control_is_not_stretched(control):
    with pytest.raises(avsync.TrackError, match="control.mp4: .*96 wide and 96 high"):
        load(Record(PLAIN, tracks=control(5, size=(96, 96))), num_frames=2, tracks=CONTROL)


def test_the_control_of_a_still_is_a_resized_copy_and_no_photograph():
    picture = render_frame(5, 640, 360)

    def loaded(size):
        tracks = {"control": png(np.asarray(Image.fromarray(picture).resize(size)))}
        return load(Record(png(picture), tracks=tracks), tracks=CONTROL, sample_rate=None)

    clip = loaded((640, 368))
    assert (clip.video.float() - clip.tracks["control"]).abs().mean() < 1
    with pytest.raises(avsync.TrackError, match="cannot share a crop"):
        loaded((512, 512))
