"""Stills beside videos, several resolutions, and epochs of one length."""

import json
from collections import Counter
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import avsync
from avsync import ClipDataset, ClipLoader, ClipSpec, Record, TokenBudget
from avsync.loading import measures
from avsync.loading.state import Position
from fixtures.synckit.signals import render_frame
from tests.support.media import CASES, heard_at, numbers, png, video
from tests.support.training import loader, seen

SPEC = ClipSpec(fps=25, frame_rule="4n+1", crop="random")
BUCKETS = [(1, 96, 160), (5, 48, 80), (9, 48, 80)]
STILL = 999  # the number that it shows


@pytest.fixture(scope="module")
def still(tmp_path_factory):
    path = tmp_path_factory.mktemp("stills") / "still.png"
    path.write_bytes(png(render_frame(STILL)))
    return str(path)


def mixed_rows(still, stills=4, videos=4):
    """Stills have ids from 100. Every second video is too short for nine frames."""
    return [{"id": 100 + n, "image_path": still} for n in range(stills)] + [
        {"id": n, "video_path": video("mp4_25"), "end": (0.24, 8)[n % 2]} for n in range(videos)
    ]


def planned(of, epoch=0):
    """The keys of each batch, with nothing loaded."""
    return [keys for task in of._cursor.sampler.tasks(Position(epoch)) for keys in task]


def shapes(rows, buckets, epoch=0, **options):
    """Each record's (frames, height, width) in one epoch."""
    batches = planned(loader(rows, 1, spec=SPEC, buckets=buckets, **options), epoch)
    keys = sorted((key for (key,) in batches), key=lambda key: key.index)
    return [(key.bucket.num_frames, *key.bucket.size) for key in keys]


def listed(height, width, seconds=8.0):
    return {"video": "a.mp4", "height": height, "width": width, "duration": seconds, "fps": 25}


def test_stills_and_videos_have_batches_of_their_own(still):
    batches = list(loader(mixed_rows(still), spec=SPEC, buckets=BUCKETS))
    found = {tuple(sorted(map(int, batch.ids))): batch.video.shape[1:] for batch in batches}
    assert found.pop((0, 2)) == (5, 3, 48, 80) and found.pop((1, 3)) == (9, 3, 48, 80)
    assert list(found.values()) == [(1, 3, 96, 160)] * 2
    for batch in batches:
        for frames, audio, valid in zip(batch.video, batch.audio, batch.audio_valid, strict=True):
            if len(frames) == 1:
                assert numbers(frames) == [STILL] and audio.shape == (1, 640)
                assert not audio.any() and not valid.any()
            elif len(frames) == 9:
                heard = heard_at(audio, seed=CASES["mp4_25"]["seed"])
                assert valid.all() and heard == pytest.approx(numbers(frames)[0] / 25, abs=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"fps": None},
        {"fps": 16, "fps_tolerance": 1, "trim_head": 0.1, "min_frames": 4},
        {"audio_context": 2, "channels": 2, "motion_frames": 2},
        {"reference_window": True, "mismatch_gap": 0.5},
        {"mel": avsync.Mel()},
    ],
    ids=str,
)
def test_a_still_loads_under_whatever_the_spec_asks_of_videos(still, options):
    if "mel" in options:
        pytest.importorskip("librosa")
    spec = ClipSpec(**{"fps": 25, "frame_rule": "2n"} | options)
    (batch,) = loader([still], spec=spec, buckets=[(1, 48, 80), (4, 48, 80)])
    assert numbers(batch.video[0]) == [STILL] and not batch.audio_valid.any()


def test_a_stills_tracks_come_with_it(still):
    spec = replace(SPEC, flip=0.5, tracks={"control": avsync.VideoTrack()})
    records = [Record(still, tracks={"control": still})] * 4
    (batch,) = loader(records, 4, spec=spec, buckets=[(1, 64, 64), (5, 48, 80)])
    assert batch.tracks["control"].equal(batch.video)


@pytest.mark.parametrize("options", [{"buckets": BUCKETS}, {"frame_counts": [1, 5]}], ids=str)
def test_a_short_video_never_lands_among_the_stills(still, options):
    rows = [*mixed_rows(still, 2, 2), {"id": 9, "video_path": video("mp4_25"), "end": 0.12}]
    batches = list(loader(rows, 3, spec=replace(SPEC, size=(48, 80)), **options))
    assert all((int(name) >= 100) == (len(b.video[0]) == 1) for b in batches for name in b.ids)
    assert [(f.id, f.code) for b in batches for f in b.failures] == [("9", "short_clip")]


