"""Refuse a spec that asks a pack for something that the pack did not keep."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from avsync.clips.inputs import PlanInputs
from avsync.errors import FrameRateError, PackMismatchError
from avsync.fields import height_and_width
from avsync.framing.geometry import Geometry
from avsync.framing.original import to_original
from avsync.history import Original
from avsync.media.packs.readers import PackedSound
from avsync.record import Record, track_history
from avsync.spec import ArrayTrack, AudioTrack, ClipSpec, ImageTrack, Track
from avsync.spec.clip import clip_rate, part_from_json
from avsync.spec.stored import changed_fields
from avsync.timeline.exact import decimal, exact

_SAME_RATE = Fraction(1002, 1000)  # which takes 29.97 for 30
_SAME_SCALE = 1.02
_ROUNDED_PIXELS = 2


def _mismatch(kept: str, asked: str) -> PackMismatchError:
    return PackMismatchError(
        f"the pack was made with {kept}, but the spec asks for {asked}. Pack the originals again "
        "with this spec, or load them directly."
    )


def packed_kind(record: Record, name: str) -> Track | None:
    """Return the kind that a pack stored the track as, or None if any kind can load it."""
    stored = track_history(record, name).packed_as
    kind: Track | None = part_from_json(stored) if stored else None
    return kind


def rate_from_pack(spec: ClipSpec, rate: Fraction, original: Original) -> Fraction:
    """Return the clip rate from a pack at `rate`. Its original may pass the spec's gate for it."""
    original_rate = exact(original.fps or rate)
    try:
        fps = clip_rate(spec, rate)
    except FrameRateError:
        fps = clip_rate(spec, original_rate)
    if min(fps, original_rate) > rate * _SAME_RATE:
        raise _mismatch(f"fps={decimal(rate)}", f"fps={decimal(fps)}, which would repeat frames")
    return fps


def check_settings(record: Record, spec: ClipSpec, original: Original) -> None:
    """Raise if the pack dropped the sound, or rendered its pictures or a track otherwise."""
    if spec.sample_rate and original.kept_sample_rate == 0 and record.audio is None:
        raise _mismatch("sample_rate=None", f"sample_rate={spec.sample_rate}")
    for name, *alike in original.rendering:
        if getattr(spec, name) not in alike:
            raise _mismatch(f"{name}={alike[0]!r}", f"{name}={getattr(spec, name)!r}")
    for name in spec.tracks.keys() & record.tracks.keys():
        if (packed := packed_kind(record, name)) and not _serves(packed, spec.tracks[name]):
            raise _mismatch(f"track {name!r} as {_shown(packed)}", _shown(spec.tracks[name]))


def check_sound(spec: ClipSpec, inputs: PlanInputs, original: Original) -> None:
    """Raise if the spec asks for frequencies or a channel that the pack's sound has lost."""
    soundtracks = inputs.soundtrack, *inputs.sounds.values()
    if not any(one and isinstance(one.sound, PackedSound) for one in soundtracks):
        return
    kept, asked = original.kept_sample_rate, spec.sample_rate
    if kept and isinstance(asked, int) and asked > kept:
        raise _mismatch(f"sample_rate={kept}", f"sample_rate={asked}")
    if original.kept_channels and spec.channels > original.kept_channels:
        raise _mismatch(f"channels={original.kept_channels}", f"channels={spec.channels}")


def _serves(packed: Track, asked: Track) -> bool:
    if type(packed) is not type(asked):
        return False
    if isinstance(packed, ImageTrack):  # it is stored whole
        return True
    if (getattr(packed, "origin", None), getattr(asked, "origin", None)) == ("video", "segment"):
        return False
    if isinstance(packed, ArrayTrack) and isinstance(asked, ArrayTrack):
        return _meaning(packed) == _meaning(asked)
    if isinstance(packed, ArrayTrack | AudioTrack) or isinstance(asked, ArrayTrack | AudioTrack):
        return True
    kept, size = packed.size, asked.size
    if kept is None or size is None or size == "native":
        return kept == size
    return kept == "native" or all(np.less_equal(height_and_width(size), height_and_width(kept)))


def _meaning(kind: ArrayTrack) -> tuple[object, ...]:
    """Return what has to be equal for two kinds to read the same rows alike."""
    if kind.follows_sound:
        return kind.rate, kind.origin == "audio"
    return kind.holds, kind.normalized and kind.holds != "values"


def _shown(kind: Track) -> str:
    changed = ", ".join(f"{name}={value!r}" for name, value in changed_fields(kind).items())
    return f"{type(kind).__name__}({changed})"


def check_resolution(geometry: Geometry, inputs: PlanInputs, original: Original) -> None:
    """Raise if the crop would enlarge a picture that the pack has shrunk."""
    held, wanted = np.array(geometry.crop.size), np.array(geometry.content.size)
    if (wanted <= (held + _ROUNDED_PIXELS) * _SAME_SCALE).all():
        return
    baked, every_frame = inputs.baked(), np.arange(len(inputs.video.times))
    matrices = to_original(original, baked, every_frame if baked else every_frame[:1])
    if np.median(np.linalg.norm(matrices[:, :, :2], axis=1).max(1)) > _SAME_SCALE:
        height, width = geometry.source_size
        raise _mismatch(f"size={height, width}", f"size={geometry.size}, which would enlarge it")
