"""`dub`: track the face, run the model, paste its faces back and save the result."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path

from avsync.clips.opened import OpenedRecord, ReadOptions
from avsync.curating import face_segments
from avsync.curating.criteria import Criteria
from avsync.dubbing.faces import Model, generate
from avsync.dubbing.inputs import Upload, as_footage, inference_spec
from avsync.dubbing.windows import Dubber, IndexCorrectedError
from avsync.errors import SpecError
from avsync.fields import checked, number, optional
from avsync.jobs import Progress
from avsync.jobs.progress import progress_bar
from avsync.media.writing.saving import ClipWriter
from avsync.media.writing.user_arrays import black_and_white
from avsync.record import Source
from avsync.spec import ClipSpec
from avsync.storage.output import refuse_overwriting
from avsync.storage.urls import StorageOptions, with_options
from avsync.tensors.clip import default_threads


@dataclass(frozen=True)
class Dubbing:
    """What `dub` saved.

    Attributes:
        frames: The frames of the result, which runs at `fps`.
        dubbed_frames: Those with a face from the model. The others passed through.
    """

    path: Path
    fps: Fraction
    frames: int
    dubbed_frames: int


def _no_bar(label: str) -> AbstractContextManager[Progress]:
    return nullcontext(lambda done, total: None)


def dub(
    video: Upload,
    audio: Source,
    model: Model,
    out: str | os.PathLike[str],
    spec: ClipSpec,
    *,
    range: tuple[float, float] | None = None,
    feather: float = 0.1,
    crf: float = 16,
    min_face_size: float = Criteria.min_face_size,
    lipsync_models: str | os.PathLike[str] | None = None,
    progress: bool = True,
    storage_options: StorageOptions | None = None,
) -> Dubbing:
    """Save `video` with a new sound, and with the faces that `model` makes for that sound.

    The sound starts with the first frame and sets the length. The result has the whole picture,
    at the spec's frame rate. Frames without a face pass through, and no clip crosses a cut. The
    file appears only when it is whole.

    Args:
        video: An upload, whose main face is tracked in each shot. To use the tracks that `curate`
            made, give its manifest, or the records of one upload in it. A single record gives
            only its own segment.
        audio: The new sound: any file that has one.
        model: `model(clip)` returns the faces, shaped as `clip.video`, on any device.
        out: The MP4 to write.
        spec: The spec that the model was trained with. Flips, random crops, trims and the frame
            rate gate are left out. A video that is shorter than the sound is held, or looped if
            the spec has `clock="audio", short_video="loop"`.
        range: What black and white are, if the model returns floats.
        feather: As for `paste_back`.
        crf: As for `ClipWriter`.
        min_face_size, lipsync_models: As for `curate`.
        progress: Show progress on standard error.
        storage_options: As for `load_clip`.
    """
    window_spec, audio = inference_spec(spec), with_options(audio, storage_options)
    if not callable(model):
        raise SpecError(f"`model` is a {type(model).__name__}. Give a function of a clip.")
    checked("feather", feather, number(0, 0.5))
    faces_for = partial(generate, model, levels=checked("range", range, optional(black_and_white)))
    upload, ready, untracked = as_footage(video, spec, storage_options)
    models = None if lipsync_models is None else os.fspath(lipsync_models)
    refuse_overwriting(path := Path(out), upload.video, audio)

    bar: Callable[[str], AbstractContextManager[Progress]] = progress_bar if progress else _no_bar

    def attempt(opened: OpenedRecord) -> Dubbing:
        # Bad files and arguments are refused here, before the slow tracking.
        dubber = opened.run(lambda _: Dubber(opened, audio, spec.short_video))
        fps, done, total = dubber.grid.fps, 0, len(dubber.grid.frames)
        writer = ClipWriter(out, fps=fps, sample_rate=dubber.sample_rate, crf=crf)
        tracked = list(ready)
        with (bar if untracked else _no_bar)("Tracking faces") as report:
            for record in map(dubber.at_own_rate, untracked):
                tracked += face_segments(
                    record, models=models, min_face_size=min_face_size, progress=report
                )
        with writer, bar("Dubbing") as report:
            for frames, wave in dubber.pieces(tracked, faces_for, feather):
                writer.write(frames, wave)
                report(done := done + len(frames), total)
        return Dubbing(path, fps, total, dubber.dubbed_frames)

    with OpenedRecord(upload, window_spec, ReadOptions(threads=default_threads())) as opened:
        try:
            result = attempt(opened)
        except IndexCorrectedError:  # which happens at most once for a video
            result = attempt(opened)
    if not result.dubbed_frames:
        warnings.warn(
            f"No face was found in {upload.name!r}, so {str(path)!r} has its picture unchanged. "
            f"Faces under min_face_size={min_face_size:g} pixels do not count.",
            stacklevel=2,
        )
    return result
