"""How many awkward but sound files each peer loads in sync, at three positions."""

from __future__ import annotations

import argparse
from concurrent.futures.process import BrokenProcessPool
from fractions import Fraction
from pathlib import Path

import numpy as np

from benchmarks import harness, peers
from fixtures.synckit.score import Case, judge, load_cases

FRAMES = 33


def _by_time(job: peers.Job) -> tuple[np.ndarray, np.ndarray]:
    """torchcodec used with care: an exact scan, frames by time, and audio by its timestamps."""
    from torchcodec.decoders import AudioDecoder, VideoDecoder

    decoder = VideoDecoder(job.path, seek_mode="exact", num_ffmpeg_threads=1)
    zero = decoder.metadata.begin_stream_seconds
    start = decoder.get_frame_played_at(zero + job.span[0] + 0.004).pts_seconds
    frames = decoder.get_frames_played_at([start + k / job.fps + 0.001 for k in range(job.frames)])
    sound = AudioDecoder(job.audio or job.path, sample_rate=peers.SAMPLE_RATE, num_channels=1)
    if job.audio:
        start += (sound.metadata.begin_stream_seconds_from_header or 0) - zero
    got = sound.get_samples_played_in_range(start, start + job.span[1] - job.span[0])
    late = max(0, round((got.pts_seconds - start) * peers.SAMPLE_RATE))
    return frames.data.permute(0, 2, 3, 1).numpy(), np.pad(got.data.numpy(), ((0, 0), (late, 0)))


def _avsync(job: peers.Job) -> tuple[np.ndarray, np.ndarray]:
    import avsync

    # The limits are wide because stalls and gaps are among the things being placed.
    spec = avsync.ClipSpec(num_frames=job.frames, fps=job.fps, max_frame_error=2, max_audio_gap=1)
    clip = avsync.load_clip(avsync.Record(job.path, job.audio), spec, job.span[0] + 0.004)
    return clip.video.permute(0, 2, 3, 1).numpy(), clip.audio.numpy()


def verdict(peer: str, case: Case) -> tuple[bool, bool]:
    """(in sync, also intact and upright) at all three positions."""
    fps = Fraction(case["fps"])
    load = {"avsync": _avsync, "torchcodec": _by_time}.get(peer, peers.PEERS[peer])
    count = (
        len(case["frame_times"])
        if "decord" in peer
        else (case["frame_times"][-1] - case["frame_times"][0]) * fps
    )
    last = int(count) - FRAMES - 1
    verdicts = []
    for first in (0, last // 2, last):
        job = peers.Job(case["video"], first, FRAMES, 1, None, fps, 0, 0, case["audio"])
        try:
            frames, audio = load(job)
        except Exception:
            return False, False
        verdicts.append(judge(case, np.asarray(frames), np.asarray(audio), peers.SAMPLE_RATE, fps))
    return all(one.in_sync for one in verdicts), all(one.ok for one in verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", default=Path(__file__).parents[1] / "fixtures/corpus")
    harness.add_peer_flags(parser)
    options = parser.parse_args()
    cases, rows = [case for case in load_cases(options.corpus) if case["group"] == "A"], []
    for peer in harness.available_peers(options.decord2):
        if peer == "plain decoding":
            continue
        path = options.decord2 if peer == "decord2" else None
        process, results = harness.one_thread_process(path), []
        for case in cases:
            try:
                results.append(process.submit(verdict, peer, case).result())
            except BrokenProcessPool:
                process = harness.one_thread_process(path)
        totals = np.sum(results, axis=0)
        rows.append([peer, *(f"{total} of {len(cases)}" for total in totals)])
    harness.print_table(["loader", "in sync", "also intact, upright and true in colour"], rows)


if __name__ == "__main__":
    main()
