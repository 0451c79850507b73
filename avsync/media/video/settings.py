"""Find the changes of decoder settings that a seek would skip, reading as little as possible."""

from __future__ import annotations

from collections.abc import Iterator

from avsync.media.containers import parameter_sets
from avsync.media.containers.container import Container
from avsync.media.containers.parameter_sets import SettingsChanges, Syntax
from avsync.media.video.index import VideoIndex

_NONE = SettingsChanges()
_MOST_KEYFRAMES_UNPROMPTED = 256
_SAMPLE_HEAD = 4096  # bytes to fetch ahead of each keyframe of a remote file


def changes_for(
    container: Container, index: VideoIndex, first: int, decoded_to: int, *, careful: bool
) -> SettingsChanges | None:
    """Return the changes that matter to a decode from packet `first`. None if that is unknown.

    Args:
        decoded_to: The last packet that the decoder has seen, whose settings it may still hold.
        careful: Look at every keyframe, whatever that costs.
    """
    number, codec = index.stream, index.picture.codec
    if codec not in parameter_sets.CODECS:
        return _NONE
    if index.packets.settings is not None:
        return index.packets.settings
    # An MP4's sample table says nothing of what is in the samples.
    track = container.mp4_track(number)
    if not (track and track.has_several_descriptions):
        count = int(index.keyframes.searchsorted(max(first, decoded_to), "right"))
        unread = index.keyframes[index.survey.plain_keyframes : count].tolist()
        if not unread or not (first or decoded_to):
            return _NONE
        syntax = Syntax(codec, container.stream(number).codec_context.extradata)

        def settings_in(samples: list[int]) -> Iterator[list[bytes]]:
            return map(syntax.settings_in, container.sample_readers(number, samples))

        if syntax.are_complete(next(settings_in([first]))):
            return _NONE
        # Muxers that leave settings in the samples leave them in the first one too. So a file
        # without any there is spared a request for each keyframe, or a great many seeks.
        is_costly = container.is_remote or len(unread) > _MOST_KEYFRAMES_UNPROMPTED
        if is_costly and not careful and not next(settings_in([0])):
            return None
        container.expect_heads(number, unread, _SAMPLE_HEAD)
        if all(map(syntax.repeat_the_header, settings_in(unread))):
            index.survey.plain_keyframes = count
            return _NONE
    return container.scanned(number).settings
