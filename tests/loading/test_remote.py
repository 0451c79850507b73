"""Workers fetch the bytes of coming clips early, and the batches stay those from a disk."""

import multiprocessing
import threading
import time
from itertools import count, islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

import avsync
from avsync import ClipDataset, ClipLoader, InterleavedDataset
from avsync.loading.fetcher import Fetcher
from avsync.loading.workers.lookahead import briefings
from tests.support.media import video
from tests.support.servers import http_server
from tests.support.shards import SPEC, digests

pytest.importorskip("aiohttp")

RECORDS = 20
WORKERS = {
    "none": {},
    "threads": {"num_workers": 2, "workers": "threads"},
    "processes": {"num_workers": 2, "multiprocessing_context": "fork"},
}


@pytest.fixture
def server(tmp_path):
    """Serves 0.mp4, 1.mp4 and so on, but not 3.mp4. `asked` has the names that were requested."""
    for number in set(range(RECORDS)) - {3}:
        (tmp_path / f"{number}.mp4").symlink_to(video(("mp4_25", "bt709")[number % 2]))
    with http_server(tmp_path) as serving:
        serving.asked = set()
        serving.allows = lambda request: serving.asked.add(request.path) or True
        yield serving


def loader(root, **options):
    manifest = avsync.read_manifest([f"{n}.mp4" for n in range(RECORDS)], root=root)
    return ClipLoader(ClipDataset(manifest, SPEC), 2, **options)


def are_asked_for(server, numbers):
    names, give_up = {f"/{number}.mp4" for number in numbers}, time.monotonic() + 60
    while not names <= server.asked and time.monotonic() < give_up:
        time.sleep(0.01)
    return names <= server.asked


@given(st.lists(st.integers(1, 5), max_size=30), st.integers(1, 4), st.integers(1, 12))
def test_each_worker_hears_of_its_own_tasks_once_and_in_time(sizes, workers, ahead):
    tasks = [[[number] * size] for number, size in enumerate(sizes)]
    briefed = list(briefings(iter(tasks), workers, ahead))
    assert [briefing.task for briefing in briefed] == tasks
    for worker in range(workers):
        own, heard = tasks[worker::workers], []
        for done, briefing in enumerate(briefed[worker::workers], 1):
            heard += briefing.announced
            beyond = [len(task[0]) for task in heard[done:]]
            assert heard == own[: len(heard)] and briefing.is_first == (done == 1)
            assert sum(beyond[:-1]) < ahead and (sum(beyond) >= ahead or heard == own)


@pytest.mark.parametrize("options", WORKERS.values(), ids=WORKERS)
def test_later_clips_are_requested_while_the_first_batch_is_in_use(server, options):
    loaded = []
    remote = loader(server.url, prefetch_factor=1, **options)
    remote.dataset.source.transform = lambda clip, rng: loaded.append(clip.id) or clip
    batches = iter(remote)
    first = next(batches)
    assert are_asked_for(server, range(RECORDS)) and len(loaded) <= 6
    assert digests([first, *batches]) == digests(local := loader(server.folder))
    assert remote.failures == local.failures != {}


@pytest.mark.parametrize("options", [{"clips_per_visit": 2}, {"elastic": True}], ids=str)
def test_persistent_workers_resume_elsewhere_with_the_same_batches(server, options):
    local = loader(server.folder, **options)
    remote = loader(server.url, num_workers=1, persistent_workers=True, **options)
    assert digests(islice(remote, 1)) == digests(islice(local, 1))
    list(islice(local, 5))
    remote.load_state_dict(local.state_dict())
    assert digests(remote) == digests(local)


@pytest.mark.slow
def test_dropped_connections_throttling_and_killed_workers_change_no_batch(server):
    before, batches = set(multiprocessing.active_children()), []
    remote = loader(server.url, endless=True, **WORKERS["processes"])
    for number, batch in enumerate(islice(remote, 30)):
        batches.append(batch)
        server.faults += [["cut", 503], [429], [], []][number % 4]
        if number % 7 == 1:
            (set(multiprocessing.active_children()) - before).pop().kill()
    local = loader(server.folder, endless=True)
    assert digests(batches) == digests(islice(local, 30)) and remote.failures == local.failures


def test_interleaved_rows_are_read_ahead(server):
    def rows_from(root):
        rows = [
            {"input_video": f"{n}.mp4", "output_video": f"{n + 1}.mp4", "caption": "a"}
            for n in range(0, RECORDS, 2)
        ]
        dataset = InterleavedDataset(avsync.read_manifest(rows, root=root), SPEC)
        return iter(ClipLoader(dataset, shuffle=False))

    def pixels(batches):
        return [e.clip.video.sum() for (sample,) in batches for e in sample.elements if e.clip]

    batches = rows_from(server.url)
    first = next(batches)
    assert are_asked_for(server, range(4, RECORDS))
    assert pixels([first, *batches]) == pixels(rows_from(server.folder))


@pytest.mark.parametrize("options", [{"sizes": [(16, 32), (32, 16)]}, {"evaluate": True}], ids=str)
def test_a_survey_overlaps_its_requests(server, options):
    numbers, together, met = count(), threading.Barrier(RECORDS, timeout=20), []
    server.socket.listen(RECORDS)
    server.allows = lambda _: next(numbers) >= RECORDS or met.append(together.wait()) or True
    loader(server.url, **options)
    assert len(met) == RECORDS


def test_local_files_are_not_read_ahead(server, monkeypatch):
    monkeypatch.setattr(Fetcher, "announce", None)
    assert len(list(loader(server.folder))) == RECORDS // 2


@pytest.mark.parametrize("options", WORKERS.values(), ids=WORKERS)
def test_an_endless_loader_reads_ahead_into_the_next_epoch(server, options):
    def made(root):
        rows = [f"{n}.mp4" for n in (0, 1, 2, 4, 5, 6)]
        sources = [avsync.read_manifest(rows, root=root)]
        dataset = ClipDataset(avsync.mix(sources, [1], epoch_size=2), SPEC)
        return ClipLoader(dataset, 2, endless=True, **options)

    batches = iter(made(server.url))
    first = next(batches)  # which is all of its epoch
    assert are_asked_for(server, (0, 1, 2, 4, 5, 6))
    assert digests([first, *islice(batches, 4)]) == digests(islice(made(server.folder), 5))
