"""Measure how far decord's frames are from audio that is cut at index / average fps."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avsync.auditing.findings import Finding, warning
from avsync.auditing.thresholds import Thresholds
from avsync.clips.opened import OpenedRecord
from avsync.clips.sound import Soundtrack
from avsync.errors import require
from avsync.framing.geometry import plan_geometry
from avsync.jobs.isolation import WorkerLost, isolated
from avsync.media.audio.reader import AudioStream

_THUMBNAIL = 48, 48
_PROBES = 9
_NEARBY = 300  # frames either side among which decord's is looked for
_CLEARLY_CLOSER = 0.5


def import_decord() -> Any:
    return require("decord", extra="decord", purpose="Comparing with decord")


def _ask_decord(path: str) -> tuple[float, list[tuple[int, NDArray[np.uint8]]]]:
    """Return decord's average rate and a few frames, each reached by a seek as in training."""
    decord = import_decord()
    decord.logging.set_level(decord.logging.QUIET)
    reader = decord.VideoReader(
        path, width=4 * _THUMBNAIL[1], height=4 * _THUMBNAIL[0], num_threads=1
    )
    indices = np.unique(np.linspace(0, len(reader) - 1, _PROBES).astype(int))[::-1].tolist()
    return reader.get_avg_fps(), [(n, reader.get_batch([n]).asnumpy()[0]) for n in indices]


def _signature(pixels: NDArray[Any]) -> NDArray[np.float32]:
    """Return normalised grey, since loaders disagree about colour matrix and range."""
    grey = pixels.mean(axis=0, dtype=np.float32)
    return np.asarray((grey - grey.mean()) / (grey.std() + 1), np.float32)


def _true_time(soundtrack: Soundtrack, seconds: float) -> float:
    """Return when the sample plays that lies `seconds` into the sound, if that is decoded whole."""
    sound, sample = soundtrack.sound, round(seconds * soundtrack.sound.rate)
    positions, stops = np.array(sound.present).T
    counts = stops - positions
    if isinstance(sound, AudioStream) and sound.index.positions is not None:
        positions, counts = sound.index.positions, sound.index.counts
    counted = positions[0] + np.cumsum(counts) - counts
    piece = max(0, int(np.searchsorted(counted, sample, "right")) - 1)
    sample += int(positions[piece] - counted[piece])
    return float(soundtrack.times.time(sample))


def compare_with_decord(
    opened: OpenedRecord, limits: Thresholds, timeout: float
) -> Iterator[Finding]:
    """Report the worst error among a few frames, each recognised by its picture."""
    video, soundtrack = opened.video, opened.spec_soundtrack
    try:  # in a process of its own, since decord's crashes are not the file's fault
        fps, frames = isolated(_ask_decord, (video.name,), timeout)
    except WorkerLost as loss:
        yield warning(
            "decord_fails",
            f"{video.name}: decord fails on it ({loss!s:.160}). Load it with avsync.",
        )
        return
    last = len(video.times) - 1
    nearby = [
        np.arange(max(0, min(n, last) - _NEARBY), min(n + _NEARBY, last) + 1) for n, _ in frames
    ]
    geometry = plan_geometry(video.picture.display_size, _THUMBNAIL, "stretch")
    decoded = opened.frames(np.unique(np.concatenate(nearby)), geometry, precise=True)
    ours = {frame.index: _signature(frame.pixels()) for frame in decoded}

    errors = []
    for (index, pixels), candidates in zip(frames, nearby, strict=True):
        small = pixels.reshape(_THUMBNAIL[0], 4, _THUMBNAIL[1], 4, 3).mean(axis=(1, 3))
        theirs, shown = _signature(small.transpose(2, 0, 1)), min(index, last)
        distances = {n: float(np.square(ours[n] - theirs).mean()) for n in candidates.tolist()}
        closest = min(distances, key=distances.__getitem__)
        if distances[closest] < _CLEARLY_CLOSER * distances[shown]:
            shown = closest
        sound_time = _true_time(soundtrack, index / fps) if soundtrack else index / fps
        errors.append((float(video.times.time(shown)) - sound_time, index))
    worst, index = max(errors, key=lambda pair: abs(pair[0]))
    if abs(worst) > limits.decord_error:
        yield warning(
            "decord_out_of_sync",
            f"{video.name}: with decord, the sound at frame {index} is {1000 * abs(worst):.0f} ms "
            f"{'late' if worst > 0 else 'early'}. Load it with avsync.",
            error_ms=1000 * worst,
        )
