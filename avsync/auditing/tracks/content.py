"""Compare a track with its video by what is in it, and word the result."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from avsync.auditing import findings
from avsync.auditing.findings import CONFIRMED, CORRECTED, NOT_MEASURED, Finding
from avsync.auditing.passages import Passages
from avsync.auditing.thresholds import Thresholds
from avsync.auditing.tracks import reading
from avsync.auditing.tracks.matching import Match, match_motion, match_pictures
from avsync.auditing.tracks.motion import Motion, Pair
from avsync.clips.opened import OpenedRecord
from avsync.clips.tracks.pairing import Pairing
from avsync.framing import baked
from avsync.spec import ArrayTrack, MaskTrack

# Tracks that may well stand still while the video moves.
_STILL_NAMES = re.compile(r"mask|matte|alpha|background|(?<![a-z])(bg|ref)", re.IGNORECASE)


@dataclass
class TrackSync:
    """What became of one track.

    Attributes:
        outcome: None for a track that has nothing to be in sync with, such as a still.
        evidence: For the report: the time to look at, and the match at each shift.
    """

    outcome: str | None = NOT_MEASURED
    found: list[Finding] = field(default_factory=list)
    evidence: dict[str, Any] | None = None


def has_motion(pairing: Pairing) -> bool:
    """Return whether the track holds pictures or coordinates that change with the video's."""
    kind = pairing.kind
    return pairing.follows_picture and not (isinstance(kind, ArrayTrack) and kind.holds == "values")


class TrackComparer:
    """Compares each track of a record with the `passages` of its video, which may be None."""

    def __init__(self, passages: Passages | None, limits: Thresholds) -> None:
        self._passages, self._limits = passages, limits
        self._video_motions: dict[bytes, Motion] = {}

    def compare(self, opened: OpenedRecord, name: str) -> TrackSync:
        """Decode the track, which raises if it is damaged, and return how it lies."""
        pairing = opened.pairing(name)
        kind, comparable = pairing.kind, has_motion(pairing)
        passages = self._passages if comparable else None
        paired = list(reading.paired_passages(pairing, passages)) if passages else []
        read = reading.read_coordinates if isinstance(kind, ArrayTrack) else reading.read_pictures
        motions = read(opened, pairing, [passage.in_track for passage in paired])
        if not paired:
            return TrackSync(NOT_MEASURED if comparable else None)

        pairs = list(map(Pair, map(self._video_motion, paired), motions))
        # Points are too sparse to condemn, and a track of its own size may show something else.
        if isinstance(kind, ArrayTrack) or kind.size is not None:
            if (match := match_motion(pairs)).verdict == "unrelated":
                return TrackSync()
        else:
            may_be_still = isinstance(kind, MaskTrack) or bool(_STILL_NAMES.search(name))
            match = match_pictures(pairs, self._limits.track_motion, may_be_still=may_be_still)
        if match.verdict == "unknown":
            return TrackSync()
        if match.verdict == "matches" and not match.shift:
            return TrackSync(CONFIRMED)

        times = opened.video.times
        step = float(1 / min(times.rate, pairing.times.rate if pairing.times else times.rate))
        at = float(times.time(int(paired[match.where[0]].in_video[match.where[1]])))
        evidence = {"at": at, "shift": match.shift, "scores": match.scores}
        if match.verdict == "matches" and baked.TRACK_NAME in opened.record.tracks:
            return TrackSync(NOT_MEASURED, [_baked_shift(pairing, match)], evidence)
        outcome = CORRECTED if match.verdict == "matches" else NOT_MEASURED
        return TrackSync(outcome, [_finding(pairing, match, step, at)], evidence)

    def _video_motion(self, passage: reading.Paired) -> Motion:
        if (key := passage.in_video.tobytes()) not in self._video_motions:
            self._video_motions[key] = passage.video_motion()
        return self._video_motions[key]


def _finding(pairing: Pairing, match: Match, step: float, at: float) -> Finding:
    """`step` is the seconds for which a shift of one stands, and `at` where the fault shows."""
    name, subject = pairing.name, f"{pairing.source.name}: track {pairing.name!r}"
    if match.verdict == "matches":
        return findings.correction(
            "track_offset",
            f"{subject} is {_frames_late(match.shift)} against its video.",
            -match.shift * step,
            track=name,
            shift_frames=match.shift,
            shift_ms=1000 * match.shift * step,
        )
    if match.verdict == "changes":
        return findings.error(
            "track_offset",
            f"{subject} drifts or jumps against its video: it is {_frames_late(match.shift)} at "
            f"first, and {_frames_late(match.later_shift)} at {at:.1f} s. Make the track again.",
            track=name,
            first_frames=match.shift,
            later_frames=match.later_shift,
        )
    if match.verdict == "displaced":
        return findings.error(
            "track_offset",
            f"{subject} is about {_frames_late(match.shift)} against its video, but the shift "
            "cannot be measured to the frame. Make the track again, or set its track_offsets.",
            track=name,
        )
    since = f" from {at:.1f} s" if any(match.where) else ""
    problem = {
        "blank": "is blank while its video moves",
        "frozen": f"is frozen{since} while its video moves",
        "unrelated": f"moves unlike its video at every shift up to {match.reach * step:.1f} s",
    }[match.verdict]
    return findings.error(
        "track_unrelated",
        f"{subject} {problem}. Make sure that it is the right file, or make it again. If it is "
        "meant to be so, set the threshold track_motion=255.",
        track=name,
    )


def _baked_shift(pairing: Pairing, match: Match) -> Finding:
    """Return the error for a pack that follows a face, where each frame has its own window."""
    return findings.error(
        "track_offset",
        f"{pairing.source.name}: track {pairing.name!r} is {_frames_late(match.shift)} against its "
        "video. The pack has cut it to a moving window, so no offset mends it. Check the pack's "
        "source, and pack the clean manifest.",
        track=pairing.name,
        shift_frames=match.shift,
    )


def _frames_late(frames: int) -> str:
    count = f"{abs(frames)} frame{'s' * (abs(frames) != 1)}"
    return f"{count} {'late' if frames > 0 else 'early'}" if frames else "in step"
