"""Files, manifests, shards and feature stores behind HTTP and S3."""

import signal
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import avsync
from avsync import ClipDataset, ClipLoader, FeatureDataset
from avsync.storage import remote, retries
from avsync.storage.sources import open_input
from fixtures.synckit.signals import render_audio, render_frame
from tests.support.media import (
    CASES,
    CORPUS,
    SEED,
    STORED,
    heard_at,
    load,
    numbers,
    problems,
    video,
    write,
)
from tests.support.servers import http_server, s3_server
from tests.support.shards import SPEC, digests, write_corpus

NOISE = np.random.default_rng(0).bytes(600_000)


@given(st.lists(st.tuples(st.integers(0, 610_000), st.integers(0, 200_000)), max_size=12))
def test_any_reads_give_the_files_bytes(reads):
    filesystem, path = remote.locate("memory://noise")
    filesystem.pipe(path, NOISE)
    with open_input("memory://noise") as data:
        assert [data.read_at(*read) for read in reads] == [NOISE[at:][:n] for at, n in reads]


@pytest.fixture
def http(monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setattr(retries, "_PAUSES", (0, 0))
    monkeypatch.setattr(retries, "_FIRST_BACKOFF", 0.01)
    with http_server(CORPUS) as server:
        yield server


@pytest.mark.parametrize(
    ("ranges", "faults"),
    [(True, []), (False, []), (True, [503, 503, 503]), (True, [200, 500, "cut"])],
    ids=["ranges", "no ranges", "busy", "cut off"],
)
def test_http_and_passing_faults(http, ranges, faults):
    http.ranges, http.faults = ranges, list(faults)
    assert not problems(CASES["mov_pcm"], load(f"{http.url}/mov_pcm.mov", 5, num_frames=25))
    assert not http.faults and (ranges or http.requests == 1)


@pytest.mark.parametrize(
    ("status", "error", "requests"),
    [
        (404, avsync.MissingFileError, 1),
        (403, avsync.UnreadableFileError, 1),
        (500, avsync.UnreadableFileError, 3),
    ],
)
def test_lasting_faults_are_named_after_few_requests(http, status, error, requests):
    http.faults = [status] * 99
    with pytest.raises(error, match="mp4_25.mp4"):
        load(f"{http.url}/mp4_25.mp4", num_frames=2)
    assert http.requests == requests


@pytest.fixture(scope="class")
def s3(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    loose = write_corpus(folder)["loose"]
    lines = ["id,video,audio,caption"]
    for row in loose:
        paths = [Path(row[key]) if row[key] else None for key in ("video", "audio")]
        for path in filter(None, paths):
            (folder / path.name).write_bytes(path.read_bytes())
        lines.append(",".join([row["id"], *(p.name if p else "" for p in paths), row["caption"]]))
    (folder / "rows.csv").write_text("\n".join(lines))
    with s3_server(tmp_path_factory.mktemp("s3")) as (process, client):
        for file in folder.iterdir():  # one by one: a new SeaweedFS drops parallel uploads
            client.pipe(f"corpus/{file.name}", file.read_bytes())
        yield process, client, loose


def five_minutes(folder):
    """A grainy ten seconds, thirty times over. Frame numbers and sound start again each time."""

    def grainy(n):
        frame = render_frame(n, 320, 96)
        frame[:, :96] = np.random.default_rng(n).integers(256, size=(96, 96, 1))
        return frame

    write(folder / "piece.mp4", seconds=10, draw=grainy, audio=None)
    write(folder / "sound.mp4", seconds=300, codec=None, rate=8000, wave=_repeated_sound())
    with (
        av.open(folder / "piece.mp4") as piece,
        av.open(folder / "sound.mp4") as sound,
        av.open(folder / "long.mp4", "w") as out,
    ):
        streams = [out.add_stream_from_template(file.streams[0]) for file in (piece, sound)]
        pictures, sounds = ([p for p in file.demux() if p.size] for file in (piece, sound))
        packets = [(p, int(10 * lap / p.time_base), 0) for lap in range(30) for p in pictures]
        packets += [(packet, 0, 1) for packet in sounds]
        for packet, shift, n in sorted(packets, key=lambda p: (p[0].dts + p[1]) * p[0].time_base):
            copy = av.Packet(bytes(packet))
            copy.pts, copy.dts, copy.stream = packet.pts + shift, packet.dts + shift, streams[n]
            copy.duration, copy.time_base = packet.duration, packet.time_base
            copy.is_keyframe = packet.is_keyframe
            out.mux(copy)
    return folder / "long.mp4"


def _repeated_sound():
    return np.tile(render_audio(SEED, 8000, 0, 80_000), 30)


@pytest.mark.s3
@pytest.mark.slow
class TestS3:
    def test_a_clip_of_five_minutes_fetches_under_a_tenth(self, s3, tmp_path, monkeypatch):
        path = five_minutes(tmp_path)
        s3[1].put_file(str(path), "corpus/long/five.mp4")
        fetched, call = [], type(s3[1])._call_s3

        async def counted(filesystem, method, *arguments, **options):
            answer = await call(filesystem, method, *arguments, **options)
            fetched.extend([answer["ContentLength"]] if method == "get_object" else [])
            return answer

        monkeypatch.setattr(type(s3[1]), "_call_s3", counted)
        clip = load("s3://corpus/long/five.mp4", 152, num_frames=81)
        print(f"{sum(fetched):,} of {path.stat().st_size:,} bytes in {len(fetched)} requests")
        assert numbers(clip.video[[0, 80]]) == [50, 130]
        assert heard_at(clip.audio) == pytest.approx(2, abs=3e-4)
        assert 0 < sum(fetched) < path.stat().st_size / 10

    @pytest.mark.parametrize(
        ("source", "context"),
        [("rows.csv", "fork"), ("*.parquet", "fork"), ("*.tar", "fork"), ("*.parquet", "spawn")],
    )
    def test_workers_give_the_clips_of_the_local_files(self, s3, source, context):
        dataset = ClipDataset(f"s3://corpus/{source}", SPEC)
        assert dataset[0].id == "000"  # the parent has a connection before the workers start
        options = {"num_workers": 2, "multiprocessing_context": context}
        local = ClipLoader(ClipDataset(s3[2], SPEC), 3, shuffle=False)
        assert digests(ClipLoader(dataset, 3, shuffle=False, **options)) == digests(local)

    def test_a_forked_worker_leaves_its_parents_connection_working(self, s3):
        dataset = ClipDataset(["s3://corpus/mp4_25.mp4"], SPEC, timeout=12)  # s3fs retries at 15
        dataset[0]
        assert len(list(ClipLoader(dataset, num_workers=1, multiprocessing_context="fork"))) == 1
        assert not dataset[0].failures

    def test_missing_and_replaced_objects(self, s3):
        with pytest.raises(avsync.MissingFileError, match="s3://corpus/new/a.mp4"):
            load("s3://corpus/new/a.mp4", num_frames=1)
        for name, fps in (("mp4_25", 25), ("mp4_50", 50)):
            s3[1].put_file(video(name), "corpus/new/a.mp4")
            assert load("s3://corpus/new/a.mp4", num_frames=1).fps == fps

    def test_a_feature_store(self, s3):
        stored = STORED / "features_v1"
        s3[1].put(str(stored), "corpus/store", recursive=True, batch_size=1)
        there, here = FeatureDataset("s3://corpus/store"), FeatureDataset(stored)
        assert len(there) == len(here)
        assert torch.equal(there[1]["video_codes"], here[1]["video_codes"])


@pytest.mark.s3
@pytest.mark.slow
class TestS3Outage:
    # A frozen server accepts connections and never answers. The killed one has to come last.
    @pytest.mark.parametrize(
        ("stop", "code", "options"),
        [
            (signal.SIGSTOP, "timeout", {"timeout": 2}),
            (signal.SIGKILL, "unreadable_file", {"max_replacements": 2}),
        ],
        ids=["frozen", "killed"],
    )
    def test_a_server_that_stops_gives_counted_errors(self, s3, stop, code, options):
        dataset = ClipDataset(["s3://corpus/mp4_25.mp4"] * 200, SPEC, **options)
        loader = ClipLoader(dataset, 8, num_workers=2, prefetch_factor=1)
        batches = iter(loader)
        assert len(next(batches)) == 8
        s3[0].send_signal(stop)
        try:
            with pytest.raises(avsync.FailureBudgetError, match=f"{code}.*s3://corpus/mp4_25.mp4"):
                list(batches)
        finally:
            s3[0].send_signal(signal.SIGCONT)
        assert loader.failures[code] >= 3
