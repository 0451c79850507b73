"""The samples of a pack's sound that lie beyond full scale.

FLAC clips them, as a player would. Their true values are kept in blocks beside the stored index,
one for each piece of sound that has any.
"""

from __future__ import annotations

import zlib
from typing import IO

import numpy as np

from avsync.arrays import Wave
from avsync.media.packs.stored_index import StoredPackets

_PEAK = np.dtype([("sample", "<u4"), ("channel", "u1"), ("value", "<f4")])


class Peaks:
    """Collects the blocks in the empty file `blocks`."""

    def __init__(self, blocks: IO[bytes]) -> None:
        self.blocks = blocks
        self._rows: list[tuple[int, int, int, int]] = []

    def add(self, first: int, wave: Wave) -> None:
        """Keep the loud samples of the piece `wave`, which begins at sample `first`."""
        channels, samples = np.nonzero(np.abs(wave) > 1)
        if len(samples):
            rows = np.empty(len(samples), _PEAK)
            rows["sample"], rows["channel"] = samples, channels
            rows["value"] = wave[channels, samples]
            block = rows.tobytes()
            self._rows.append((first, self.blocks.tell(), len(block), zlib.crc32(block)))
            self.blocks.write(block)

    def packets(self, origin: int) -> StoredPackets | None:
        """Return the list of blocks, with samples counted from `origin`. None if there are none."""
        if not self._rows:
            return None
        starts, places, sizes, checksums = np.array(self._rows, np.int64).T
        return StoredPackets(starts - origin, places, sizes, checksums, starts[:0])


def restore_peaks(wave: Wave, block: memoryview, offset: int) -> None:
    """Write a block's samples into `wave`. The block's piece begins at its sample `offset`."""
    rows = np.frombuffer(block, _PEAK)
    samples = rows["sample"].astype(np.int64) + offset
    inside = (samples >= 0) & (samples < wave.shape[1])
    wave[rows["channel"][inside], samples[inside]] = rows["value"][inside]
