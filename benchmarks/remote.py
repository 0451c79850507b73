"""One worker's speed from a server that waits before each answer, against the same files on disk.

The clips are 16 frames at 256x256, with sound. Every clip is from a file that its process has not
seen. Times are by the clock, so the machine should be otherwise idle.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset

import avsync
from avsync.storage import cache
from avsync.storage.remote.read_ahead import LOADS_AHEAD
from benchmarks import footage, harness, peers, slow_servers
from benchmarks.peers import Job
from benchmarks.slow_servers import Server

SPEC = avsync.ClipSpec(num_frames=16, size=(256, 256))
BATCH, WARM_UP = 4, 4  # clips, and batches
DELAYS = 0.03, 0.1  # seconds


def write_corpora(videos: list[Path], folder: Path, count: int) -> None:
    """Write `count` copies of the videos as they are, as a pack, and as a pack in shards."""
    for name, shard_size in (("pack", None), ("shards", len(videos))):
        avsync.pack(videos, folder / name / "0", SPEC, shard_size=shard_size)
        shutil.rmtree(folder / name / "0/parts")
    (folder / "mp4/0").mkdir(parents=True)
    for number, video in enumerate(videos):
        shutil.copyfile(video, folder / f"mp4/0/{number}.mp4")
    for corpus in folder.iterdir():
        for copy in range(1, -(-count // len(videos))):
            shutil.copytree(corpus / "0", corpus / str(copy))


def records_of(folder: Path, corpus: str, root: str) -> list[avsync.Record]:
    """Return the corpus's records, with `root` in place of `folder`."""
    records = []
    for copy in sorted((folder / corpus).iterdir()):
        for record in avsync.read_manifest(copy if corpus == "mp4" else copy / "manifest.parquet"):
            video: Any = record.video
            if isinstance(video, str):
                video = video.replace(str(folder), root)
            else:
                video = replace(video, container=video.container.replace(str(folder), root))
            records.append(replace(record, video=video))
    return records


