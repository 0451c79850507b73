"""Resuming under another world size or batch size, and drawing by length."""

import json
from collections import Counter
from itertools import chain, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import avsync
from avsync import ClipDataset, ClipLoader, ClipSpec
from avsync.loading.schedule import split_into_steps
from tests.support.media import CORPUS, STORED, video
from tests.support.training import SPEC, clips, loader, records, seen

SIZES = [(16, 32), (32, 16)]


def listed(count):
    """Rows that say their shape, so that no file is opened for buckets."""
    rows = [{"video": f"{n}.mp4", "width": 16 + 32 * (n % 3), "height": 32} for n in range(count)]
    return avsync.read_manifest(rows)


def planned(dataset, world, batch_size, state, steps=None, **options):
    """Each rank's keys for the next steps of the epoch, with nothing loaded, and the state then."""
    ranks, states = [], []
    for rank in range(world):
        one = ClipLoader(dataset, batch_size, rank=rank, world_size=world, elastic=True, **options)
        if state:
            one.load_state_dict(state)
        tasks = one._cursor.sampler.tasks(one._cursor.position)
        ranks.append([keys for task in tasks for keys in task][:steps])
        for _ in ranks[-1]:
            one._cursor.count_batch()
        states.append(one.state_dict())
    assert all(state == states[0] for state in states)
    return list(zip(*ranks, strict=True)), states[0]


@given(
    st.integers(1, 60),
    st.lists(
        st.tuples(st.integers(1, 3), st.integers(1, 4), st.integers(0, 4)), min_size=2, max_size=4
    ),
    st.sampled_from([{}, {"sizes": SIZES}, {"clips_per_visit": 2}]),
    st.booleans(),
)
def test_an_epoch_covers_each_draw_once_under_any_history(count, lives, options, mixed):
    manifest = (
        avsync.mix([listed(3), listed(9)], [1, 1], epoch_size=count) if mixed else listed(count)
    )
    dataset, state, drawn, padding = ClipDataset(manifest, SPEC), None, Counter(), 0
    visit = options.get("clips_per_visit", 1)
    for number, (world, batch_size, steps) in enumerate(lives, 1):
        steps = None if number == len(lives) else steps
        taken, state = planned(dataset, world, batch_size, state, steps, **options)
        batches = [batch for step in taken for batch in step]
        assert all(0 < len(batch) <= batch_size for batch in batches)
        assert all(len({key.bucket for key in batch}) == 1 for batch in batches)
        drawn.update(key.draw for batch in batches for key in batch)
        # A draw is only given twice where there are fewer of them than ranks.
        padding += visit * (world - 1) * any(max(map(len, step)) == 1 for step in taken)
    assert {draw for draw in drawn if draw % visit == 0} == set(range(0, count * visit, visit))
    assert drawn.total() - len(drawn) <= padding


@given(st.integers(1, 90), st.integers(0, 6), st.sampled_from([1, 3]))
def test_one_global_batch_gives_the_same_steps_on_any_ranks(count, stop, visit):
    def draws(steps):
        return [{key.draw for batch in step for key in batch} for step in steps]

    dataset, options = ClipDataset(listed(count), SPEC), {"clips_per_visit": visit}
    whole, _ = planned(dataset, 1, 6, None, **options)
    first, state = planned(dataset, 3, 2, None, stop, **options)
    rest, _ = planned(dataset, 2, 3, state, **options)
    assert draws(first + rest) == draws(whole)


@given(st.integers(0, 200), st.integers(1, 12), st.booleans(), st.booleans())
def test_steps_are_full_but_for_the_last_two(count, size, drop_last, by_blocks):
    steps = split_into_steps(count, size, drop_last=drop_last, by_blocks=by_blocks)
    batches = [steps[n].tolist() for n in range(len(steps))]
    kept = count // size * size if drop_last else count
    assert sorted(draw for batch in batches for draw in batch) == list(range(kept))
    assert all(len(batch) == size for batch in batches[: None if drop_last else -2])
    assert all(min(count, size // 2) <= len(batch) <= size for batch in batches)


def test_the_clips_of_a_step_are_the_same_with_their_replacements():
    def steps(world, state, count):
        items = records(16, missing=range(0, 16, 3))
        options = {"elastic": True, "endless": True, "world_size": world}
        ranks = [loader(items, 4 // world, rank=rank, **options) for rank in range(world)]
        for one in ranks if state else ():
            one.load_state_dict(state)
        got = zip(*(seen(islice(one, count)) for one in ranks), strict=True)
        return [list(chain(*step)) for step in got], ranks[0].state_dict()

    first, state = steps(2, None, 2)
    assert first + steps(4, state, 4)[0] == steps(1, None, 6)[0]


def test_an_ordinary_state_resumes_elastically_and_the_refusal_says_so():
    before = loader(9)
    first = [name for batch in islice(before, 2) for name in batch.ids]
    with pytest.raises(avsync.StateError, match="batch_sizes was.*pass elastic=True"):
        loader(9, 3).load_state_dict(before.state_dict())
    after = loader(9, 3, elastic=True)
    after.load_state_dict(before.state_dict())
    assert len(after) == 4
    assert sorted(first + [name for batch in after for name in batch.ids]) == list("012345678")
    assert (after.epoch, len(after)) == (1, 3)
    with pytest.raises(avsync.StateError, match="manifest was.*strict=False"):
        loader(8, 3, elastic=True).load_state_dict(before.state_dict())


def test_a_stored_elastic_state_resumes():
    stored = json.loads((STORED / "loader_state_v2.json").read_text())
    manifest = avsync.read_manifest(stored["rows"], root=CORPUS)
    resumed = loader(manifest, 3, rank=1, world_size=2, elastic=True, endless=True)
    resumed.load_state_dict(stored["state"])
    assert stored["state"]["earlier"] and json.dumps(seen(islice(resumed, 6))) == stored["clips"]


@pytest.mark.parametrize("columns", [False, True], ids=["probed", "from columns"])
def test_records_are_drawn_in_proportion_to_their_length(columns):
    rows = [{"id": n, "video": video("mp4_25")} for n in range(4)]
    for row, seconds in zip(rows, [1, 1, 6, 8], strict=True):
        row |= {"duration": seconds} if columns else {"start": 8 - seconds}
    by_length = loader(rows, 4, draw_by_length=True)
    epochs = [Counter(clip[0] for batch in by_length for clip in clips(batch)) for _ in range(12)]
    assert all(epoch.total() == 4 and epoch[3] == 2 and epoch[2] in (1, 2) for epoch in epochs)
    assert set(sum(epochs, Counter())) == {0, 1, 2, 3}
    with pytest.raises(avsync.StateError, match="lengths was"):
        loader(rows, 4).load_state_dict(by_length.state_dict())


def test_a_mixture_keeps_its_weights_when_drawn_by_length():
    def manifest(seconds):
        return [{"video": "a.mp4", "duration": length} for length in seconds]

    mixed = avsync.mix([manifest([1, 3]), manifest([100, 400])], [1, 1], epoch_size=4000)
    steps, _ = planned(ClipDataset(mixed, ClipSpec()), 1, 4000, None, draw_by_length=True)
    counts = np.bincount([key.index for key in steps[0][0]])
    assert counts[:2].sum() == 2000 and counts == pytest.approx([500, 1500, 400, 1600], rel=0.15)
