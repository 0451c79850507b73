"""`measure_lipsync`: the lip sync of one file, or of frames and sound that a model generated."""

from __future__ import annotations

import io
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import soundfile

from avsync.arrays import Pixels
from avsync.clips.clip import ClipData
from avsync.clips.opened import NO_DEADLINE, OpenedRecord
from avsync.content.lipsync.measure import measure_record
from avsync.content.lipsync.result import DEFAULT_TOLERANCE_MS, LipSync
from avsync.content.lipsync.scorer import LipSyncScorer
from avsync.errors import SpecError
from avsync.fields import checked, optional, positive_rate, whole
from avsync.media.writing import user_arrays
from avsync.record import Embedded, Record, as_record
from avsync.timeline.exact import Number

_FILE = (str, bytes, os.PathLike, Embedded)


def measure_lipsync(
    video: Any,
    audio: Any = None,
    *,
    fps: Number | None = None,
    sample_rate: int | None = None,
    range: tuple[float, float] | None = None,
    layout: str | None = None,
    tolerance_ms: float = DEFAULT_TOLERANCE_MS,
    scorer: LipSyncScorer | None = None,
    models: str | os.PathLike[str] | None = None,
) -> LipSync:
    """Measure how far the voice is from the lips, and how well they match, as `check` does.

    Args:
        video: A file, a `Record`, a `Clip`, or a tensor or array of frames, [T, 3, H, W].
        audio: A file, or samples [C, S] that begin with the first frame. It replaces any sound
            that `video` has.
        fps: The rate of `video`, if that is frames.
        sample_rate: The rate of `audio`, if that is samples.
        range, layout: For frames, as in `save_clip`.
        tolerance_ms: The largest offset that is still "in_sync".
        scorer: In place of the built-in one.
        models: A folder with the face models. By default they are downloaded once.
    """
    if isinstance(video, ClipData):
        if audio is None:
            audio, sample_rate = video.audio, video.sample_rate
        video, fps = video.video, video.fps
    if audio is not None and not isinstance(audio, _FILE):
        audio = _as_wav(audio, sample_rate)
    elif sample_rate is not None:
        raise SpecError("`sample_rate` goes with `audio` as samples. A file has its own.")

    if not isinstance(video, (Record, *_FILE)):
        if audio is None:
            raise SpecError("Frames have no sound of their own. Give the `audio` too.")
        frames = _Frames.of(video, range, layout)
        video = Record(frames, extra={"fps": checked("fps", fps, positive_rate)})
    elif fps is not None:
        raise SpecError("`fps` goes with `video` as frames. A file has its own.")
    record = as_record(video)
    if audio is not None:
        record = replace(record, audio=audio, audio_stream=None)

    def measure(opened: OpenedRecord) -> LipSync:
        folder = None if models is None else os.fspath(models)
        return measure_record(
            opened.files, record, models=folder, scorer=scorer, tolerance_ms=tolerance_ms
        )

    with OpenedRecord(record, options=NO_DEADLINE) as opened:
        return opened.run(measure)


@dataclass(frozen=True, eq=False)
class _Frames(Embedded):
    pixels: Pixels  # [T, H, W, 3]

    @classmethod
    def of(cls, video: Any, levels: tuple[float, float] | None, layout: str | None) -> _Frames:
        levels = checked("range", levels, optional(user_arrays.black_and_white))
        layout = checked("layout", layout, optional(user_arrays.axis_order))
        frames = user_arrays.as_frames(video, layout)
        user_arrays.check_levels(frames, levels)
        if not len(frames):
            raise SpecError("The video has no frames.")
        pictures = np.stack([user_arrays.as_pixels(frame, levels) for frame in frames])
        return cls(pictures.transpose(0, 2, 3, 1))

    def __str__(self) -> str:
        return f"<{len(self.pixels)} frames>"

    def fetch(self) -> Pixels:
        return self.pixels


def _as_wav(audio: Any, sample_rate: int | None) -> bytes:
    """Return the samples as a WAV file, so that they are mixed and resampled as any file is."""
    rate, wave = checked("sample_rate", sample_rate, whole(1000)), user_arrays.as_wave(audio)
    soundfile.write(content := io.BytesIO(), wave.T, rate, "FLOAT", format="WAV")
    return content.getvalue()
