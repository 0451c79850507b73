"""Make the stills and the playable samples that a report embeds."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from avsync.arrays import Pixels
from avsync.clips.clip import ArrayClip
from avsync.clips.opened import NO_DEADLINE, OpenedRecord, usable_cores
from avsync.errors import RecordError
from avsync.fields import Size
from avsync.framing.geometry import plan_geometry
from avsync.jobs import Runner
from avsync.jobs.isolation import WorkerLost, isolated
from avsync.media.video.reader import StaleIndexError
from avsync.media.writing.writer import Encoding, Mp4Writer
from avsync.record import Record
from avsync.report.rendering import to_jpeg
from avsync.spec import ArrayTrack, ClipSpec, DepthTrack, MaskTrack, VideoTrack
from avsync.timeline.exact import exact

T = TypeVar("T")

_LARGEST = 288, 384
_MAX_WORKERS = 8
_MAX_FPS, _SAMPLE_RATE = 31, 24_000
_QUICK = Encoding({"crf": "28", "preset": "veryfast"})
_HIGHLIGHT = "#2ee66b"
_BOX_LIFETIME = 0.5  # seconds for which a moving box is drawn before and after each of its times


class Still(NamedTuple):
    """One frame and its time in seconds. `jpeg` is None if the frame does not decode."""

    time: float
    jpeg: bytes | None


@dataclass
class Preview:
    """Stills of a record, and a few seconds that play. What cannot be read is left empty."""

    size: Size = _LARGEST
    stills: list[Still] = field(default_factory=list)
    mp4: bytes | None = None
    poster: bytes | None = None


@dataclass(frozen=True, eq=False)
class Outline:
    """A box to draw into a preview's pictures.

    Attributes:
        boxes: [N, 4] as (left, top, right, bottom), in shares of the picture.
        times: [N] seconds on the video's clock, between which the box moves evenly. With None,
            there is one box, and it stands still.
    """

    boxes: ArrayLike
    times: ArrayLike | None = None
    colour: str = _HIGHLIGHT

    def at(self, time: float) -> list[float] | None:
        """Return the box at `time`, or None if there is none near it."""
        boxes = np.asarray(self.boxes, float).reshape(-1, 4)
        times = np.asarray([time] if self.times is None else self.times, float)
        if not (np.abs(times - time) <= _BOX_LIFETIME).any():
            return None
        return [float(np.interp(time, times, edge)) for edge in boxes.T]


def look_at(
    tasks: Sequence[tuple[Record, Callable[[OpenedRecord], T]]], runner: Runner
) -> list[T | None]:
    """Open each record in a killable worker, and return what its function gives for it.

    The result is None for a record that fails, hangs or crashes its worker.
    """

    def run(task: tuple[Record, Callable[[OpenedRecord], T]]) -> T | None:
        try:
            return isolated(_open_and_run, task, runner.timeout)
        except WorkerLost:
            return None

    workers = min(runner.workers or _MAX_WORKERS, usable_cores(), _MAX_WORKERS)
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(run, tasks))


def _open_and_run(record: Record, work: Callable[[OpenedRecord], T]) -> T | None:
    with suppress(RecordError), OpenedRecord(record, options=NO_DEADLINE) as opened:
        return opened.run(work)
    return None


def preview(
    opened: OpenedRecord,
    frames: Sequence[int] = (),
    play: tuple[float, float] | None = None,
    outlines: Sequence[Outline] = (),
    largest: Size = _LARGEST,
    track: str | None = None,
) -> Preview:
    """Return stills and a playable sample of the whole picture, whatever the record's crop.

    Args:
        frames: The numbers of the video's frames to make stills of.
        play: The start and end of the sample, in seconds on the video's clock and within the
            record's segment. It is loaded as training loads it, with the record's offsets.
        outlines: Boxes to draw into the stills and the sample.
        largest: The (height, width) that the pictures must fit in.
        track: One of the record's tracks of pictures or coordinates, to lay over the sample.
    """
    shown = np.array(opened.video.picture.display_size)
    height, width = np.maximum(2, np.rint(shown * min(largest / shown) / 2) * 2).astype(int)
    result = Preview(size := (int(height), int(width)))
    numbers = sorted(set(frames))
    stills = dict(zip(numbers, _stills(opened, numbers, size, outlines), strict=True))
    result.stills = [stills[number] for number in frames]
    if play:
        try:
            clip = _load(opened, play, size, track)
        except StaleIndexError:
            raise
        except RecordError:
            return result
        pictures = _pictures(clip, outlines, track, opened)
        result.mp4, result.poster = _encode(clip, pictures), to_jpeg(pictures[len(pictures) // 2])
    return result


def _stills(
    opened: OpenedRecord, numbers: list[int], size: Size, outlines: Sequence[Outline]
) -> list[Still]:
    """Decode the frames in one pass. If that fails, try each alone, to show where the damage is."""
    if not numbers:
        return []
    times = [float(opened.video.times.time(number)) for number in numbers]
    geometry = plan_geometry(opened.video.picture.display_size, size, "stretch")
    try:
        return [
            Still(time, to_jpeg(_outlined(frame.pixels(), outlines, time)))
            for time, frame in zip(times, opened.frames(np.array(numbers), geometry), strict=True)
        ]
    except StaleIndexError:
        raise
    except RecordError:
        if len(numbers) == 1:
            return [Still(times[0], None)]
        return [_stills(opened, [number], size, outlines)[0] for number in numbers]


def _load(
    opened: OpenedRecord, play: tuple[float, float], size: Size, track: str | None
) -> ArrayClip:
    """Load the sample with its gaps filled, so that stalls and mute files play too."""
    kind = opened.track_kind(track) if track else None
    if isinstance(kind, VideoTrack | MaskTrack | DepthTrack) and kind.size is not None:
        kind = replace(kind, size=size)
    times, segment = opened.video.times, opened.segment
    start = times.time(np.clip(times.showing_at(exact(play[0])), segment.first, segment.stop - 1))
    fps = times.rate / math.ceil(times.rate / _MAX_FPS)
    spec = ClipSpec(
        num_frames=max(1, round((min(exact(play[1]), segment.end) - start) * fps)),
        fps=fps,
        short_clip="shorten",
        size=size,
        crop="stretch",
        sample_rate=_SAMPLE_RATE,
        gaps="fill",
        tracks={track: kind} if track and kind else {},
    )
    source = opened.beside(replace(opened.record, crop=None), spec)
    (clip,) = source.read([source.plan(start)])
    return clip


def _pictures(
    clip: ArrayClip, outlines: Sequence[Outline], track: str | None, opened: OpenedRecord
) -> list[Pixels]:
    pictures = list(clip.video)
    if track in clip.tracks:
        kind, own = opened.track_kind(track), clip.tracks[track]
        if isinstance(kind, ArrayTrack):
            pictures = [
                _with_coordinates(*both, kind.holds) for both in zip(pictures, own, strict=True)
            ]
        else:
            pictures = list(clip.video // 2 + _in_full_range(own) // 2)
    times = map(float, clip.plan.frame_times)
    return [_outlined(p, outlines, time) for p, time in zip(pictures, times, strict=True)]


def _in_full_range(values: np.ndarray) -> Pixels:
    """Return labels, depths or faint lines in levels from 0 to 255, so that they can be seen."""
    values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    low, high = values.min(), np.quantile(values[::8], 0.998)
    return np.asarray(((values - low) * (255 / (high - low or 1))).clip(0, 255), np.uint8)


def _with_coordinates(pixels: Pixels, row: np.ndarray, holds: str) -> Pixels:
    """Return the picture with one row of boxes or points drawn on it."""
    pen = ImageDraw.Draw(image := Image.fromarray(pixels.transpose(1, 2, 0)))
    items = row.reshape(-1, row.shape[-1])[:, : 4 if holds == "boxes" else 2]
    for item in items[np.isfinite(items).all(1)].tolist():
        if holds == "boxes":
            pen.rectangle(_ordered(*item), outline=_HIGHLIGHT, width=2)
        else:
            pen.circle(item, 1, _HIGHLIGHT)
    return np.asarray(image).transpose(2, 0, 1)


def _outlined(pixels: Pixels, outlines: Sequence[Outline], time: float) -> Pixels:
    pen = ImageDraw.Draw(image := Image.fromarray(pixels.transpose(1, 2, 0)))
    for outline in outlines:
        if (box := outline.at(time)) and np.isfinite(box).all():
            corners = np.multiply(box, [image.width - 1, image.height - 1] * 2)
            pen.rectangle(_ordered(*corners), outline=outline.colour, width=2)
    return np.asarray(image).transpose(2, 0, 1)


def _ordered(x0: float, y0: float, x1: float, y1: float) -> tuple[float, float, float, float]:
    return min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)


def _encode(clip: ArrayClip, pictures: list[Pixels]) -> bytes:
    audible = clip.audio_valid is not None and clip.audio_valid.any()
    sound, size = (_SAMPLE_RATE, 1) if audible else None, clip.video.shape[2:]
    with tempfile.TemporaryDirectory() as folder:
        with Mp4Writer(path := Path(folder, "clip.mp4"), size, clip.fps, sound, _QUICK) as writer:
            if audible and clip.audio is not None:
                writer.write_sound(0, clip.audio)
            for tick, picture in enumerate(pictures):
                writer.write_frame(tick, picture)
        return path.read_bytes()
