"""`avsync.open`: plan clips without decoding them, and read them one by one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Self, TypeVar

from avsync.caching import cached_property
from avsync.clips.describe import MediaInfo, describe
from avsync.clips.opened import OpenedRecord, ReadOptions
from avsync.clips.plan import ClipPlan, Start, checked_start
from avsync.clips.randomness import Randomness
from avsync.errors import ReadTimeoutError, SpecError, SyncError
from avsync.fields import checked, instance_of, whole
from avsync.media.video.in_order import InOrder
from avsync.media.video.reader import Video
from avsync.record import Record, Source
from avsync.spec import AudioTrack, ClipSpec
from avsync.storage.deadline import DEFAULT_TIMEOUT
from avsync.storage.urls import StorageOptions, with_options
from avsync.tensors.clip import Clip, as_tensors, default_threads

T = TypeVar("T")


class ClipReader:
    """A record that `avsync.open` has opened. Use it from one thread, and close it after."""

    def __init__(self, source: Record | Source, spec: ClipSpec, options: ReadOptions) -> None:
        self._options, self._opened = options, OpenedRecord(source, spec, options)
        self._is_closed = False
        self._in_order: dict[Video, InOrder] = {}
        self._shared_frames: int | None = None  # between two windows, once a sweep has begun
        try:
            self._run(lambda opened: opened.files.container(opened.record.video))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"ClipReader({self._opened.record.name!r}, {self._opened.spec})"

    def close(self) -> None:
        self._is_closed = True
        self._in_order.clear()
        self._opened.files.close()

    @cached_property
    def info(self) -> MediaInfo:
        """The streams of the record's video file, as `avsync info` prints them."""
        return self._run(describe)

    def plan(self, start: Start = "first", *, seed: int | None = None) -> ClipPlan:
        """Return the frames and samples of the clip that `load_clip` would give, undecoded."""
        start, randomness = checked_start(start), Randomness.from_seed(seed)
        return self._run(lambda opened: opened.plan(start, randomness))

    def sweep(self, overlap: int = 0, *, seed: int | None = None) -> Iterator[ClipPlan]:
        """Return windows on one grid, each `num_frames - overlap` ticks after the one before.

        The last is padded, and marked. All share one crop and flip, which `seed` fixes. Reading
        them in order decodes each frame once.
        """
        overlap, randomness = checked("overlap", overlap, whole(0)), Randomness.from_seed(seed)
        windows = self._run(lambda opened: opened.grid(overlap))
        self._in_order.clear()
        spec = self._opened.spec
        # One more, since a frame may serve two ticks.
        self._shared_frames = overlap + spec.motion_frames + 1

        def plan_next(opened: OpenedRecord) -> ClipPlan | None:
            window = next(windows, None)
            return opened.plan_window(window, randomness) if window else None

        return iter(lambda: self._run(plan_next), None)

    def read(self, plan: ClipPlan) -> Clip:
        """Decode and validate one of this record's plans."""
        checked("plan", plan, instance_of(ClipPlan))

        def work(opened: OpenedRecord) -> Clip:
            _check_belongs(plan, opened)
            return as_tensors(opened.read([plan], through=self._reader_of)[0])

        return self._run(work)

    def _reader_of(self, video: Video) -> Video:
        if self._shared_frames is None:
            return video
        if video not in self._in_order or self._in_order[video].times is not video.times:
            # Deinterlacing takes each frame's two neighbours as well.
            each = 3 if self._opened.spec.deinterlace and video.picture.interlaced else 1
            self._in_order[video] = InOrder(video, self._shared_frames * each)
        return self._in_order[video]

    def _run(self, work: Callable[[OpenedRecord], T]) -> T:
        opened = self._opened
        if self._is_closed:
            raise SpecError("The record is closed. Use it inside its `with` block.", opened.name)
        try:
            return opened.run(work)
        except (ReadTimeoutError, KeyboardInterrupt):
            # The abandoned read may still be using the files, so the next call opens its own.
            self._in_order, self._opened = (
                {},
                OpenedRecord(opened.record, opened.spec, self._options),
            )
            opened.files.close()
            raise


def _check_belongs(plan: ClipPlan, opened: OpenedRecord) -> None:
    video, spec = opened.video, opened.spec
    times = zip(plan.frame_indices, plan.frame_times, strict=True)
    fits = (
        plan.geometry.source_size == video.picture.display_size
        and all(n < len(video.times) and video.times.time(n) == time for n, time in times)
        and plan.tracks.keys() == opened.tracks.keys()
        and plan.sounds.keys() == {n for n, k in spec.tracks.items() if isinstance(k, AudioTrack)}
        and (plan.audio is None) == (spec.sample_rate is None)
    )
    if not fits:
        raise SyncError(
            "the plan was made for another file or spec, or before this file's index was "
            "corrected. Plan the clip again."
        )


def open(
    source: Record | Source,
    spec: ClipSpec = ClipSpec(),
    *,
    timeout: float | None = DEFAULT_TIMEOUT,
    threads: int | None = None,
    storage_options: StorageOptions | None = None,
) -> ClipReader:
    """Open a record, to plan and read any number of its clips.

    Args:
        source: A record, or the path, URL or bytes of a video. With `clock="audio"`, also a sound.
        timeout: Seconds for each call.
        threads, storage_options: As for `load_clip`.
    """
    options = ReadOptions(timeout, default_threads() if threads is None else threads)
    return ClipReader(with_options(source, storage_options), spec, options)
