"""Find the changes of decoder settings that a seek would skip, reading as little as possible."""

from __future__ import annotations

from dataclasses import dataclass

from avsync.media.containers import parameter_sets
from avsync.media.containers.container import Container
from avsync.media.containers.parameter_sets import SettingsChanges, Syntax
from avsync.media.video.index import VideoIndex

_NONE = SettingsChanges()
_SAMPLE_HEAD = 4096  # bytes to fetch ahead of each keyframe of a remote file


@dataclass(frozen=True)
class _Survey:
    needs_scan: bool
    nbytes: int = 0


def changes_for(
    container: Container, index: VideoIndex, first: int, *, is_new: bool
) -> SettingsChanges | None:
    """Return the changes that matter to a decode from packet `first`. None if that is unknown.

    Args:
        is_new: Whether the decoder has seen nothing but the stream's start.
    """
    number, codec = index.stream, index.picture.codec
    if codec not in parameter_sets.CODECS:
        return _NONE
    if index.packets.settings is not None:
        return index.packets.settings
    # An MP4's sample table says nothing of what is in the samples.
    track = container.mp4_track(number)
    if not (track and track.has_several_descriptions):
        syntax = Syntax(codec, container.stream(number).codec_context.extradata)

        def settings_in(packet: int) -> list[bytes]:
            return syntax.settings_in(container.sample_reader(number, packet))

        def survey() -> _Survey:
            keyframes = index.keyframes.tolist()
            container.expect_heads(number, keyframes, _SAMPLE_HEAD)
            return _Survey(not all(syntax.repeat_the_header(settings_in(k)) for k in keyframes))

        if (is_new and not first) or syntax.are_complete(settings_in(first)):
            return _NONE
        # Each keyframe would cost a request. Muxers that leave settings in the samples leave them
        # in the first one too, which is at hand.
        if container.is_remote and not settings_in(0):
            return None
        if not container.remember("settings", survey).needs_scan:
            return _NONE
    return container.scanned(number).settings
