"""The timestamps of an Ogg Vorbis stream that does not begin at zero, such as a radio recording.

The FFmpeg of PyAV 19 counts the packets of the first page from zero, and only the later ones from
the positions that the pages state. That would look like a gap after the first page.
"""

from __future__ import annotations

import re
import struct
from dataclasses import replace

import numpy as np

from avsync.media.containers.packets import UNSET, PacketTable

HEAD_BYTES = 1 << 20  # holds the first page of sound, also behind cover art or a keyframe
_PAGE = re.compile(rb"OggS\0.(.{12})", re.DOTALL)  # the group is its position and its stream
_LONGEST_BLOCK = 8192  # samples


def with_first_page_in_place(table: PacketTable, head: bytes) -> PacketTable:
    """Return the table with the first page's packets moved up to where that page says it ends."""
    first_page_ends: dict[int, int] = {}
    for position, stream in (struct.unpack("<qI", page) for page in _PAGE.findall(head)):
        if position > 0:
            first_page_ends.setdefault(stream, position)
    gaps = np.diff(table.pts) - table.durations[:-1]
    jumps = np.flatnonzero(gaps > _LONGEST_BLOCK)
    if not len(jumps) or (table.pts == UNSET).any():
        return table
    after = int(jumps[0]) + 1
    if int(table.pts[after]) not in first_page_ends.values():
        return table
    moved = table.pts + np.where(np.arange(len(table)) < after, gaps[after - 1], 0)
    # Packets are still recognised by `dts`, which keeps the demuxer's own timestamps.
    return replace(table, pts=moved, dts=table.pts, corrected_pts=True)
