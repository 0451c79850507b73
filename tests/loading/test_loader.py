import hashlib
import json
import pickle
import shutil
from collections import Counter
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import avsync
from avsync import ClipDataset, ClipLoader, ClipSpec, Record, TokenBudget
from avsync.loading.schedule import split_into_batches
from avsync.loading.workers import pool as workers
from avsync.media.video.stream import VideoStream
from avsync.tensors import batch as batching
from tests.support.media import CASES, CORPUS, STORED, heard_at, numbers, video

SPEC = ClipSpec(num_frames=4, fps=25, size=(48, 48), crop="random")
NAMES = ["mp4_25", "mono_8000", "bt709", "mono_44100"]


def records(count, broken=()):
    return [
        Record(
            CORPUS / broken[n // 5 % len(broken)] if broken and n % 5 == 2 else video(NAMES[n % 4]),
            id=n,
        )
        for n in range(count)
    ]


def loader(items=None, batch_size=3, spec=SPEC, seed=0, **options):
    items = records(14, ["not_media.mp4"]) if items is None else items
    return ClipLoader(ClipDataset(items, spec, seed=seed, inpaint="mixed"), batch_size, **options)


def digests(batches):
    def digest(batch):
        content = b"".join(
            t.numpy().tobytes() for t in (batch.video, batch.audio, batch.inpaint_mask)
        )
        return tuple(batch.ids), hashlib.md5(content).hexdigest()

    return list(map(digest, batches))


def ids(batches):
    return [int(name) for batch in batches for name in batch.ids]


@pytest.fixture(scope="module")
def two_epochs():
    plain = loader()
    return digests(plain), digests(plain)


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 1},
        {"num_workers": 2},
        {"num_workers": 2, "persistent_workers": True},
        {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": "spawn"},
        {"num_workers": 2, "workers": "threads"},
    ],
    ids=str,
)
def test_batches_do_not_depend_on_workers(two_epochs, options):
    parallel = loader(**options)
    assert (digests(parallel), digests(parallel)) == two_epochs
    assert parallel.failures["not_media"] >= 6


def test_another_epoch_or_seed_gives_other_windows():
    def starts(batches):
        return [plan.start for batch in batches for plan in batch.plans]

    ordered = loader(records(6), shuffle=False)
    first, second = list(ordered), list(ordered)
    assert ids(first) == ids(second) == list(range(6))
    assert starts(second) != starts(first) != starts(loader(records(6), shuffle=False, seed=1))
    ordered.set_epoch(0)
    assert starts(ordered) == starts(first)


@pytest.mark.parametrize("options", [{}, {"clips_per_visit": 3}], ids=["single", "several"])
def test_resume_is_exact_anywhere(options):
    def fresh(**more):
        return loader(records(8, ["not_media.mp4"]), **options, **more)

    original, states, seen = fresh(num_workers=2), [], []
    for _ in range(2):
        for batch in original:
            seen += digests([batch])
            states.append(json.dumps(original.state_dict()))
    per_epoch = len(original)
    for done in sorted({1, 2, per_epoch - 1, per_epoch, per_epoch + 1}):
        resumed = fresh(num_workers=done % 2, endless=True)
        resumed.load_state_dict(json.loads(states[done - 1]))
        assert digests(islice(resumed, 2 * per_epoch - done)) == seen[done:]


def test_resume_at_an_epochs_end(two_epochs):
    original = loader()
    for _ in original:
        inside = original.state_dict()
    for state in (inside, original.state_dict()):
        resumed = loader()
        resumed.load_state_dict(state)
        assert resumed.epoch == 1 and digests(resumed) == two_epochs[1]
    resumed.load_state_dict(inside)
    resumed.set_epoch(0)  # a loop that saved its own epoch number
    assert digests(resumed) == [] and digests(resumed) == two_epochs[1]


def test_a_stored_state_resumes_at_the_same_records():
    manifest = avsync.read_manifest([f"{name}.mp4" for name in NAMES] * 3, root=CORPUS)
    resumed = ClipLoader(ClipDataset(manifest, SPEC), 2)
    stored = json.loads((STORED / "loader_state_v1.json").read_text())
    resumed.load_state_dict(stored["state"])
    assert [[b.ids, [p.frame_indices[0] for p in b.plans]] for b in resumed] == stored["rest"]


@pytest.mark.parametrize(
    ("other", "named"),
    [
        ({"items": records(13)}, "manifest was 14 records"),
        (
            {"spec": ClipSpec(num_frames=5, fps=25, size=(48, 48), crop="random")},
            "spec.num_frames was 4 and is 5",
        ),
        ({"seed": 3}, "seed was 0 and is 3"),
        ({"batch_size": 2}, "batch_sizes"),
        ({"rank": 0, "world_size": 2}, "world_size was 1 and is 2"),
    ],
)
def test_a_state_from_another_run_is_refused_by_name(other, named):
    with pytest.raises(avsync.StateError, match=named):
        loader(**other).load_state_dict(loader().state_dict())


