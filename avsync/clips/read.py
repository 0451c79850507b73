"""The one path from a record to validated clips."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from avsync.clips import tracks
from avsync.clips.clip import ClipData, LoadedReference
from avsync.clips.frames import Allocate, FrameOrders, allocate_private
from avsync.clips.plan import ClipPlan, Planner, Start, checked_start
from avsync.clips.probe import probe
from avsync.clips.randomness import Randomness
from avsync.clips.sound import WindowSound, import_audio_extras
from avsync.errors import blaming
from avsync.fields import checked, instance_of, normalise, optional, positive_rate, whole
from avsync.limits import check_clip_bytes
from avsync.media.array import ArrayFile
from avsync.media.files import Files
from avsync.media.picture import Pixels, refuse_hdr
from avsync.media.video import StaleIndexError
from avsync.record import Record, Reference, Source, as_record, source_name
from avsync.spec import ArrayTrack, ClipSpec, ImageTrack, References
from avsync.storage.deadline import DEFAULT_TIMEOUT, run_guarded
from avsync.timeline.exact import exact

ArrayClip: TypeAlias = ClipData[NDArray[Any]]
Draw: TypeAlias = tuple[Start, Randomness]
T = TypeVar("T")


@dataclass(frozen=True)
class ReadOptions:
    """How to read. None of it changes what a clip holds."""

    timeout: float | None = DEFAULT_TIMEOUT
    threads: int = 1

    def __post_init__(self) -> None:
        normalise(self, timeout=optional(lambda v: float(positive_rate(v))), threads=whole(1))


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def with_files(source: Source, options: ReadOptions, work: Callable[[Files], T]) -> T:
    """Run `work` under the deadline, and close whatever it opens."""

    def attempt() -> T:
        with Files(options.threads) as files:
            while True:
                try:
                    return work(files)
                except StaleIndexError:  # raised once per video, which then has a better index
                    continue

    return run_guarded(attempt, options.timeout, source_name(source))


def read_clip(
    source: Record | Source,
    spec: ClipSpec,
    start: Start = "first",
    seed: int | None = None,
    options: ReadOptions = ReadOptions(),
) -> ArrayClip:
    return read_clips(as_record(source), spec, [(start, Randomness.from_seed(seed))], options)[0]


def read_clips(
    record: Record,
    spec: ClipSpec,
    draws: Sequence[Draw],
    options: ReadOptions = ReadOptions(),
    allocate: Allocate = allocate_private,
) -> list[ArrayClip]:
    """One clip for each of `draws`, decoding each frame once."""
    checked("spec", spec, instance_of(ClipSpec))
    draws = [(checked_start(start), randomness) for start, randomness in draws]
    import_audio_extras(spec)

    def work(files: Files) -> list[ArrayClip]:
        planner = Planner(record, spec, probe(files, record, spec))
        return read_planned(files, planner, [planner.plan(*draw) for draw in draws], allocate)

    return with_files(record.video, options, work)


def read_planned(
    files: Files, planner: Planner, plans: Sequence[ClipPlan], allocate: Allocate = allocate_private
) -> list[ArrayClip]:
    video, spec = planner.probe.video, planner.spec
    with blaming(video.name):
        refuse_hdr(video.picture.hdr)
        for plan in plans:
            check_clip_bytes(_picture_bytes(plan, spec))
    orders = FrameOrders()
    clips = [_order_pictures(planner, p, orders, partial(allocate, n)) for n, p in enumerate(plans)]
    for clip in clips:  # sound is cheap, so its errors come before the pictures are paid for
        _add_sound(planner, clip)
    orders.fulfil()
    if spec.references:
        references = tuple(
            read_reference(files, reference, spec.references)
            for reference in planner.record.references
        )
        for clip in clips:
            clip.references = references
    return clips


def _picture_bytes(plan: ClipPlan, spec: ClipSpec) -> int:
    frames = len(plan.frame_indices)
    main = frames + len(plan.motion_indices) + len(plan.reference_indices)
    total = main * 3 * math.prod(plan.geometry.size)
    for name, kind in spec.tracks.items():
        if isinstance(kind, ArrayTrack):
            continue
        if track := plan.tracks.get(name):
            total += (
                len(track.indices) * tracks.channel_count(kind) * math.prod(track.geometry.size)
            )
        else:
            total += math.prod(tracks.filled_shape(kind, frames, plan.geometry))
    return total


def _order_pictures(
    planner: Planner,
    plan: ClipPlan,
    orders: FrameOrders,
    allocate: Callable[[str, tuple[int, ...]], Pixels],
) -> ArrayClip:
    record, count = planner.record, len(plan.frame_indices)

    def main(part: str, indices: Sequence[int]) -> NDArray[np.uint8]:
        out = allocate(part, (len(indices), 3, *plan.geometry.size))
        return orders.order(planner.probe.video, indices, plan.geometry, out)

    clip: ArrayClip = ClipData(
        video=main("video", plan.frame_indices),
        frames_valid=np.arange(count) < plan.real_frames,
        fps=plan.fps,
        sample_rate=planner.spec.sample_rate,
        plan=plan,
        id=record.name,
        text=record.text,
        extra=record.extra,
    )
    if plan.motion_indices:
        clip.motion, clip.motion_valid = (
            main("motion", plan.motion_indices),
            np.array(plan.motion_indices) >= 0,
        )
    if plan.reference_indices:
        clip.reference_window = main("reference_window", plan.reference_indices)

    for name, kind in planner.spec.tracks.items():
        source, single = planner.probe.tracks.get(name), isinstance(kind, ImageTrack)
        valid = np.ones((), bool) if single else clip.frames_valid.copy()
        if source is None:
            dtype = np.float32 if isinstance(kind, ArrayTrack) else np.uint8
            array = np.full(tracks.filled_shape(kind, count, plan.geometry), kind.fill, dtype)
            valid = np.zeros_like(valid)
        elif isinstance(source, ArrayFile):
            assert isinstance(kind, ArrayTrack)
            array = tracks.read_rows(source, kind, plan.tracks[name])
        else:
            indices, geometry = plan.tracks[name].indices, plan.tracks[name].geometry
            picture = tracks.channel_count(kind), *geometry.size
            array = allocate(f"tracks.{name}", picture if single else (count, *picture))
            orders.order(source, indices, geometry, array[None] if single else array)
        clip.tracks[name], clip.tracks_valid[name] = array, valid
    return clip


def _add_sound(planner: Planner, clip: ArrayClip) -> None:
    plan = clip.plan
    if plan.audio is None:
        return
    sound = WindowSound(planner, plan, plan.start)
    (clip.audio, clip.audio_valid), clip.mel = sound.clip(), sound.mel()
    if context := sound.with_context():
        clip.audio_with_context, clip.audio_with_context_valid = context
    if plan.mismatch_start is not None:
        other = WindowSound(planner, plan, plan.mismatch_start)
        clip.mismatched_audio, clip.mismatched_audio_valid = other.clip()
        clip.mismatched_mel = other.mel()


def read_reference(
    files: Files, reference: Reference, how: References
) -> LoadedReference[NDArray[Any]]:
    seconds = None if how.max_seconds is None else exact(how.max_seconds)
    if reference.type == "audio":
        sound = files.sound(reference.path)
        count = min(sound.held[-1][1], math.inf if seconds is None else int(seconds * sound.rate))
        with blaming(sound.name):
            check_clip_bytes(8 * int(count))
        wave, valid = sound.read(0, int(count), min(sound.channels, 2))
        return LoadedReference(type="audio", audio=wave, audio_valid=valid, sample_rate=sound.rate)

    moving, container = reference.type == "video", files.container(reference.path)
    own = (
        files.sound(reference.path) if moving and container and container.streams("audio") else None
    )
    whole_file = files.video(reference.path).times.end + Fraction(1)
    spec = ClipSpec(
        num_frames=None if moving else 1,
        size=how.size,
        sample_rate=own.rate if own else None,
        channels=min(own.channels, 2) if own else 1,
        max_frame_error=whole_file,  # a reference is taken as it plays, with stalls and gaps
        max_audio_gap=whole_file,
    )
    record = Record(reference.path, end=seconds)
    planner = Planner(record, spec, probe(files, record, spec))
    (clip,) = read_planned(files, planner, [planner.plan("first", Randomness((0,)))])
    return LoadedReference(
        type=reference.type,
        video=clip.video,
        fps=clip.fps if moving else None,
        audio=clip.audio,
        audio_valid=clip.audio_valid,
        sample_rate=clip.sample_rate,
    )
