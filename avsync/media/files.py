"""The files that one load has open."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from fractions import Fraction
from typing import Any, Self, TypeVar

import numpy as np
import soundfile

from avsync.errors import (
    EmptyFileError,
    MissingFileError,
    NoAudioError,
    NoVideoError,
    RecordError,
    TrackError,
    UnreadableFileError,
    blaming,
)
from avsync.media import array
from avsync.media.array import ArrayFile
from avsync.media.audio.chained import ChainedSound, is_chained
from avsync.media.audio.reader import AudioStream, Sound, SoundFile
from avsync.media.containers import headers
from avsync.media.containers.container import Container
from avsync.media.packs.checked_arrays import with_checksums
from avsync.media.packs.readers import PackedSound, PackedVideo
from avsync.media.packs.stored_index import StoredIndex, read_index
from avsync.media.video import folder
from avsync.media.video.arrays import DenseArray
from avsync.media.video.image import (
    ASSUMED_RATE,
    Pictures,
    at_rate,
    read_image,
    read_transparent_avif,
)
from avsync.media.video.reader import Video
from avsync.media.video.stream import VideoStream
from avsync.record import Embedded, Source, source_name
from avsync.storage import places
from avsync.storage.sources import Input, open_input, reporting_io
from avsync.storage.urls import is_url

T = TypeVar("T")

_FILE_SUFFIXES = {*places.VIDEO_SUFFIXES, *places.IMAGE_SUFFIXES, *places.AUDIO_SUFFIXES, ".npy"}


class Files:
    """Opens each source once, picks its reader by content, and closes everything on exit."""

    def __init__(self, threads: int = 1) -> None:
        self._threads = threads
        self._opened: dict[object, Any] = {}
        self._closing, self._lock = ExitStack(), threading.Lock()
        self._users, self._closed = 0, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Delay `close` until the block ends. Closing a file during a read crashes FFmpeg."""
        with self._lock:
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
            if self._closed:
                self.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if not self._users:
                self._opened.clear()
                self._closing.close()

    def _once(self, role: Hashable, source: Source, open_it: Callable[[], T]) -> T:
        key = role, id(source) if isinstance(source, bytes) else source  # hashing bytes is slow
        if key not in self._opened:
            try:
                self._opened[key] = open_it(), source
            except RecordError:  # naming the source is too slow to do for every call
                with blaming(source_name(source)):
                    raise
        opened: T = self._opened[key][0]
        return opened

    def _input(self, source: Source) -> Input:
        def open_it() -> Input:
            content = self._content(source)
            if isinstance(content, np.ndarray):
                raise NoAudioError("decoded frames have no sound. Set sample_rate=None.")
            data = self._closing.enter_context(open_input(content, source_name(source)))
            return with_checksums(data)

        return self._once("input", source, open_it)

    def _content(self, source: Source) -> Any:
        def fetch() -> Any:
            with reporting_io(source_name(source)):
                return source.fetch() if isinstance(source, Embedded) else source

        return self._once("content", source, fetch)

    def encoded(self, source: Source) -> bytes | None:
        """Return the bytes of the source's file. A folder and decoded frames have none."""
        data = self._input(source) if self._is_file(source) else None
        return None if data is None else data.read_at(0, data.size)

    def _head(self, source: Source) -> bytes:
        return self._once(
            "head", source, lambda: self._input(source).read_at(0, headers.HEAD_BYTES)
        )

    def _stored_index(self, source: Source) -> StoredIndex | None:
        return self._once(
            "index", source, lambda: read_index(self._input(source), self._head(source))
        )

    def is_folder(self, source: Source) -> bool:
        return self._once("folder", source, lambda: self._folder_listing(source)) is not None

    def _folder_listing(self, source: Source) -> list[str] | None:
        """Return the names in a folder, or None if `source` is no folder."""
        if not isinstance(source, str):
            return None
        if not is_url(source):
            return folder.listing(source) if os.path.isdir(os.path.expanduser(source)) else None
        if places.suffix(source) in _FILE_SUFFIXES:
            return None
        # An object store has no folders to open, and a web server answers with an index page.
        with suppress(MissingFileError, EmptyFileError, UnreadableFileError):
            if not self._head(source).lstrip().startswith(b"<"):
                return None
        with suppress(MissingFileError, UnreadableFileError):
            names = folder.listing(source)
            return names if any(map(folder.is_frame, names)) else None
        return None

    def _is_file(self, source: Source) -> bool:
        return not (isinstance(self._content(source), np.ndarray) or self.is_folder(source))

    def container(self, source: Source) -> Container | None:
        """Return the source's demuxer. Pictures, folders and arrays have none."""

        def open_it() -> Container | None:
            if not self._is_file(source):
                return None
            if headers.is_still(head := self._head(source)) or array.is_numpy_file(head):
                return None
            self._stored_index(source)  # raises for a damaged pack, which is no plain file
            return self._closing.enter_context(closing(Container(self._input(source))))

        return self._once("container", source, open_it)

    def video(self, source: Source, rate: Fraction = ASSUMED_RATE) -> Video:
        """Return the source's frames. `rate` is for a folder or an array, which states none."""
        video = self._once("video", source, lambda: self._open_video(source))
        if video.has_clock or video.times.rate == rate:
            return video
        return self._once(("video", rate), source, lambda: at_rate(video, rate))

    def _open_video(self, source: Source) -> Video:
        if isinstance(frames := self._content(source), np.ndarray):
            return Pictures(source_name(source), frames)
        if isinstance(source, str) and self.is_folder(source):
            return folder.FrameFolder(source, self._once("folder", source, list))
        data, head = self._input(source), self._head(source)
        if headers.is_sound_file(head):
            raise NoVideoError("it is a sound file, which belongs in the record's `audio`.")
        if array.is_numpy_file(head):
            return DenseArray(self.array(source))
        if index := self._stored_index(source):
            return PackedVideo(data, index, self._threads)
        if head[4:12] == b"ftypavis" and (animation := read_transparent_avif(data)):
            return animation
        container = self.container(source)
        return VideoStream(container, self._threads) if container else read_image(data)

    def sound(self, source: Source, stream: int | str | None = None) -> Sound:
        def open_it() -> Sound:
            if self.is_folder(source):
                raise NoAudioError(
                    "a folder of frames has no sound. Give the record an `audio` sidecar, or set "
                    "sample_rate=None."
                )
            if headers.is_sound_file(self._head(source)) and (file := self._sound_file(source)):
                file.check(stream)
                return file
            if stream in (None, 0) and (index := self._stored_index(source)) and index.sound:
                return PackedSound(self._input(source), index, index.sound)
            if (container := self.container(source)) is None:
                raise NoAudioError("a still has no sound. Set sample_rate=None.")
            if is_chained(container):
                return ChainedSound(self._input(source), container, stream, self._closing)
            return AudioStream(container, stream)

        return self._once(("sound", stream), source, open_it)

    def _sound_file(self, source: Source) -> SoundFile | None:
        data = self._input(source)
        data.check_size(headers.declared_size(self._head(source)))
        try:
            file = self._closing.enter_context(closing(SoundFile(data)))
        except soundfile.LibsndfileError:
            return None
        return file if file.knows_length else None

    def is_array(self, source: Source) -> bool:
        """Return whether the source is for `array`, which reads it or says why it cannot."""
        name = source_name(source)
        return self._is_file(source) and array.is_array_file(self._head(source), name)

    def array(self, source: Source) -> ArrayFile:
        def open_it() -> ArrayFile:
            if not self._is_file(source):
                raise TrackError("it holds pictures, not rows. Load it as a track of pictures.")
            return array.open_array(self._input(source), self._head(source))

        return self._once("array", source, open_it)
