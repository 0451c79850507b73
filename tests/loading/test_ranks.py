"""Real ranks, over gloo on loopback, come to the same batches or say why not."""

import json
import time
from itertools import islice

import pytest
import torch.distributed as dist

import avsync
from avsync import ClipDataset, ClipLoader, Record
from avsync.clips.opened import OpenedRecord
from avsync.loading import measures, ranks
from tests.support.media import video
from tests.support.training import SPEC, loader, on_ranks, records, seen, torchrun

SIZES = [(16, 32), (32, 16)]
SHAPED = [Record(video("rotated" if n % 3 else "mp4_25"), id=n, end=0.12) for n in range(12)]


def make_faulty(monkeypatch, owner, name, fails):
    """Make a survey's work fail where `fails(id)`. Returns the ids that it looks at."""
    looked_at, work = [], getattr(owner, name)

    def faulty(opened):
        looked_at.append(opened.record.id)
        if fails(opened.record.id):
            raise avsync.UnreadableFileError("Input/output error")
        return work(opened)

    monkeypatch.setattr(owner, name, faulty)
    return looked_at


@pytest.mark.parametrize(
    ("work", "options"),
    [
        ((measures, "_measure"), {"sizes": SIZES}),
        ((OpenedRecord, "window_starts"), {"evaluate": True}),
    ],
    ids=["buckets", "evaluation"],
)
def test_ranks_share_the_survey_and_agree_despite_a_fault_on_one(monkeypatch, work, options):
    def run(rank, join):
        join()
        looked_at = make_faulty(monkeypatch, *work, lambda _: rank == 1)
        shared = loader(SHAPED, **options)
        return set(looked_at), shared.state_dict(), [c[:2] for b in seen(shared) for c in b]

    (files, state, drawn), (other_files, other_state, other_drawn) = on_ranks(2, run)
    assert not files & other_files and len(files | other_files) == 12
    assert state == other_state and not set(drawn) & set(other_drawn)
    assert {clip[0] for clip in drawn + other_drawn} == set(range(12))


def test_a_passing_fault_changes_no_bucket(monkeypatch):
    expected = loader(SHAPED, sizes=SIZES).state_dict()
    looked_at = make_faulty(monkeypatch, measures, "_measure", lambda n: looked_at.count(n) == 1)
    assert loader(SHAPED, sizes=SIZES).state_dict() == expected


