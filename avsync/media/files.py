"""The files that one load has open."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any, Self, TypeVar

import numpy as np
import soundfile

from avsync.errors import NoAudioError, NoVideoError, blaming
from avsync.media.array import ArrayFile
from avsync.media.audio.reader import AudioStream, Sound, SoundFile
from avsync.media.containers import headers
from avsync.media.containers.container import Container
from avsync.media.packs.readers import PackedSound, PackedVideo
from avsync.media.packs.stored_index import StoredIndex, read_index
from avsync.media.video.image import Pictures, read_still
from avsync.media.video.reader import Video
from avsync.media.video.stream import VideoStream
from avsync.record import Embedded, Source, source_name
from avsync.storage.sources import Input, open_input, reporting_io

T = TypeVar("T")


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
        """Puts `close` off: closing a file under a read that has timed out crashes FFmpeg."""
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
            with blaming(source_name(source)):
                self._opened[key] = open_it(), source
        opened: T = self._opened[key][0]
        return opened

    def _input(self, source: Source) -> Input:
        def open_it() -> Input:
            content = self._content(source)
            if isinstance(content, np.ndarray):
                raise NoAudioError("decoded frames have no sound. Set sample_rate=None.")
            return self._closing.enter_context(open_input(content, source_name(source)))

        return self._once("input", source, open_it)

    def _content(self, source: Source) -> Any:
        def fetch() -> Any:
            with reporting_io(source_name(source)):
                return source.fetch() if isinstance(source, Embedded) else source

        return self._once("content", source, fetch)

    def _head(self, source: Source) -> bytes:
        return self._once(
            "head", source, lambda: self._input(source).read_at(0, headers.HEAD_BYTES)
        )

    def _stored_index(self, source: Source) -> StoredIndex | None:
        return self._once(
            "index", source, lambda: read_index(self._input(source), self._head(source))
        )

    def container(self, source: Source) -> Container | None:
        """None for a still, or for frames that are already decoded."""

        def open_it() -> Container | None:
            if isinstance(self._content(source), np.ndarray) or headers.is_still(
                self._head(source)
            ):
                return None
            return self._closing.enter_context(closing(Container(self._input(source))))

        return self._once("container", source, open_it)

    def video(self, source: Source) -> Video:
        def open_it() -> Video:
            if isinstance(frames := self._content(source), np.ndarray):
                return Pictures(source_name(source), frames)
            if headers.is_sound_file(self._head(source)):
                raise NoVideoError("it is a sound file, which belongs in the record's `audio`.")
            if index := self._stored_index(source):
                return PackedVideo(self._input(source), index, self._threads)
            container = self.container(source)
            return (
                VideoStream(container, self._threads)
                if container
                else read_still(self._input(source))
            )

        return self._once("video", source, open_it)

    def sound(self, source: Source, stream: int | str | None = None) -> Sound:
        def open_it() -> Sound:
            if headers.is_sound_file(self._head(source)) and (file := self._sound_file(source)):
                file.check(stream)
                return file
            if stream is None and (index := self._stored_index(source)) and index.sound:
                return PackedSound(self._input(source), index, index.sound)
            if container := self.container(source):
                return AudioStream(container, stream)
            raise NoAudioError("a still has no sound. Set sample_rate=None.")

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
        encoded = not isinstance(self._content(source), np.ndarray)
        return encoded and self._head(source).startswith(np.lib.format.MAGIC_PREFIX)

    def array(self, source: Source) -> ArrayFile:
        return self._once("array", source, lambda: ArrayFile(self._input(source)))
