"""Judge from their pictures whether a track can belong to a video at all.

Every rule here errs towards the track. A sparse drawing, a small mask or a jittery depth map may
match its video's motion poorly and still be right.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from avsync.auditing.tracks.motion import Motion, Pair, Values, gradients, moving_mean, per_cell

# In grey levels, of 255.
_CODING_NOISE, _KEYFRAME_NOISE = 8, 24  # by which an encoder changes a pixel that stands still
_SETTLED = 0.1  # by which it changes a cell from frame to frame, once it has settled
_LIVELY = 2  # a change of a cell from frame to frame that is clearly motion
_CLEAR_CHANGE, _STRONG_CHANGE = 8, 24  # of a cell's mean
_FLAT = _EDGE = 2

_SAMPLED_FRAMES = 6
_LONG_FREEZE = _LIVELY_STEPS = 24  # frames
_SAME_OUTLINES, _EDGE_MAP = 0.25, 0.3  # correlations
_LEAST_COVER, _DENSE, _VERY_DENSE = 0.2, 0.33, 0.45  # shares of the cells


def stillness(pairs: Sequence[Pair], *, may_be_still: bool) -> Literal["blank", "frozen"] | None:
    """Return "blank" or "frozen" if the track shows nothing, or stands still when it should not.

    A mask may stand still or be all white. Only one that marks nothing is blank.
    """
    track = np.concatenate([pair.track.grey for pair in pairs])
    if (contrast := np.ptp(track)) <= _FLAT:
        return "blank" if track.mean() < 128 or not may_be_still else None
    settled = np.median(np.concatenate([pair.track.amount.max(1) for pair in pairs])) <= _SETTLED
    # Small dots are faint in a thumbnail, but when they move they change by all that they have.
    noise = min(_KEYFRAME_NOISE if settled else _CODING_NOISE, contrast / 3)
    if np.ptp(track, axis=0).max() > noise:
        return None
    if may_be_still or _looks_like_a_mask(track[0]):
        return None
    # A smooth depth map of a quiet scene changes by less than coding noise, but never settles.
    levels = _CLEAR_CHANGE if settled else 2 * _STRONG_CHANGE
    return "frozen" if any(_changed_share(p.video.grey, levels) >= 0.02 for p in pairs) else None


def frozen_stretch(pairs: Sequence[Pair]) -> tuple[int, int] | None:
    """Return the passage and frame where a dense track stops while the video moves on.

    A pose or a mask is empty once its subject has left, so sparse tracks may stop.
    """
    for number, pair in enumerate(pairs):
        is_settled = pair.track.amount.max(1) <= _SETTLED
        for first in range(0, len(is_settled) - _LONG_FREEZE + 1, _LONG_FREEZE // 4):
            stretch = slice(first, first + _LONG_FREEZE)
            settled = is_settled[stretch].mean()  # a keyframe stirs a frozen track for some frames
            stops = (settled > 0.75 and _misses_strong_motion(pair, stretch)) or (
                settled > 0.5 and _stops_following(pair, stretch)
            )
            if stops and _is_dense_control(_sampled([each.track for each in pairs])):
                return number, first
    return None


def _misses_strong_motion(pair: Pair, stretch: slice) -> bool:
    is_still = np.ptp(pair.track.grey[stretch], axis=0).max() <= _KEYFRAME_NOISE
    return is_still and _changed_share(pair.video.grey[stretch], _STRONG_CHANGE) >= 0.05


def _stops_following(pair: Pair, stretch: slice) -> bool:
    """Return whether the track ignores motion of the kind that it follows at other times."""
    video, track = pair
    stirs = track.amount.max(1)
    if (lively := stirs > _LIVELY).sum() < _LIVELY_STEPS:
        return False
    noise = max(_CODING_NOISE, np.median(stirs[lively]))
    where_it_moves = video.amount @ track.amount[lively].mean(0)
    return bool(
        np.ptp(track.grey[stretch], axis=0).max() <= noise
        and _changed_share(video.grey[stretch], _CLEAR_CHANGE) >= 0.02
        and np.median(where_it_moves[stretch]) >= np.median(where_it_moves[lively]) / 2
    )


def is_clearly_another(pairs: Sequence[Pair], *, may_be_still: bool) -> bool:
    """Return whether a track that matches at no shift is dense and lively enough to condemn."""
    video, track = (_sampled(side) for side in zip(*pairs, strict=True))
    cover = float(np.median(_covers(track)))
    video_activity, track_activity = (
        np.concatenate([motion.amount for motion in side]).mean(0)
        for side in zip(*pairs, strict=True)
    )
    # In a quiet video, failing to match says little, so only a dense track's outlines can tell.
    moving = sum(int(((pair.video.amount > 1).mean(1) >= 0.03).sum()) for pair in pairs)
    is_lively = moving >= _LIVELY_STEPS
    if cover < (_LEAST_COVER if is_lively else _VERY_DENSE):
        return False
    if video_activity.max() < 0.5 or track_activity.max() < 0.1:
        return False
    if (may_be_still or _looks_like_a_mask(track[0])) and not any(
        _changed_share(pair.track.grey, _CLEAR_CHANGE) for pair in pairs
    ):
        return False  # what seemed to move in it is coding noise
    # The less of the picture a track covers, the more it counts that it moves in the right places.
    if _correlation(np.sqrt(video_activity), np.sqrt(track_activity)) > 2 * (cover - 0.15):
        return False
    (video_strength, video_direction), (strength, direction) = map(_outlines, (video, track))
    if (traced := _correlation(video_strength, _detail(np.sqrt(track)))) >= _EDGE_MAP / 2:
        # A clear edge map of this scene would follow its pixels closely, so it is of another time.
        return traced >= _EDGE_MAP and moving >= 2 * _LIVELY_STEPS and cover >= _DENSE
    alike = _correlation(video_strength, strength), _correlation(video_direction, direction)
    return max(alike) < _SAME_OUTLINES


def _changed_share(grey: Values, levels: float) -> float:
    """Return the share of the cells that differ from the first frame by more than `levels`."""
    return float((per_cell(np.abs(grey - grey[0])).max(0) > levels).mean())


def _looks_like_a_mask(grey: Values) -> bool:
    """Return whether it is black but for solid white areas. Lines are grey in a thumbnail."""
    lit = grey[grey > _CODING_NOISE]
    return bool(len(lit)) and float((lit > 255 - 2 * _CODING_NOISE).mean()) > 0.5


def _is_dense_control(grey: Values) -> bool:
    covers = _covers(grey)
    return bool(covers.max() >= _VERY_DENSE) and not _looks_like_a_mask(grey[covers.argmax()])


def _sampled(motions: Sequence[Motion]) -> Values:
    chosen = (np.linspace(0, len(m.grey) - 1, _SAMPLED_FRAMES).astype(int) for m in motions)
    return np.concatenate([m.grey[frames] for m, frames in zip(motions, chosen, strict=True)])


def _covers(grey: Values) -> Values:
    """Return for each frame the share of its cells that have an edge or a slope in them."""
    marked = (np.hypot(*gradients(grey)) > _EDGE).astype(np.float32)
    return np.asarray((per_cell(marked) > 0).mean((1, 2)))


def _outlines(grey: Values) -> tuple[Values, Values]:
    """Return the strength of the edges, and their direction whichever side is the brighter."""
    across, down = gradients(grey)
    length = np.hypot(across, down)
    direction = np.stack([across**2 - down**2, 2 * across * down]) / (length + 2) ** 1.5
    return _detail(np.sqrt(length)), direction[..., 2:-2, 2:-2]


def _detail(values: Values) -> Values:
    """Return [T, H, W] less the mean around each pixel, and without its border."""
    smooth = moving_mean(values.shape[1], 7) @ values @ moving_mean(values.shape[2], 7).T
    return np.asarray((values - smooth)[:, 2:-2, 2:-2])


def _correlation(one: Values, other: Values) -> float:
    one, other = (values.ravel() - values.mean() for values in (one, other))
    return float(one @ other / np.sqrt(float(one @ one) * float(other @ other) + 1e-9))