def test_the_content_decides_what_is_a_still(still, tmp_path):
    frames = [Image.fromarray(render_frame(n)) for n in range(6)]
    frames[0].save(tmp_path / "moving.png", save_all=True, append_images=frames[1:], duration=40)
    rows = [Record(tmp_path / "moving.png"), Record(png(render_frame(1))), Record(still)]
    assert [frames for frames, *_ in shapes(rows, BUCKETS)] == [5, 1, 1]


def test_columns_tell_stills_from_videos_with_no_file_opened(monkeypatch):
    monkeypatch.setattr(measures, "_measure", None)
    image = {"video": "a.jpg", "height": 96, "width": 160}
    rows = [image, image | {"duration": 0.04, "fps": 25}, listed(96, 160) | {"video": "a.webp"}]
    assert [frames for frames, *_ in shapes(rows, BUCKETS)] == [1, 1, 9]


def test_a_failed_record_is_replaced_by_one_of_its_kind(still):
    missing = [{"image_path": "/no/such.jpg"}, {"video_path": "/no/such.mp4"}] * 3
    buckets = [(1, 64, 64), (1, 48, 80), (5, 64, 64), (5, 48, 80)]  # the square ones are all broken
    rows = mixed_rows(still, 2, 2) + missing
    batches = list(loader(rows, spec=SPEC, buckets=buckets, max_failure_rate=1))
    assert sum(map(len, batches)) == 10
    for batch in batches:
        is_stills = len(batch.video[0]) == 1
        assert all((int(name) >= 100) == is_stills for name in batch.ids)
        assert all(("jpg" in failure.message) == is_stills for failure in batch.failures)


@pytest.mark.parametrize(
    ("buckets", "named"),
    [([(5, 48, 80)], "still.png.*no bucket has one frame"), ([(1, 48, 80)], "mp4_25.*only stills")],
)
def test_a_record_without_a_bucket_is_named(still, buckets, named):
    with pytest.raises(avsync.SpecError, match=named):
        loader([video("mp4_25"), still], spec=SPEC, buckets=buckets)


@pytest.mark.parametrize(
    "options",
    [
        {"buckets": []},
        {"buckets": [(48, 80)]},
        {"buckets": (5, 48, 80)},
        {"buckets": [(4, 48, 80)]},
        {"buckets": [(5, 48, 80)], "sizes": [(48, 80)]},
    ],
    ids=str,
)
def test_bad_buckets(options):
    with pytest.raises(avsync.SpecError):
        loader(2, spec=SPEC, **options)


def test_every_resolution_of_a_shape_is_used_up_to_the_sources():
    low, middle, high, tall = (33, 256, 448), (33, 480, 832), (33, 720, 1280), (33, 832, 480)
    sources = [(1080, 1920)] * 6 + [(480, 854)] * 6 + [(144, 256), (1920, 1080)]
    rows = [listed(*size) for size in sources]
    rows += [listed(1080, 1920) | {"crop_box": [0, 0, 0.3, 0.3]}]
    epochs = [shapes(rows, [high, low, tall, middle], epoch) for epoch in range(12)]
    for epoch in epochs:
        assert Counter(epoch[:6]) == {low: 2, middle: 2, high: 2}
        assert Counter(epoch[6:12]) == {low: 3, middle: 3}
        assert epoch[12:] == [low, tall, low]
    assert {epoch[0] for epoch in epochs} == {low, middle, high}


def test_without_shuffling_a_record_still_meets_each_resolution():
    buckets = [(5, 48, 80), (5, 96, 160)]
    found = [shapes([listed(96, 160)] * 2, buckets, epoch, shuffle=False) for epoch in (0, 1)]
    assert found == [buckets, buckets[::-1]]


def test_close_shapes_of_one_resolution_are_not_resolutions_of_one_shape():
    buckets = [(5, 480, 512), (5, 512, 512), (5, 512, 480)]
    assert set(shapes([listed(1080, 1080)] * 6, buckets)) == {(5, 512, 512)}


def test_a_video_takes_a_bucket_that_it_can_fill():
    buckets = [(81, 480, 832), (33, 480, 832), (33, 720, 1280), (17, 512, 512)]
    rows = [listed(720, 1280, seconds) for seconds in (4, 4, 2, 2, 1)]
    found = shapes(rows, buckets)
    assert set(found[:2]) == {(81, 480, 832), (33, 720, 1280)}
    assert set(found[2:4]) == {(33, 480, 832), (33, 720, 1280)} and found[4] == (17, 512, 512)


def test_an_evaluation_takes_the_highest_resolution(still):
    buckets = [(1, 48, 80), (1, 96, 160), (5, 48, 80), (5, 96, 160), (5, 192, 320)]
    batches = loader(mixed_rows(still, 1, 1), spec=SPEC, buckets=buckets, evaluate=True)
    assert {batch.video.shape[1:] for batch in batches} == {(1, 3, 96, 160), (5, 3, 96, 160)}


