"""How many requests and bytes a load takes, and files that change under it."""

import gzip
import os
import shutil
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import avsync
from avsync.storage import remote
from avsync.storage.inputs import requesting_together
from avsync.storage.sources import open_input
from tests.support.media import load, numbers, video
from tests.support.servers import http_server
from tests.support.shards import write_tar

NOISE = np.random.default_rng(0).bytes(1_500_000)
RANGES = st.lists(st.tuples(st.integers(0, 1_600_000), st.integers(0, 300_000)), max_size=12)


@pytest.fixture
def server(tmp_path):
    pytest.importorskip("aiohttp")
    (tmp_path / "noise").write_bytes(NOISE)
    with http_server(tmp_path) as server:
        yield server


@given(RANGES, RANGES)
def test_whatever_was_expected_any_reads_give_the_files_bytes(expected, reads):
    filesystem, path = remote.locate("memory://expected")
    filesystem.pipe(path, NOISE)
    with open_input("memory://expected") as data:
        with requesting_together():
            for start, count in expected:
                data.expect(start, start + count)
        assert [data.read_at(*read) for read in reads] == [NOISE[at:][:n] for at, n in reads]


def test_expected_ranges_are_merged_and_the_size_costs_no_request(server):
    with open_input(f"{server.url}/noise") as data:
        assert (data.size, server.requests) == (len(NOISE), 1)
        with requesting_together():
            for start in (500_000, 300_000, 400_000, 1_400_000):
                data.expect(start, start + 50_000)
        assert data.read_at(300_000, 250_000) == NOISE[300_000:550_000]
        assert data.read_at(1_400_000, 50_000) == NOISE[1_400_000:1_450_000]
    assert server.requests == 3


@pytest.mark.parametrize("versions", [True, False], ids=["with an ETag", "with no version"])
@pytest.mark.parametrize("new", [NOISE[::-1], NOISE + b"more"], ids=["same size", "longer"])
def test_a_url_that_changes_during_a_load_is_an_error(server, tmp_path, versions, new):
    server.versions = versions
    with open_input(f"{server.url}/noise") as data:
        assert data.read_at(900_000, 10) == NOISE[900_000:900_010]
        (tmp_path / "noise").write_bytes(new)
        with pytest.raises(avsync.UnreadableFileError, match="noise: the file changed"):
            data.read_at(500_000, 10)


def test_another_back_ends_file_that_changes_is_an_error():
    filesystem, path = remote.locate("memory://changing")
    filesystem.pipe(path, NOISE)
    with open_input("memory://changing") as data:
        filesystem.pipe(path, NOISE[::-1])
        with pytest.raises(avsync.UnreadableFileError, match="the file changed"):
            data.read_at(500_000, 10)


def test_a_local_file_that_is_overwritten_during_a_load_is_an_error(tmp_path):
    (file := tmp_path / "noise").write_bytes(NOISE)
    os.utime(file, (0, 0))
    with open_input(file) as data:
        file.write_bytes(NOISE[::-1])
        with pytest.raises(avsync.UnreadableFileError, match="noise: the file changed"):
            data.read_at(500_000, 10)


def test_a_server_without_ranges_sends_a_shard_once_for_each_version(server, tmp_path):
    def write(*names):
        members = [(f"{n}.mp4", Path(video(name)).read_bytes()) for n, name in enumerate(names)]
        write_tar(tmp_path / "shard.tar", members)
        return (tmp_path / "shard.tar").stat().st_size

    server.ranges, size = False, write(*["mp4_25"] * 4)
    for record in avsync.read_manifest(f"{server.url}/shard.tar"):
        assert numbers(load(record, 2, num_frames=2).video) == [50, 51]
    assert server.sent_bytes == size
    size += write("mp4_50")
    assert load(avsync.read_manifest(f"{server.url}/shard.tar")[0], num_frames=1).fps == 50
    assert server.sent_bytes == size


def test_a_forbidden_google_cloud_object_is_named_as_such(monkeypatch):
    def forbidden(*arguments, **options):
        raise OSError("Forbidden: b/corpus/o/a.mp4\nThe caller does not have access.")

    monkeypatch.setattr(type(remote.locate("memory://a")[0]), "info", forbidden)
    with pytest.raises(avsync.UnreadableFileError, match="a.mp4: permission is denied"):
        open_input("memory://corpus/a.mp4")


