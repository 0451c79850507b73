"""A picture of a stretch, or a few seconds of it with sound. This runs in a killable worker."""

from __future__ import annotations

import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from avsync.clips.opened import NO_DEADLINE, OpenedRecord
from avsync.errors import RecordError
from avsync.fields import Size
from avsync.framing.geometry import plan_geometry
from avsync.jobs import Row
from avsync.media.writing.writer import Encoding, Mp4Writer
from avsync.record import Record
from avsync.report import to_jpeg
from avsync.spec import ClipSpec

_LARGEST = 216, 384
_PLAYED_SECONDS, _FPS, _SAMPLE_RATE = 3, 25, 24_000
_QUICK = Encoding({"crf": "26", "preset": "ultrafast"})


@dataclass
class Preview:
    """Of the whole picture, so that the page can draw the crop and the face on it."""

    size: Size = _LARGEST
    jpeg: bytes | None = None
    mp4: bytes | None = None


def preview(record: Record, stretch: Row, playable: bool) -> Preview:
    result = Preview()
    segment = replace(
        record,
        start=stretch["start"],
        end=stretch["end"],
        audio_offset=stretch["audio_offset"] or 0,
        crop=None,
    )
    with suppress(RecordError), OpenedRecord(segment, options=NO_DEADLINE) as opened:
        result.size = opened.run(_fitted_size)
        result.jpeg = opened.run(lambda _: _jpeg(opened, stretch["shown_frame"], result.size))
        if playable:
            result.mp4 = opened.run(lambda _: _mp4(opened, stretch, result.size))
    return result


def _fitted_size(opened: OpenedRecord) -> Size:
    shown = np.array(opened.video.picture.display_size)
    height, width = np.maximum(2, np.rint(shown * min(_LARGEST / shown) / 2) * 2)
    return int(height), int(width)


def _jpeg(opened: OpenedRecord, index: int, size: Size) -> bytes:
    geometry = plan_geometry(opened.video.picture.display_size, size, "stretch")
    (frame,) = opened.frames(np.array([index]), geometry)
    return to_jpeg(frame.pixels())


def _mp4(opened: OpenedRecord, stretch: Row, size: Size) -> bytes:
    """Loaded as training would load it, so that one hears the corrected sound."""
    spec = ClipSpec(
        num_frames=_PLAYED_SECONDS * _FPS,
        fps=_FPS,
        size=size,
        crop="stretch",
        sample_rate=None if stretch["speech_share"] is None else _SAMPLE_RATE,
        short_clip="shorten",
    )
    source = opened.beside(opened.record, spec)
    (clip,) = source.read([source.plan("keyframe")])
    sound = None if clip.audio is None else (_SAMPLE_RATE, 1)
    with tempfile.TemporaryDirectory() as folder:
        with Mp4Writer(
            path := Path(folder, "clip.mp4"), size, Fraction(_FPS), sound, _QUICK
        ) as writer:
            if clip.audio is not None:
                writer.write_sound(0, clip.audio)
            for tick, frame in enumerate(clip.video):
                writer.write_frame(tick, frame)
        return path.read_bytes()
