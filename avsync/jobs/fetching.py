"""Fetch a remote record's bytes before a job's worker comes to it."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from avsync.clips.opened import NO_DEADLINE, OpenedRecord
from avsync.errors import RecordError
from avsync.record import ByteRange, Record
from avsync.storage.remote.file import SMALL_FILE
from avsync.storage.sources import open_input, requesting_together
from avsync.storage.urls import is_remote, sources_of


def expect_record(record: Record, *, decoding: bool) -> None:
    """Request the headers of the record's video and, if it will be decoded, its segment."""
    is_whole = record.start is None and record.end is None
    for source in sources_of(record) if decoding else ():
        if is_remote(source) and isinstance(source, str | ByteRange):
            with suppress(RecordError), open_input(source) as data:
                if is_whole or data.size <= SMALL_FILE:
                    data.expect(0, data.size)
    with OpenedRecord(record, options=NO_DEADLINE) as opened, requesting_together():
        segment = opened.segment
        if decoding and not is_whole:
            opened.video.expect(np.arange(segment.first, segment.stop))
            with suppress(RecordError):  # it may have no sound
                span = opened.soundtrack.times.between(segment.start, segment.end)
                opened.soundtrack.sound.expect(span.native_first, span.native_count)
