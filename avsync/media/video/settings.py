"""Find the changes of decoder settings that a seek would skip.

A scan finds them all. But an MP4 is not scanned, and its sample table says nothing of what is in
the samples. So a survey reads their first bytes: of every sample in a small file, and of every
keyframe in a larger one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from time import monotonic

import numpy as np

from avsync.media.containers import parameter_sets
from avsync.media.containers.container import Container
from avsync.media.containers.parameter_sets import SettingsChanges, Syntax
from avsync.media.video.index import VideoIndex

_NONE = SettingsChanges()
_MOST_SAMPLES_IN_FULL = 4096
_HEAD_BYTES = 1024  # of a sample; enough to reach the picture, behind most encoders' notes
_KEYFRAMES_AT_ONCE = 32
# A mounted bucket would take a minute over the keyframes of an hour.
_MANY_KEYFRAMES, _SECONDS_FOR_MANY = 256, 0.5


def first_needed(container: Container, index: VideoIndex, first: int) -> int:
    """Return the packet from which on a decode from `first` reads the file, with its survey."""
    is_surveyed = _needs_survey(index) and _is_surveyed_in_full(container, index)
    return min(first, index.survey.plain) if is_surveyed else first


def changes_for(
    container: Container, index: VideoIndex, first: int, decoded_to: int, *, careful: bool
) -> SettingsChanges | None:
    """Return the changes that matter to a decode from packet `first`. None if that is unknown.

    Args:
        decoded_to: The last packet that the decoder has seen, whose settings it may still hold.
        careful: Finish the survey, whatever that costs.
    """
    if not _needs_survey(index):
        return index.packets.settings or _NONE
    track = container.mp4_track(index.stream)
    if track and track.has_several_descriptions:
        return container.scanned(index.stream).settings
    last = max(first, decoded_to)
    if not last or last < index.survey.plain:
        return _NONE
    survey = _Survey(container, index)
    if survey.syntax.are_complete(next(survey.settings_in([first]))):
        return None  # it needs none, but a used decoder may hold some
    for batch in survey.batches(last, careful=careful):
        if not survey.are_plain(batch):
            return container.scanned(index.stream).settings
        index.survey.plain = batch[-1] + 1
    return None if survey.gave_up else _NONE


def _needs_survey(index: VideoIndex) -> bool:
    return index.picture.codec in parameter_sets.CODECS and index.packets.settings is None


def _is_surveyed_in_full(container: Container, index: VideoIndex) -> bool:
    return container.is_small and len(index.packets) <= _MOST_SAMPLES_IN_FULL


class _Survey:
    """Looks for settings in the samples of an MP4."""

    def __init__(self, container: Container, index: VideoIndex) -> None:
        self._container, self._index, self.gave_up = container, index, False
        extradata = container.stream(index.stream).codec_context.extradata
        self.syntax = Syntax(index.picture.codec, extradata)

    def batches(self, last: int, *, careful: bool) -> Iterator[list[int]]:
        """Yield the samples up to `last` that are still to be looked at, unless it gives up."""
        container, index = self._container, self._index
        if _is_surveyed_in_full(container, index):
            yield list(range(index.survey.plain, last + 1))
            return
        low, high = np.searchsorted(index.keyframes, (index.survey.plain, last + 1))
        keyframes, deadline = index.keyframes[low:high].tolist(), math.inf
        # Muxers that leave settings in the samples leave them in the first one too. So only a file
        # that has some there is worth a request for each keyframe.
        if keyframes and not (careful or next(self.settings_in([0]))):
            if not container.is_at_hand:
                deadline = -math.inf
            elif len(keyframes) > _MANY_KEYFRAMES:
                deadline = monotonic() + _SECONDS_FOR_MANY
        for at in range(0, len(keyframes), _KEYFRAMES_AT_ONCE):
            if monotonic() > deadline:
                self.gave_up = True
                return
            yield keyframes[at : at + _KEYFRAMES_AT_ONCE]

    def are_plain(self, samples: list[int]) -> bool:
        """Return whether these samples have no settings but those of the header."""
        heads = self._container.sample_heads(self._index.stream, samples, _HEAD_BYTES)
        may_have = self.syntax.may_have_settings
        suspects = [sample for sample, head in zip(samples, heads, strict=True) if may_have(head)]
        return all(map(self.syntax.repeat_the_header, self.settings_in(suspects)))

    def settings_in(self, samples: list[int]) -> Iterator[list[bytes]]:
        readers = self._container.sample_readers(self._index.stream, samples)
        return map(self.syntax.settings_in, readers)