def test_a_share_that_another_rank_never_finishes_is_surveyed_here(monkeypatch):
    monkeypatch.setattr(ranks, "_SECONDS_FOR_A_SHARE", 0)
    expected = loader(SHAPED, sizes=SIZES).state_dict()["run"]["buckets"]

    def run(rank, join):
        join()
        if rank == 1:
            monkeypatch.setattr(measures, "_measure", lambda _: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                loader(SHAPED, sizes=SIZES)
        dist.barrier()
        return None if rank else loader(SHAPED, sizes=SIZES).state_dict()["run"]["buckets"]

    assert on_ranks(2, run)[0] == expected


def test_a_long_survey_reports_its_progress(monkeypatch, capsys):
    monkeypatch.setattr(ranks, "_SECONDS_BETWEEN_REPORTS", 0)
    monkeypatch.setattr(ranks, "_LARGEST_SHARE", 8)
    loader(SHAPED, sizes=SIZES)
    assert "surveyed 8 of 12 files" in capsys.readouterr().err


def test_ranks_with_other_records_are_named():
    def run(rank, join):
        join()
        try:
            loader(8 + rank)
        except avsync.StateError as error:
            return str(error)
        return ""

    problem = "".join(on_ranks(2, run))
    assert "do not have the same data" in problem and "manifest was" in problem


def seeded(seed, **options):
    return ClipLoader(ClipDataset(records(12), SPEC, seed=seed), 2, **options)


@pytest.mark.parametrize("early", [False, True], ids=["made in the group", "made before it"])
def test_rank_0s_seed_holds_for_all(early):
    def run(rank, join):
        made = seeded(42 + rank) if early else None
        join()
        time.sleep(0.2 * (rank == 0))
        first = made if early else seeded(42 + rank, num_workers=1)
        batches, state = seen(islice(first, 1)), first.state_dict()
        resumed = seeded(42 + rank)
        resumed.load_state_dict(state)
        return batches + seen(resumed), state

    found = on_ranks(3, run)
    assert [batches for batches, _ in found] == [
        seen(seeded(42, rank=rank, world_size=3)) for rank in range(3)
    ]
    assert all(state == found[0][1] for _, state in found)


def test_a_ranks_own_state_of_an_older_release_resumes_under_rank_0s_seed():
    states = [seeded(42 + n, rank=n, world_size=2).state_dict() | {"version": 2} for n in (0, 1)]

    def run(rank, join):
        join()
        resumed = seeded(42 + rank)
        resumed.load_state_dict(states[rank])
        return resumed.state_dict()["run"]["seed"]

    assert on_ranks(2, run) == [42, 42]


def test_loaders_that_process_0_has_no_part_in_take_their_own_rank_0s_seed(monkeypatch):
    monkeypatch.setattr(ranks, "_SECONDS_FOR_PROCESS_0", 0.1)

    def run(rank, join):
        join()
        return rank and seen(seeded(42 + rank, rank=rank - 1, world_size=2))

    assert on_ranks(3, run)[1:] == [seen(seeded(43, rank=n, world_size=2)) for n in (0, 1)]


def test_a_rank_0_that_comes_too_late_says_so(monkeypatch):
    monkeypatch.setattr(ranks, "_SECONDS_FOR_A_SEED", 0)

    def run(rank, join):
        join()
        if rank:
            seeded(43).state_dict()
        dist.barrier()
        if not rank:
            with pytest.raises(avsync.StateError, match="went on with seed 43.*same seed"):
                seeded(42)

    on_ranks(2, run)


RESTARTING = """
import os, sys, torch.distributed as dist
from torch.testing._internal.distributed import fake_pg
from tests.support.training import loader, seen

attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
# The agent's own store, under a group without sockets: gloo cannot always reconnect through it.
store, rank, world_size = next(dist.rendezvous("env://"))
dist.init_process_group("fake", store=store, rank=rank, world_size=world_size)
records = [clip[0] for batch in seen(loader(4 + 2 * attempt)) for clip in batch]
print(f"attempt {attempt} {records}\\n", end="", flush=True)
store.set(f"done {attempt} {rank}", "")
store.wait([f"done {attempt} {1 - rank}"])
sys.exit(attempt == 0)
"""


@pytest.mark.slow
def test_a_torchrun_restart_does_not_compare_ranks_with_the_dead_attempt(tmp_path):
    (tmp_path / "train.py").write_text(RESTARTING)
    lines = torchrun(tmp_path, "--max-restarts=1", "train.py")
    second = [json.loads(line.split(maxsplit=2)[2]) for line in lines if "attempt 1" in line]
    assert sorted(second[0] + second[1]) == list(range(6))


def test_nodes_that_count_restarts_differently_still_meet(monkeypatch):
    def run(rank, join):
        join()
        monkeypatch.setenv("GROUP_RANK", str(rank))
        attempts = []
        for restarts in (0, rank, 1 + rank):  # the second time, only node 1 has counted one
            monkeypatch.setenv("TORCHELASTIC_RESTART_COUNT", str(restarts))
            attempts.append(ranks._join_attempt())
            dist.barrier()
        return attempts

    assert on_ranks(2, run) == [[0, 1, 2]] * 2


def test_ranks_that_surveyed_alone_are_compared_once_they_can_talk(monkeypatch):
    def run(rank, join):
        make_faulty(monkeypatch, measures, "_measure", lambda _: rank == 1)
        early = loader(SHAPED, sizes=SIZES, rank=rank, world_size=2)
        join()
        try:
            next(iter(early))
        except avsync.StateError as error:
            return str(error)
        return ""

    assert "buckets was" in "".join(on_ranks(2, run))


def test_a_loader_that_is_older_than_the_process_group_takes_its_rank():
    def run(rank, join):
        early, whole = loader(8), loader(8, world_size=1)
        join()
        return seen(early), len(whole)

    assert on_ranks(2, run) == [(seen(loader(8, rank=n, world_size=2)), 4) for n in (0, 1)]


def test_a_state_of_one_rank_does_not_make_every_later_rank_load_everything():
    def run(rank, join):
        early = loader(8)
        early.load_state_dict(loader(8).state_dict())
        join()
        with pytest.raises(avsync.StateError, match="now 2. Pass elastic=True"):
            next(iter(early))

    on_ranks(2, run)


def test_ranks_that_share_a_sequence_get_the_same_batches():
    def run(rank, join):
        join()
        return seen(loader(SHAPED, sizes=SIZES, rank=rank // 2, world_size=2))

    first, beside_first, second, beside_second = on_ranks(4, run)
    assert first == beside_first != second == beside_second
    assert sorted(clip[0] for batch in first + second for clip in batch) == list(range(12))