def test_the_global_generator_is_left_alone():
    before = torch.get_rng_state()
    assert len(list(loader(records(3), num_workers=1))) == 1
    assert torch.equal(torch.get_rng_state(), before)


def test_a_fifth_broken_gives_full_batches_and_counted_failures():
    codes = {
        "nowhere.mp4": "missing_file",
        "zero_bytes.mp4": "empty_file",
        "truncated_mp4.mp4": "truncated",
        "no_audio.mp4": "no_audio",
    }
    items = records(40, list(codes))
    broken = loader(items, 4, num_workers=2)
    batches = list(broken)
    failures = [failure for batch in batches for failure in batch.failures]
    assert [len(batch) for batch in batches] == [4] * 10
    assert {failure.index for failure in failures} == set(range(2, 40, 5))
    assert all(f.code == codes[Path(items[f.index].video).name] for f in failures)
    assert broken.failures == Counter(failure.code for failure in failures)


@pytest.mark.parametrize("count", [3, 5000])
def test_a_wrong_root_stops_the_run_at_once(count):
    missing = loader([f"/no/such/root/{n}.mp4" for n in range(count)], num_workers=1)
    with pytest.raises(avsync.FailureBudgetError, match="missing_file.*/no/such/root/.*its root"):
        next(iter(missing))


def test_the_failure_rate_can_be_tightened():
    with pytest.raises(avsync.FailureBudgetError, match="max_failure_rate=0.05"):
        list(loader(records(40, ["zero_bytes.mp4"]), max_failure_rate=0.05))


@given(
    st.lists(st.integers(0, 2), min_size=1, max_size=80),
    st.lists(st.integers(1, 5), min_size=3, max_size=3),
    st.integers(1, 5),
    st.booleans(),
    st.booleans(),
)
def test_ranks_get_equal_counts_and_each_draw_once(buckets, sizes, world, drop_last, by_blocks):
    buckets = np.array(buckets)
    options = {"drop_last": drop_last, "by_blocks": by_blocks}
    epoch = split_into_batches(buckets, sizes, world, **options)
    ranks = [epoch.of_rank(rank, world) for rank in range(world)]
    batches = [rank[n] for rank in ranks for n in range(len(rank))]
    drawn = Counter(draw for batch in batches for draw in batch.tolist())
    assert len({len(rank) for rank in ranks}) == 1
    for batch in batches:
        (bucket,) = set(buckets[batch])
        assert len(batch) == sizes[bucket] or (not drop_last and len(batch) < sizes[bucket])
    assert drop_last or set(drawn) == set(range(len(buckets)))
    if max(drawn.values(), default=1) > 1:
        assert {len(batch) for batch in batches} == {1} and drawn.total() - len(drawn) < world


def test_ranks_share_an_epoch():
    shares = [ids(loader(records(11), 2, rank=rank, world_size=2)) for rank in (0, 1)]
    assert sorted(shares[0] + shares[1]) == list(range(11))


@pytest.mark.parametrize("listed", [False, True], ids=["probed", "from columns"])
def test_buckets_of_shape_and_length(listed):
    rows = [
        {"id": f"{name} {end}", "video": video(name), "end": end} | (facts if listed else {})
        for name, facts in [
            ("mp4_25", {"width": 160, "height": 96}),
            ("rotated", {"width": 96, "height": 160}),
        ]
        for end in (0.2, 0.36, 8)
    ]
    rows += [{"id": "square 8", "video": video("mp4_25"), "crop_box": [0.2, 0, 0.8, 1]}]
    rows += [{"id": "broken", "video": "nowhere.mp4"}]
    spec = ClipSpec(fps=25, frame_rule="4n+1")
    sizes = {"mp4_25": (48, 80), "rotated": (80, 48), "square": (64, 64)}
    batches = list(loader(rows * 2, 2, spec, sizes=list(sizes.values()), frame_counts=[5, 9, 17]))
    assert sum(map(len, batches)) == 16
    for batch in batches:
        for name, frames in zip(batch.ids, batch.video, strict=True):
            kind, end = name.split()
            if not batch.failures:
                assert frames.shape == ({"0.2": 5, "0.36": 9, "8": 17}[end], 3, *sizes[kind])
                assert None not in numbers(frames)


def test_a_token_budget_sets_each_buckets_batch_size():
    budget = TokenBudget(100, patch=(4, 16, 16))
    assert (budget.count(81, 480, 832), budget.count(1, 32, 32)) == (21 * 30 * 52, 4)
    assert TokenBudget(1, (2, 14, 14), causal=False).count(8, 224, 224) == 4 * 16 * 16
    rows = [{"video": video("mp4_25"), "end": end} for end in (0.2, 8)] * 10
    batches = loader(rows, budget, ClipSpec(fps=25, size=(48, 48)), frame_counts=[5, 17])
    assert Counter(tuple(batch.video.shape[:2]) for batch in batches) == {(5, 5): 2, (2, 17): 5}
    with pytest.raises(avsync.SpecError, match="over the budget"):
        loader(rows, TokenBudget(10, (4, 16, 16)))