def test_stills_are_drawn_as_often_as_a_video_of_middling_length(still):
    by_length = loader(mixed_rows(still, 4, 2), spec=SPEC, buckets=BUCKETS, draw_by_length=True)
    keys = [key for epoch in range(10) for keys in planned(by_length, epoch) for key in keys]
    assert sum(key.index < 4 for key in keys) == pytest.approx(40, abs=1)


def test_token_budgets_ranks_and_mixtures_resume_exactly(still):
    def made(rank):
        parts = mixed_rows(still, 5, 0), mixed_rows(still, 0, 4)
        dataset = ClipDataset(avsync.mix(parts, [2, 1], epoch_size=14), SPEC)
        options = {"buckets": [(1, 48, 80), *BUCKETS], "rank": rank, "world_size": 2}
        return ClipLoader(dataset, TokenBudget(60, (4, 16, 16)), endless=True, **options)

    for rank in (0, 1):
        first, resumed = made(rank), made(rank)
        batches = list(islice(first, 3))
        resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
        batches += islice(resumed, 6)
        assert seen(batches) == seen(islice(made(rank), 9))
        budget = TokenBudget(60, (4, 16, 16))
        for count, frames, _, height, width in (batch.video.shape for batch in batches):
            assert count * budget.count(frames, height, width) <= 60


def test_an_elastic_run_over_stills_and_videos_sees_each_record_once(still):
    def made(batch_size, **place):
        options = {"buckets": [(1, 48, 80), *BUCKETS], "elastic": True, **place}
        return loader(mixed_rows(still, 7, 6), batch_size, spec=SPEC, **options)

    before, after = [made(1, rank=rank, world_size=2) for rank in (0, 1)], made(3)
    names = [name for one in before for batch in islice(one, 3) for name in batch.ids]
    after.load_state_dict(before[0].state_dict())
    names += [name for batch in after for name in batch.ids]
    assert sorted(map(int, names)) == [*range(6), *range(100, 107)]


KINDS = [listed(96, 160, 0.3), listed(96, 160), listed(48, 80, 2), listed(160, 96, 1)]
MANY = [(5, 48, 80), (5, 96, 160), (17, 48, 80), (5, 80, 48)]


@given(
    st.lists(st.lists(st.sampled_from(KINDS), min_size=1, max_size=20), min_size=1, max_size=3),
    st.integers(24, 70),
    st.integers(1, 3),
    st.sampled_from([3, TokenBudget(250, (4, 16, 16))]),
    st.fixed_dictionaries(dict.fromkeys(["draw_by_length", "shuffle"], st.booleans())),
)
def test_every_epoch_has_one_length_and_all_its_draws(parts, size, world, batch_size, options):
    mixed = avsync.mix(parts, [1] * len(parts), epoch_size=size)
    place = {"buckets": MANY, "world_size": world, **options}
    ranks = [loader(mixed, batch_size, spec=SPEC, rank=n, **place) for n in range(world)]
    drawn = np.zeros(len(mixed), int)
    for epoch in range(5):
        batches = [planned(one, epoch) for one in ranks]
        assert set(map(len, batches)) == {len(ranks[0])}
        keys = [key for own in batches for batch in own for key in batch]
        records = {key.draw: key.index for key in keys}
        assert sorted(records) == list(range(size)) and len(keys) < size + world
        np.add.at(drawn, list(records.values()), 1)
        for counts, draws in zip(np.split(drawn, mixed.edges[1:-1]), mixed.draws, strict=True):
            assert counts.sum() == draws * (epoch + 1)
            assert options["draw_by_length"] or np.ptp(counts) <= 1


@pytest.mark.parametrize("drop_last", [False, True])
def test_one_length_costs_few_batches_and_keeps_the_weights(drop_last):
    options = {"buckets": MANY, "draw_by_length": True, "drop_last": drop_last}
    drawing = loader(KINDS * 500, TokenBudget(250, (4, 16, 16)), spec=SPEC, **options)
    sampler, kinds = drawing._cursor.sampler, Counter()
    size_of = dict(zip(sampler.buckets.kinds, sampler.batching.batch_sizes, strict=True))
    for epoch in range(4):
        batches = planned(drawing, epoch)
        short = sum(len(keys) < size_of[keys[0].bucket] for keys in batches)
        assert len(batches) == len(drawing) and short <= (0 if drop_last else 12)
        kinds.update(key.index % 4 for keys in batches for key in keys)
    expected = np.array([0.3, 8, 2, 1]) / 11.3 * 8000
    assert [kinds[n] for n in range(4)] == pytest.approx(expected, abs=40)
