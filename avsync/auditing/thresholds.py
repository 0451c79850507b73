"""The limits that turn a measurement into a finding."""

from __future__ import annotations

from dataclasses import dataclass, fields

from avsync.fields import normalise, number


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    """How far a record may be from perfect before `check` reports it.

    Attributes:
        duration_difference: Seconds between the end of the sound and of the picture.
        audio_overhang: Seconds up to which sound that outlasts the picture is only a warning.
        track_difference: Seconds between the end of a track and of the video.
        sidecar_shift: Seconds between a sidecar and the embedded sound, or between an audio
            track and the record's sound.
        stream_offset: Seconds between the start of the sound and of the picture.
        silence_db: Sound whose peak stays under this many dBFS is silent.
        clipped_share: The share of samples at full scale.
        frozen_levels: A picture that nowhere changes by more than this, of 255, is frozen.
        frozen_share: A picture is not frozen if more than this share of it changes in most frames,
            as the noise of a camera on a quiet scene does.
        decord_error: Seconds by which decord's frames may miss their sound.
        lip_offset: Seconds between the lips and the voice.
        track_motion: A track is called blank, frozen or unrelated only if a part of its video
            changes by more than this, of 255.
    """

    duration_difference: float = 0.4
    track_difference: float = 0.2
    sidecar_shift: float = 0.02
    stream_offset: float = 0.05
    silence_db: float = -60.0
    clipped_share: float = 0.001
    frozen_levels: float = 8.0
    decord_error: float = 0.04
    lip_offset: float = 0.08
    audio_overhang: float = 0.65
    frozen_share: float = 0.1
    track_motion: float = 8.0

    def __post_init__(self) -> None:
        signed = {"silence_db": number(most=0)}
        normalise(self, **{f.name: number(0) for f in fields(self)} | signed)
