"""Real ranks, over gloo on loopback, come to the same batches or say why not."""

import warnings

import pytest
import torch.distributed as dist

import avsync
from avsync import ClipDataset, ClipLoader, Record
from avsync.clips.opened import OpenedRecord
from avsync.loading import buckets, ranks
from tests.support.media import video
from tests.support.training import SPEC, loader, on_ranks, records, seen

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
    [((buckets, "_measure"), {"sizes": SIZES}), ((OpenedRecord, "sweep"), {"evaluate": True})],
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
    looked_at = make_faulty(monkeypatch, buckets, "_measure", lambda n: looked_at.count(n) == 1)
    assert loader(SHAPED, sizes=SIZES).state_dict() == expected


def test_a_share_that_another_rank_never_finishes_is_surveyed_here(monkeypatch):
    monkeypatch.setattr(ranks, "_SECONDS_FOR_A_SHARE", 0)
    expected = loader(SHAPED, sizes=SIZES).state_dict()["run"]["buckets"]

    def run(rank, join):
        join()
        if rank == 1:
            monkeypatch.setattr(buckets, "_measure", lambda _: 1 / 0)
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


def test_ranks_with_other_records_or_seeds_are_named():
    def run(rank, join):
        join()
        warnings.simplefilter("error", UserWarning)
        problems = []
        for count, seed in [(8 + rank, 0), (8, rank)]:
            try:
                ClipLoader(ClipDataset(records(count), SPEC, seed=seed), 2)
            except (avsync.StateError, UserWarning) as problem:
                problems.append(problem)
            dist.barrier()
        return problems

    problems = [problem for found in on_ranks(2, run) for problem in found]
    error, warning = sorted(problems, key=lambda problem: isinstance(problem, UserWarning))
    assert "do not have the same data" in str(error) and "manifest was" in str(error)
    assert "different seeds" in str(warning)


def test_ranks_that_surveyed_alone_are_compared_once_they_can_talk(monkeypatch):
    def run(rank, join):
        make_faulty(monkeypatch, buckets, "_measure", lambda _: rank == 1)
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


def test_ranks_that_share_a_sequence_get_the_same_batches():
    def run(rank, join):
        join()
        return seen(loader(SHAPED, sizes=SIZES, rank=rank // 2, world_size=2))

    first, beside_first, second, beside_second = on_ranks(4, run)
    assert first == beside_first != second == beside_second
    assert sorted(clip[0] for batch in first + second for clip in batch) == list(range(12))
