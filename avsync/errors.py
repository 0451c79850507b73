"""One exception class per cause. Messages name the file, the numbers and the remedy."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import ClassVar

from avsync.redaction import printable, redact


class AVSyncError(Exception):
    """Base of every avsync error.

    Each subclass can be built from a message alone, which is how a DataLoader re-raises a
    worker's error under its own type.
    """

    code: ClassVar[str] = "error"

    def __init__(self, message: str, source: str | None = None) -> None:
        self.message = redact(message)
        self.source = source and redact(source)
        super().__init__(self.message)

    def __str__(self) -> str:
        # A DataLoader puts a worker's whole traceback into the message, so its lines stay lines.
        message = "\n".join(map(printable, self.message.split("\n")))
        return f"{printable(self.source)}: {message}" if self.source else message


class SpecError(AVSyncError, ValueError):
    """A spec or an argument is wrong whatever the data, so the load is never retried."""

    code = "invalid_spec"


class MissingDependencyError(AVSyncError, ImportError):
    """An optional package is absent or does not import."""

    code = "missing_dependency"


class ManifestError(AVSyncError, ValueError):
    """A manifest or shard cannot be read, or is ambiguous."""

    code = "manifest"


class StateError(AVSyncError, ValueError):
    """A saved state or output folder belongs to another run, or to a newer avsync."""

    code = "state"


class FailureBudgetError(AVSyncError):
    """Too many records failed to load for the run to be worth continuing."""

    code = "failure_budget"


class WorkerError(AVSyncError, RuntimeError):
    """A loader's worker process cannot start, or keeps dying with no record to blame."""

    code = "worker"


class OutputError(AVSyncError):
    """A result cannot be written, as when the disk is full or it would overwrite an input."""

    code = "output"


class RecordError(AVSyncError):
    """Base of the errors that concern one record, so that another record may still load."""

    code = "record"


class InvalidRecordError(RecordError, ValueError):
    """A record's own fields are malformed or contradict each other."""

    code = "invalid_record"


class MissingFileError(RecordError):
    """The path or URL does not exist."""

    code = "missing_file"


class UnreadableFileError(RecordError):
    """The file exists, but cannot be read.

    The cause may be permissions (also 401 and 403), a failing disk or server, a shard that was
    rewritten, or a file that changed during the load.
    """

    code = "unreadable_file"


class ReadTimeoutError(RecordError):
    """The load ran past its `timeout`, or the server throttled it until then."""

    code = "timeout"


class EmptyFileError(RecordError):
    """The file has no bytes."""

    code = "empty_file"


class NotMediaError(RecordError):
    """The file is not a video, a sound or an image, but for example a playlist or an archive."""

    code = "not_media"


class TruncatedMediaError(RecordError):
    """The file ends before its own headers say it does. No part of it is loaded."""

    code = "truncated"


class CorruptMediaError(RecordError):
    """Data that the clip depends on is damaged."""

    code = "corrupt"


class UnsupportedMediaError(RecordError):
    """The file is valid, but uses a feature that avsync cannot reproduce faithfully.

    The message names the feature, such as encryption, a speed change or a codec with no decoder.
    """

    code = "unsupported"


class LimitError(RecordError):
    """The input is over a limit, and was refused before any memory was allocated for it.

    A frame may have the area of 8192 x 8192 pixels, a clip with its tracks 4 GiB, and a sound 16
    channels. An MP4 may nest its boxes 16 deep, and have 10,000 in one place. Its edit list may
    have 10,000 entries, and repeat a million frames. An array may have 16 dimensions and 1 TiB.
    """

    code = "over_limit"


class NoVideoError(RecordError):
    """The file has no picture."""

    code = "no_video"


class NoAudioError(RecordError):
    """The spec asks for sound and the record has none."""

    code = "no_audio"


class ShortAudioError(RecordError):
    """The sound starts too late or ends too early for the clip."""

    code = "short_audio"


class AudioGapError(RecordError):
    """Sound is missing inside the clip for longer than `max_audio_gap`."""

    code = "audio_gap"


class ShortClipError(RecordError):
    """The video or segment does not hold the requested window."""

    code = "short_clip"


class FrameRateError(RecordError):
    """The source's frame rate is further from the spec's `fps` than `fps_tolerance` allows."""

    code = "frame_rate"


class FrameGapError(RecordError):
    """No frame lies within `max_frame_error` of one of the clip's ticks."""

    code = "frame_gap"


class TrackError(RecordError):
    """A track is absent, malformed or too short, or the target to follow is not in view."""

    code = "track"


class PackMismatchError(RecordError):
    """The spec asks a pack for something that the pack did not keep."""

    code = "pack_mismatch"


class SyncError(RecordError):
    """What was decoded does not match what was planned."""

    code = "out_of_sync"


class CrashError(RecordError):
    """Loading the record killed or hung its worker process, and did so again when retried."""

    code = "crashed"


# These concern one window, so another window of the same record may still load.
WINDOW_ERRORS = (AudioGapError, FrameGapError, ShortAudioError, ShortClipError)


@contextmanager
def blaming(source: str) -> Iterator[None]:
    """Name `source` in record errors from code that does not know which file it works on."""
    try:
        yield
    except RecordError as error:
        error.source = error.source or redact(source)
        raise


def require(module: str, *, extra: str, purpose: str, hint: str = "") -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError, RuntimeError) as error:  # mismatched binaries raise all three
        raise MissingDependencyError(
            f"{purpose} needs {module}, which does not import ({error}). "
            f"Install avsync's `{extra}` extra. {hint}".strip()
        ) from error
