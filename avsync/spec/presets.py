"""The clips that published models train on."""

from __future__ import annotations

from typing import Any

from avsync.spec.parts import Follow, ImageTrack, MaskTrack, Mel, VideoTrack

REQUIRED = object()  # stands for a field that the model leaves to the caller

# The models train on face crops. A record without a curated face is taken to be one already.
_FACE = Follow(required=False)

_LIP_CLIP = {
    "num_frames": 5,
    "fps": 25,
    "size": (96, 96),
    "follow": _FACE,
    "mel": Mel.preset("wav2lip"),
}

PRESETS: dict[str, dict[str, Any]] = {
    "wan-s2v": {"num_frames": 80, "frame_rule": "4n", "fps": 16, "motion_frames": 73},
    "infinitetalk": {
        "num_frames": 81,
        "frame_rule": "4n+1",
        "fps": 25,
        "audio_context": 2,
    },
    "ltx-2": {"num_frames": 121, "frame_rule": "8n+1", "channels": 2, "sample_rate": REQUIRED},
    "minimax-h3": {
        "num_frames": 124,
        "frame_rule": "17n+5",
        "fps": 24,
        "fps_tolerance": 0.5,
        "sample_rate": 32_000,
        "channels": 2,
        "resampler": "torchaudio",
    },
    "wan-animate": {
        "num_frames": 77,
        "frame_rule": "4n+1",
        "fps": 30,
        "sample_rate": None,
        "tracks": {
            "control": VideoTrack(),
            "face": VideoTrack(size=(512, 512)),
            "background": VideoTrack(fill=128),
            "mask": MaskTrack(fill=255),
            "ref": ImageTrack(),
        },
    },
    "latentsync": {
        "num_frames": 16,
        "fps": 25,
        "size": (256, 256),
        "follow": _FACE,
        "reference_window": True,
        "audio_context": 2,
    },
    "wav2lip": {**_LIP_CLIP, "reference_window": True, "mel_windows": (1, 3)},
    "syncnet": {**_LIP_CLIP, "mismatch_gap": 0.2},
}
