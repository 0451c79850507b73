"""Find where a record is damaged, after a planned clip has failed to decode."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise

import numpy as np

from avsync.arrays import Ints
from avsync.clips.inputs import PlanInputs
from avsync.clips.plan import AudioPlan, ClipPlan
from avsync.clips.sound import Soundtrack, spans_read
from avsync.errors import AudioGapError, CorruptMediaError, ShortAudioError, TruncatedMediaError
from avsync.media.video.reader import StaleIndexError, Video
from avsync.spec import ClipSpec
from avsync.timeline.audio import AudioSpan
from avsync.timeline.exact import runs_of
from avsync.timeline.windows import TimeRange

# What only decoding finds. Another window of the record may be free of it.
DAMAGE = (CorruptMediaError, TruncatedMediaError, AudioGapError, ShortAudioError)

_SOUND_PIECE = Fraction(1, 4)  # seconds, which are tried at a time


def frames_read(plan: ClipPlan, inputs: PlanInputs) -> Iterator[tuple[str | None, Video, Ints]]:
    """Yield each video that `plan` reads: its track's name or None, its reader, and its frames."""
    main = np.unique([*plan.motion_indices, *plan.frame_indices, *plan.reference_indices])
    yield None, inputs.video, main[main >= 0]
    for name, track in plan.tracks.items():
        if isinstance(source := inputs.pairings[name].source, Video):
            yield name, source, np.unique(track.indices)


def find_damage(plan: ClipPlan, spec: ClipSpec, inputs: PlanInputs) -> Iterator[TimeRange]:
    """Yield the times, on the video's clock, at which the files of `plan` do not decode."""
    times, shot = inputs.video.times, inputs.shot
    for name, video, wanted in frames_read(plan, inputs):
        for first, stop in _damaged_frames(video, wanted):
            frames = np.arange(shot.first, shot.stop)
            own = frames if name is None else inputs.pairings[name].of(frames)[0]
            if len(frames := frames[(first <= own) & (own < stop)]):
                yield times.time(frames[0]), times.time(frames[-1]) + 1 / times.rate
    for soundtrack, span, read in spans_read(plan, spec, inputs.soundtrack, inputs.sounds):
        yield from _damaged_sound(soundtrack, span, read)


def _damaged_frames(video: Video, wanted: Ints) -> Iterator[tuple[int, int]]:
    """Yield runs of frames, each from one that does not decode up to the next keyframe."""
    edges = np.union1d(video.keyframes, [0, len(video.times)]).tolist()
    for keyframe, stop in pairwise(edges):
        own = wanted[(keyframe <= wanted) & (wanted < stop)]
        reached = keyframe
        try:
            for decoded in video.decode(np.arange(keyframe, own[-1] + 1)) if len(own) else ():
                reached = decoded.index + 1
        except StaleIndexError:
            raise
        except DAMAGE:
            yield reached, stop


def _damaged_sound(soundtrack: Soundtrack, span: AudioPlan, read: AudioSpan) -> Iterator[TimeRange]:
    """Yield the parts of `read` that raise an error, and those that decode to nothing.

    Args:
        span: The clip's own part of `read`.
    """
    times, (first, count, _) = soundtrack.times, read.with_filter_margin()
    step, missing = int(_SOUND_PIECE * times.rate), np.zeros(count, bool)
    # A window reads this far beyond its edges, and fails on any error there.
    margin = max(span.native_first - first, first + count - span.native_first - span.native_count)
    for at in range(0, count, step):
        length = min(step, count - at)
        try:
            missing[at : at + length] = ~soundtrack.sound.read(first + at, length, 1)[1]
        except DAMAGE:
            yield times.time(first + at - margin), times.time(first + at + length + margin)
    for begins, ends in runs_of(missing):
        if ends - begins > span.max_gap * times.rate:
            yield times.time(first + begins), times.time(first + ends)