def test_mixing_follows_the_weights_and_repeats_nothing_early():
    items = records(15)
    mixed = loader(avsync.mix([items[:3], items[3:]], [1, 1], epoch_size=12), 4)
    first, second = ids(mixed), ids(mixed)
    assert Counter(n for n in first if n < 3) == {0: 2, 1: 2, 2: 2}
    assert sorted(n for n in first + second if n >= 3) == list(range(3, 15))


def test_evaluation_sweeps_every_window_once():
    items = [Record(video("mp4_25"), id=0, end=1.04), Record(video("bt709"), id=1, start=7.2)]
    spec = ClipSpec(num_frames=10, fps=25)
    ranks = [list(loader(items, 2, spec, evaluate=True, rank=r, world_size=2)) for r in (0, 1)]
    firsts = sorted(n for batches in ranks for b in batches for n in numbers(b.video[:, 0]))
    assert firsts == [0, 10, 16, 180, 190] and len(ranks[0]) == len(ranks[1])


def test_an_evaluation_starts_over_unless_a_state_was_just_loaded():
    def evaluation():
        return loader([Record(video("mp4_25"), id=0, end=0.64)], 1, evaluate=True)

    whole, interrupted, resumed = digests(evaluation()), evaluation(), evaluation()
    assert digests(islice(interrupted, 2)) == digests(islice(interrupted, 2)) == whole[:2]
    resumed.load_state_dict(interrupted.state_dict())
    assert digests(islice(resumed, 1)) == whole[2:3] and digests(resumed) == whole


def test_a_loader_that_has_run_can_be_pickled(two_epochs):
    original = loader(num_workers=1, persistent_workers=True)
    first = digests(islice(original, 1))
    assert first + digests(pickle.loads(pickle.dumps(original))) == two_epochs[0]


def test_evaluation_replaces_nothing():
    items, spec = [Record(video("mp4_25"), id=0, end=0.4), "nowhere.mp4"], ClipSpec(num_frames=5)
    with pytest.raises(avsync.MissingFileError):
        list(loader(items, 2, spec, evaluate=True))
    lenient = loader(items, 2, spec, evaluate=True, max_failure_rate=1)
    assert ids(lenient) == [0, 0] and lenient.failures == {"missing_file": 1}


def test_several_clips_share_a_visit_and_are_spread_out(monkeypatch):
    reads, read = [], VideoStream.read
    monkeypatch.setattr(VideoStream, "read", lambda *a: reads.append(a) or read(*a))
    batches = list(loader(records(8), 2, ClipSpec(num_frames=4), clips_per_visit=4))
    assert len(reads) == 8 and Counter(ids(batches)) == dict.fromkeys(range(8), 4)
    assert all(len(set(batch.ids)) == 2 for batch in batches)
    assert len({frozenset(batch.ids) for batch in batches}) > 4
    for batch in batches:
        for name, frames, audio in zip(batch.ids, batch.video, batch.audio, strict=True):
            first = round(25 * heard_at(audio, seed=CASES[NAMES[int(name) % 4]]["seed"]))
            assert numbers(frames) == list(range(first, first + 4))


def test_frames_are_decoded_straight_into_the_batch(monkeypatch):
    copied, pad = [], batching._padded
    monkeypatch.setattr(batching, "_padded", lambda part, *a: copied.append(part) or pad(part, *a))
    timed = loader(records(3))
    assert len(list(timed)) == 1 and "audio" in copied and "video" not in copied
    assert list(timed.timings) == ["read", "decode", "convert", "wait"]
    assert min(timed.timings.values()) > 0


def test_too_little_shared_memory_falls_back_to_threads(monkeypatch, two_epochs):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.warns(UserWarning, match="/dev/shm.*shm-size"):
        cramped = loader(num_workers=2)
    monkeypatch.setattr(workers, "WorkerProcess", None)
    batches = list(cramped)
    assert digests(batches) == two_epochs[0]


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"rank": 2, "world_size": 2},
        {"world_size": 2},
        {"evaluate": True, "draw_by_length": True},
        {"num_workers": 1, "multiprocessing_context": "threads"},
        {"evaluate": True, "shuffle": True},
        {"batch_size": 99, "drop_last": True},
        {"spec": ClipSpec(frame_rule="4n+1"), "frame_counts": [8]},
    ],
    ids=str,
)
def test_bad_arguments(options):
    with pytest.raises(avsync.SpecError):
        loader(**options)
