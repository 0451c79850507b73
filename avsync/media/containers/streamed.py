"""Sound files that were written to a pipe, whose headers could not be given their size.

FFmpeg reads such WAV, CAF, AU and FLAC files as they are, but not RF64, Wave64 and AIFF.
"""

from __future__ import annotations

import re

from avsync.media.containers.views import WithHeader
from avsync.storage.sources import Input

# Each matches a header up to its last size, if the sizes are unset.
_UNSET_SIZES = {
    "RF64": re.compile(rb"RF64.{4}WAVEds64.{12}\0{8}.*?data\xff{4}", re.DOTALL),
    "Wave64": re.compile(rb"riff.{12}\xff{8}.*?data\xf3\xac.{10}\xff{7}\x7f", re.DOTALL),
    "AIFF": re.compile(rb"FORM\0{4}AIF[FC].*?SSND\0{4}", re.DOTALL),
}


def with_true_sizes(data: Input, head: bytes) -> Input:
    """Return `data`, whose first bytes are `head`, with any unset size filled in."""
    for kind, pattern in _UNSET_SIZES.items():
        if unset := pattern.match(head):
            header, size = bytearray(unset[0]), data.size - unset.end()
            if kind == "AIFF":
                header[4:8] = min(data.size - 8, 0xFFFFFFFF).to_bytes(4)
                header[-4:] = min(size, 0xFFFFFFFF).to_bytes(4)
            elif kind == "Wave64":  # its sizes include a chunk's 24 bytes of header
                header[16:24] = data.size.to_bytes(8, "little")
                header[-8:] = (size + 24).to_bytes(8, "little")
            else:
                header[20:36] = (data.size - 8).to_bytes(8, "little") + size.to_bytes(8, "little")
            return WithHeader(data, bytes(header))
    return data
