"""Changes from one frame to the next: hard cuts, jump cuts, and the flashes that look like them."""

from __future__ import annotations

import numpy as np

from avsync.arrays import Floats
from avsync.content.shots.thumbnails import Span, Thumbnails

_NEARBY_SECONDS = 0.25  # reaches the next new picture even where frames repeat, down to 4 fps
_NOISE = 2.0  # levels by which a pixel changes through coding alone

# A jump cut changes many pixels by more than they change in any frame nearby.
_BEYOND_MOTION = 2.0  # a dropped frame doubles the motion
_LEAST_SUDDEN_SHARE = 0.28  # of the pixels that change at all
_LEAST_SUDDEN_PIXELS = 20  # of 576; a blink or a twitch changes fewer
_LEAST_SUDDEN_ROWS = 7  # of 18; a subtitle or a name caption covers fewer
# The keyframe of a coarsely coded video also changes many pixels at once, but each only slightly.
_STRONG_CHANGE, _LEAST_STRONG_PIXELS = 10.0, 4

# In fast motion every pixel changes in every frame, so only the histogram shows a cut.
_LEAST_HISTOGRAM_CHANGE = 6.0
_BEYOND_USUAL_HISTOGRAM_CHANGE = 3.0
_UNRELATED = 0.35  # likeness

_SAME_PICTURE = 0.7  # likeness
_LONGEST_FLASH_SECONDS = 0.5
_LEAST_FLASH_LEVELS = 4.0


def find_cuts(thumbnails: Thumbnails) -> list[int]:
    """Return the first frame of each new shot."""
    if len(thumbnails) < 3:  # a change is sudden only beside another
        return []
    cuts = {*_cuts_by_pixels(thumbnails), *_cuts_by_histogram(thumbnails)}
    return sorted(cut for cut in cuts if not _is_change_of_light(thumbnails, cut))


def _cuts_by_pixels(thumbnails: Thumbnails) -> list[int]:
    old, new = thumbnails.pixels[:-1], thumbnails.pixels[1:]
    changes = (np.maximum(old, new) - np.minimum(old, new)).sum(1, dtype=np.uint16) / np.float32(3)
    totals, reach = changes.mean((1, 2)), thumbnails.frames_in(_NEARBY_SECONDS)
    cuts = []
    for step in np.flatnonzero(totals > _nearby(totals, reach).max(1)).tolist():
        before, after = changes[max(0, step - reach) : step], changes[step + 1 : step + 1 + reach]
        motion = np.maximum(before.max(0, initial=0), after.max(0, initial=0))
        sudden = changes[step] > _BEYOND_MOTION * motion + _NOISE
        least = max(_LEAST_SUDDEN_PIXELS, _LEAST_SUDDEN_SHARE * (changes[step] > _NOISE).sum())
        widespread = sudden.sum() >= least and sudden.any(1).sum() >= _LEAST_SUDDEN_ROWS
        if widespread and (changes[step] > _STRONG_CHANGE).sum() >= _LEAST_STRONG_PIXELS:
            cuts.append(step + 1)
    return cuts


def _cuts_by_histogram(thumbnails: Thumbnails) -> list[int]:
    changes = np.abs(np.diff(thumbnails.histograms(slice(None)), axis=0)).mean(1)
    # The two largest changes nearby may be other cuts, in a rapid montage.
    nearby = _nearby(changes, max(3, thumbnails.frames_in(2 * _NEARBY_SECONDS)))
    usual = np.sort(nearby)[:, -3]
    large = changes > np.maximum(_LEAST_HISTOGRAM_CHANGE, _BEYOND_USUAL_HISTOGRAM_CHANGE * usual)
    frames = (np.flatnonzero(large) + 1).tolist()
    return [frame for frame in frames if thumbnails.likeness(frame - 1, frame) < _UNRELATED]


def _nearby(values: Floats, reach: int) -> Floats:
    """Return [T, 2 * reach] of the values on either side of each, with zeros past the ends."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, reach), 2 * reach + 1)
    return np.delete(windows, reach, axis=1)


def _is_change_of_light(thumbnails: Thumbnails, frame: int) -> bool:
    """Return whether nearly all pixels change one way and the edges stay, as with a lamp."""
    change = thumbnails.difference(frame - 1, frame)
    one_way = np.abs(change.sum((1, 2))).sum() > 0.8 * np.abs(change).sum()
    return bool(one_way) and thumbnails.likeness(frame - 1, frame) > _SAME_PICTURE


def find_flashes(thumbnails: Thumbnails) -> list[Span]:
    """Return the frames that are suddenly brighter, after which the old picture comes back."""
    flashes, longest = [], thumbnails.frames_in(_LONGEST_FLASH_SECONDS)
    for before in np.flatnonzero(np.diff(thumbnails.brightness) > _LEAST_FLASH_LEVELS).tolist():
        histograms = thumbnails.histograms(slice(before, before + longest + 2))
        changes = np.abs(histograms - histograms[0]).mean(1)
        for later in np.flatnonzero(changes < 0.25 * np.maximum.accumulate(changes)).tolist():
            # While the camera moves, only the histogram comes back.
            same_levels = changes[later] < min(_LEAST_HISTOGRAM_CHANGE, changes[:later].max() / 8)
            if same_levels or thumbnails.likeness(before, before + later) > _UNRELATED:
                flashes.append((before + 1, before + later))
                break
    return flashes
