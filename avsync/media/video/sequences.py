"""Notice where a stream begins a sequence with other settings, as it does after a join.

FFmpeg's decoders carry things across such a change: they keep colour tags and quantiser tables
that the new settings lack, and drop waiting frames of the old size. A decoder that seeks past the
change has none of that. So one that reaches it is replaced, and a frame is the same either way.
"""

from __future__ import annotations

from avsync.media.containers import parameter_sets
from avsync.media.containers.packets import Packet
from avsync.media.containers.parameter_sets import Syntax

_H264_SPS = 7


class SequenceWatch:
    """Follows the keyframes of one decode, which starts with `extradata` and then `units`."""

    def __init__(self, codec: str, extradata: bytes | None, units: list[bytes]) -> None:
        self._codec, self.extradata = codec, extradata
        # HEVC's decoder starts afresh by itself.
        is_watched = codec in parameter_sets.CODECS and codec != "hevc"
        self._syntax = Syntax(codec, extradata) if is_watched else None
        self._current = self._sequence_in(units)

    def changes_at(self, keyframe: Packet) -> bool:
        """Return whether `keyframe` begins another sequence."""
        if self._syntax is None:
            return False
        content, is_new = memoryview(keyframe), False
        if keyframe.has_sidedata("new_extradata"):
            extradata = bytes(keyframe.get_sidedata("new_extradata"))
            if is_new := extradata != self.extradata:
                self.extradata, self._current = extradata, []
                self._syntax = Syntax(self._codec, extradata)
        if not self._syntax.may_have_settings(content):
            return is_new
        units = self._syntax.settings_in(lambda at, count: content[at : at + count])
        if not self._syntax.are_complete(units):
            return is_new
        previous, self._current = self._current, self._sequence_in(units)
        if previous:
            return previous != self._current
        return is_new or not self._syntax.repeat_the_header(self._current)

    def _sequence_in(self, units: list[bytes]) -> list[bytes]:
        if self._codec == "h264":  # its other sets may change at any frame
            units = [unit for unit in units if unit[0] & 31 == _H264_SPS][-1:]
        return [unit.rstrip(b"\0") for unit in units]