def seconds_per_clip(loader: Iterable[Any], clips: int) -> float:
    """Time `clips` in the middle of an epoch, so that neither end flatters reading ahead."""
    cache.indexes.clear()
    batches = iter(loader)
    for _ in islice(batches, WARM_UP):
        pass
    began = time.perf_counter()
    count = sum(1 for _ in islice(batches, clips // BATCH))
    return (time.perf_counter() - began) / (count * BATCH)


def ours(records: list[avsync.Record], clips: int) -> float:
    dataset = avsync.ClipDataset(records, SPEC, max_replacements=0)
    return seconds_per_clip(avsync.ClipLoader(dataset, BATCH, num_workers=1), clips)


def with_torchcodec(job: Job) -> Any:
    """Both decoders read one open file, so that they share what fsspec has fetched."""
    import fsspec

    with fsspec.open(job.path) as file:
        decoder = peers.torchcodec_decoder(replace(job, path=file))
        frames = decoder.get_frames_in_range(job.first, job.first + job.frames).data
        file.seek(0)
        return frames, peers.torchcodec_audio(replace(job, path=file), *job.span)[:, :8000]


def with_load_clip(job: Job) -> Any:
    cache.indexes.clear()
    return avsync.load_clip(job.path, SPEC, job.span[0], threads=1)


class _Torchcodec(Dataset):
    def __init__(self, jobs: list[Job]) -> None:
        self._jobs = jobs

    def __len__(self) -> int:
        return len(self._jobs)

    def __getitem__(self, index: int) -> Any:
        return with_torchcodec(self._jobs[index])


def jobs_of(folder: Path, corpus: str, root: str, count: int) -> list[Job]:
    """Return clips at random places of the first copy's files. Neither reader remembers a file."""
    files = sorted((folder / corpus / "0").rglob("*.mp4"))
    each = zip(*(harness.jobs_in(file, count, 16, 1, 256) for file in files), strict=True)
    jobs = [job for turn in each for job in turn]
    chosen = np.random.default_rng(0).permutation(len(jobs))[:count]
    return [replace(jobs[n], path=jobs[n].path.replace(str(folder), root)) for n in chosen]


def delayed(server: Server, seconds: float, measure: Callable[[], float]) -> Callable[[], float]:
    def run() -> float:
        server.delay.value = seconds
        return measure()

    return run


def one_by_one(load: Callable[[Job], Any], jobs: list[Job]) -> float:
    began = time.perf_counter()
    for job in jobs:
        load(job)
    return (time.perf_counter() - began) / len(jobs)


def traffic(server: Server, sources: list[Any]) -> list[str]:
    """Return the most requests and the mean bytes of a single load."""
    server.delay.value, requests, before = 0, [], server.sent_bytes.value
    for seed, source in enumerate(sources):
        cache.indexes.clear()
        count = server.requests.value
        avsync.load_clip(source, SPEC, "random", seed=seed)
        requests.append(server.requests.value - count)
    return [
        f"{max(requests):.0f}",
        f"{(server.sent_bytes.value - before) / len(sources) / 1e3:.0f} kB",
    ]


def row(folder: Path, corpus: str, server: Server, root: str, clips: int, rounds: int) -> list[str]:
    here, there = records_of(folder, corpus, str(folder)), records_of(folder, corpus, root)
    single_load = traffic(server, there[:12])  # first, while no other request is on its way
    ways = {"disk": partial(ours, here, clips)}
    ways |= {str(wait): delayed(server, wait, partial(ours, there, clips)) for wait in DELAYS}
    if corpus != "shards":
        jobs = jobs_of(folder, corpus, root, 10 * BATCH)
        loader = DataLoader(_Torchcodec(jobs), BATCH, num_workers=1)
        ways |= {
            name: delayed(server, DELAYS[0], measure)
            for name, measure in {
                "DataLoader": partial(seconds_per_clip, loader, clips),
                "load_clip": partial(one_by_one, with_load_clip, jobs[:12]),
                "torchcodec": partial(one_by_one, with_torchcodec, jobs[:12]),
            }.items()
        }
    spent = harness.take_turns(ways, rounds)
    near, far = map(str, DELAYS)
    pairs = ("disk", near), (near, far), ("DataLoader", near), ("torchcodec", "load_clip")
    ratios = [
        f"{harness.median_ratio(spent[a], spent[b]):.2f}x" if a in spent else "" for a, b in pairs
    ]
    return [
        corpus,
        f"{1000 * np.median(spent['disk']):.1f} ms",
        *ratios,
        *single_load,
    ]


@contextmanager
def on_s3(folder: Path) -> Iterator[Server]:
    """Upload `folder` to the S3 server of the tests, and put a delay in front of that."""
    from tests.support.servers import s3_server

    with tempfile.TemporaryDirectory() as data, s3_server(Path(data)) as (_, client):
        for file in filter(Path.is_file, folder.rglob("*")):
            client.pipe(f"corpus/{file.relative_to(folder)}", file.read_bytes())
        with slow_servers.delaying(int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])) as slow:
            os.environ["AWS_ENDPOINT_URL"] = slow.url
            client.clear_instance_cache()
            yield slow


def main() -> None:
    parser = footage.parser(__doc__)
    parser.add_argument("--clips", type=int, default=240, help="in each round; of MP4, a quarter")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--s3", action="store_true", help="in place of HTTP")
    parser.add_argument("--only", choices=["pack", "shards", "mp4"])
    options = parser.parse_args()
    videos = footage.Footage(options.videos, options.work).originals
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_corpora(videos, folder, options.clips + LOADS_AHEAD + 4 * WARM_UP * BATCH)
        server = stack.enter_context(on_s3(folder) if options.s3 else slow_servers.serving(folder))
        root = "s3://corpus" if options.s3 else server.url
        counts = {"pack": options.clips, "shards": options.clips, "mp4": options.clips // 4}
        harness.print_table(
            [
                *("corpus", "a clip from disk", "at 30 ms, of that speed", "at 100 ms, of 30 ms"),
                *("against a torchcodec worker", "load_clip against torchcodec"),
                *("most requests", "bytes"),
            ],
            (
                row(folder, corpus, server, root, clips, options.rounds)
                for corpus, clips in counts.items()
                if options.only in (None, corpus)
            ),
        )


if __name__ == "__main__":
    main()
