"""Ogg files that were joined byte by byte, as recordings of web radio are.

Each link of such a chain has its own header and its own clock, so it is read as a file of its own.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import accumulate, pairwise

import numpy as np

from avsync.arrays import Ints
from avsync.errors import UnsupportedMediaError
from avsync.media.audio.reader import AudioStream, Piece, Sound
from avsync.media.containers.container import Container
from avsync.media.containers.views import Part
from avsync.storage.sources import Input
from avsync.timeline.anchoring import covered_ranges

_FIRST_PAGE = b"OggS\0\x02" + bytes(8)  # its flag, and a position of zero
_BLOCK_BYTES = 1 << 20


def is_chained(container: Container) -> bool:
    """Return whether it is an Ogg file of sound, whose clock restarts or header changes."""
    if container.format != "ogg" or container.streams("video"):
        return False
    if len(sounds := container.streams("audio")) != 1:  # several streams have several first pages
        return False
    try:
        packets = container.table(sounds[0].index)
    except UnsupportedMediaError:  # FFmpeg stops at a link with other channels or another rate
        return True
    stamps = packets.stamps()
    return bool(packets.format_changes or (stamps is not None and (np.diff(stamps) < 0).any()))


def _link_starts(data: Input) -> Ints:
    found = [
        at + page.start()
        for at in range(0, data.size, _BLOCK_BYTES)
        for page in re.finditer(_FIRST_PAGE, data.read_at(at, _BLOCK_BYTES + len(_FIRST_PAGE)))
    ]
    return np.union1d([0], found).astype(np.int64)


class ChainedSound(Sound):
    """The links of a chained Ogg file, one after another. `opened` closes their demuxers."""

    def __init__(
        self, data: Input, whole: Container, choice: int | str | None, opened: ExitStack
    ) -> None:
        starts = whole.remember("links", lambda: _link_starts(data)).tolist()
        self._links = links = [
            AudioStream(opened.enter_context(closing(Container(Part(data, *span)))), choice)
            for span in pairwise([*starts, data.size])
        ]
        self.name, self.codec, self.rate = data.label, links[0].codec, links[0].rate
        self.channels, self.origin = max(link.channels for link in links), links[0].origin
        if other := next((link.rate for link in links if link.rate != self.rate), None):
            raise UnsupportedMediaError(
                f"it joins Ogg files of {self.rate} and {other} Hz. Re-encode them at one rate."
            )
        self._firsts = [0, *accumulate(link.present[-1][1] for link in links[:-1])]
        firsts, stops = np.concatenate(
            [np.add(link.present, first) for link, first in zip(links, self._firsts, strict=True)]
        ).T
        self.present = covered_ranges(firsts, stops - firsts)

    def _pieces(self, first: int, stop: int) -> Iterator[Piece]:
        for link, begins in zip(self._links, self._firsts, strict=True):
            for at, wave, names in link._pieces(first - begins, stop - begins):  # noqa: SLF001
                yield begins + at, wave, names