def test_a_job_reads_each_remote_file_in_two_requests_and_a_rerun_in_one(server, tmp_path):
    names = [shutil.copy(video("mp4_25"), tmp_path / f"{n}.mp4").name for n in range(6)]
    urls = [f"{server.url}/{name}" for name in names]
    seen = []
    progress = {"workers": 1, "progress": lambda done, total: seen.append(server.requests)}
    assert avsync.check(urls, tmp_path / "out", **progress).counts["ok"] == 6
    assert seen[-1] <= 2 * len(urls)
    server.requests = 0
    assert avsync.check(urls, tmp_path / "out", **progress).reused == 6
    assert seen[-1] == len(urls)


def test_files_that_differ_only_in_what_looks_like_a_secret_get_their_own_results(server, tmp_path):
    def by_key(request):
        request.path = "/" + request.path.partition("?key=")[2]
        return answer(request)

    shutil.copy(video("mp4_25"), tmp_path / "a")
    urls = [f"{server.url}/get?key={name}" for name in ("a", "noise", "a", "noise")]
    answer = server.RequestHandlerClass.do_GET
    server.RequestHandlerClass = type("ByKey", (server.RequestHandlerClass,), {"do_GET": by_key})
    for reused in (0, 4):
        audit = avsync.check(urls, tmp_path / "out", quick=True, workers=1)
        assert [row["status"] for row in audit] == ["ok", "error"] * 2
        assert audit.reused == reused


@pytest.mark.parametrize("name", ["rows.csv", "rows.csv.gz"])
def test_a_server_that_always_compresses_gives_every_row(server, tmp_path, name):
    text = "\n".join(["video", *(f"{n}.mp4" for n in range(500))]).encode()
    (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    server.zips = True
    assert len(avsync.read_manifest(f"{server.url}/{name}")) == 500


def test_dropped_connections_are_made_again_at_once(server):
    server.faults = ["cut"] * 4
    with open_input(f"{server.url}/noise") as data:
        assert data.read_at(0, 9) == NOISE[:9]


def test_the_signature_of_a_redirect_stays_out_of_tracebacks(server):
    server.faults = [302, 403]
    with pytest.raises(avsync.UnreadableFileError) as caught:
        open_input(f"{server.url}/noise")
    assert "unspeakable" not in "".join(traceback.format_exception(caught.value))


def test_a_stalled_shard_holds_up_no_other_and_is_asked_for_again(server, tmp_path):
    def first_frame(name, timeout):
        return avsync.load_clip(
            f"{server.url}/{name}", avsync.ClipSpec(num_frames=1), timeout=timeout
        )

    for name in ("a.tar", "b.tar"):  # only their names make them shards
        shutil.copy(video("mp4_25"), tmp_path / name)
    stalls, go_on = [True], threading.Event()
    server.ranges, server.allows = False, lambda _: not stalls or (stalls.pop() and go_on.wait(60))
    with pytest.raises(avsync.ReadTimeoutError):
        first_frame("a.tar", 1)
    assert first_frame("b.tar", 20).fps == first_frame("a.tar", 20).fps == 25
    go_on.set()


@pytest.mark.parametrize(
    "chain", ["blockcache::{}/a.mp4", "simplecache::{}/a.mp4", "tar://a.mp4::{}/s.tar"]
)
def test_chained_urls_load(server, tmp_path, chain):
    content = Path(shutil.copy(video("mp4_25"), tmp_path / "a.mp4")).read_bytes()
    write_tar(tmp_path / "s.tar", [("a.mp4", content)])
    spec = avsync.ClipSpec(num_frames=2, sample_rate=None)
    (batch,) = avsync.ClipLoader(avsync.ClipDataset([chain.format(server.url)], spec, start=2))
    assert numbers(batch.video[0]) == [50, 51]


def test_threads_share_one_client(server):
    together = threading.Barrier(4)

    def filesystem(_):
        together.wait(20)
        return remote.locate(server.url)[0]

    first = remote.locate(server.url)[0]
    with ThreadPoolExecutor(4) as pool:
        assert all(one is first for one in pool.map(filesystem, range(4)))
