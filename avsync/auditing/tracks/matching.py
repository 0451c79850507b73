"""Find the shift at which a track moves as its video does, or that it belongs to no part of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from avsync.auditing.tracks import likeness
from avsync.auditing.tracks.motion import Pair, Values

TrackVerdict: TypeAlias = Literal[
    "matches", "changes", "displaced", "unrelated", "frozen", "blank", "unknown"
]

FEWEST_FRAMES = 12
_FARTHEST = 75  # frames either way, and at most half of a passage
_WINDOW = 32  # steps in which a shift of their own is looked for
_FEWEST_TO_REJECT = 24  # steps
# In standard errors: how far the best shift must lead every other, step by step. Less will do
# if the track is plainly this video's, since it then only has to beat its neighbours.
_DECISIVE_LEAD, _LEAD_IF_PLAIN = 2.5, 2.0
_SURELY_DISPLACED = 4.0  # the lead over no shift at all
_TINY = 1e-9


@dataclass(frozen=True)
class Match:
    """How a track lies against its video.

    Attributes:
        shift: The frames by which the track is late, if it "matches". If the shift "changes",
            it is the first one, and `later_shift` another. A "displaced" track is surely out of
            step, but its shift is known only roughly.
        scores: How well it matches at each shift from `-reach` to `reach`.
        where: The passage and the frame in it around which the finding shows best.
    """

    verdict: TrackVerdict
    shift: int = 0
    later_shift: int = 0
    scores: tuple[float, ...] = ()
    where: tuple[int, int] = (0, 0)

    @property
    def reach(self) -> int:
        return len(self.scores) // 2


class _Peak(NamedTuple):
    """The best shift, and in standard errors its height and its leads over others and over 0."""

    shift: int
    height: float
    lead: float
    lead_over_none: float
    steps: int

    @property
    def over_chance(self) -> float:
        # Neighbouring steps are not independent, so chance reaches higher in a longer record.
        return self.height - min(2.4 + 0.25 * float(np.sqrt(self.steps)), 6.5)

    @property
    def is_decisive(self) -> bool:
        needed = _LEAD_IF_PLAIN if self.over_chance >= 0.5 else _DECISIVE_LEAD
        return self.over_chance >= 0 and self.lead >= needed


def match_motion(pairs: Sequence[Pair]) -> Match:
    """Return the track's shift, or "changes", or "unrelated" if it moves alike at no shift.

    A track may move too little or too roughly to match, so "unrelated" alone condemns nothing.
    """
    reach = min(_FARTHEST, min(len(pair.video.amount) for pair in pairs) // 2)
    # The last part of a signature alone withstands flicker, and all parts together say more.
    by_part = [_products(pair, reach) for pair in pairs]
    options = [[parts.mean(0) for parts in by_part], [parts[-1] for parts in by_part]]
    peaks = [_peak(np.concatenate(option)) for option in options]
    chosen = int(not peaks[0].is_decisive and peaks[1].is_decisive)
    passages, peak = options[chosen], peaks[chosen]
    scores = tuple(np.concatenate(passages).mean(0).astype(float).round(4).tolist())

    windows = [
        ((number, int(steps[len(steps) // 2])), _peak(products[steps]))
        for number, products in enumerate(passages)
        for steps in np.array_split(np.arange(len(products)), max(1, len(products) // _WINDOW))
    ]
    decided = [
        (where, own.shift)
        for where, own in windows
        if own.is_decisive and own.lead >= _DECISIVE_LEAD
    ]
    if others := [(where, shift) for where, shift in decided if shift != decided[0][1]]:
        return Match("changes", decided[0][1], others[-1][1], scores, others[-1][0])
    where = max(windows, key=lambda window: window[1].lead)[0]
    if peak.is_decisive:
        return Match("matches", peak.shift, scores=scores, where=where)
    if peak.over_chance >= 1 and abs(peak.shift) > 1 and peak.lead_over_none >= _SURELY_DISPLACED:
        return Match("displaced", peak.shift, scores=scores, where=where)
    is_related = bool(decided) or peaks[0].over_chance >= 0 or peak.steps < _FEWEST_TO_REJECT
    return Match("unknown" if is_related else "unrelated", scores=scores, where=where)


def match_pictures(pairs: Sequence[Pair], least_motion: float, *, may_be_still: bool) -> Match:
    """Like `match_motion`, but a track is called wrong only if its pictures bear that out too.

    Args:
        least_motion: The grey levels by which the video must change for that.
        may_be_still: Whether the track is a mask or the like, which need not move.
    """

    def unless_quiet(wrong: Match) -> Match:
        moves = any(np.ptp(pair.video.grey, axis=0).max() > least_motion for pair in pairs)
        return wrong if moves else Match("unknown")

    match = match_motion(pairs)
    fault = match.verdict != "matches" and likeness.stillness(pairs, may_be_still=may_be_still)
    if fault:
        return unless_quiet(Match(fault))
    if not may_be_still and (where := likeness.frozen_stretch(pairs)):
        return unless_quiet(Match("frozen", where=where))
    if match.verdict != "unrelated":
        return match
    is_another = likeness.is_clearly_another(pairs, may_be_still=may_be_still)
    return unless_quiet(match) if is_another else Match("unknown")


def _products(pair: Pair, reach: int) -> Values:
    """Return [parts, steps, shifts]: each step of the video times the track's at each shift."""
    parts = [
        np.pad(video @ track.T, ((0, 0), (reach, reach)))
        for video, track in zip(pair.video.signature, pair.track.signature, strict=True)
    ]
    shifted = sliding_window_view(np.stack(parts), 2 * reach + 1, axis=2)
    steps = np.arange(shifted.shape[1])
    return np.asarray(shifted[:, steps, steps])


def _peak(products: Values) -> _Peak:
    steps, best = len(products), int(products.sum(0).argmax())
    own = products[:, best]
    gaps, none = own[:, None] - products, products.shape[1] // 2
    leads = gaps.mean(0) / (gaps.std(0) + _TINY) * np.sqrt(steps)
    height = own.sum() / np.sqrt(own @ own + _TINY)
    lead = float(np.delete(leads, best).min())
    return _Peak(best - none, float(height), lead, float(leads[none]), steps)
