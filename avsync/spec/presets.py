"""The clips that published models train on."""

from __future__ import annotations

from typing import Any

from avsync.spec.parts import ImageTrack, MaskTrack, Mel, VideoTrack

REQUIRED = object()  # stands for a field that the model leaves to the caller

_LIP_CLIP = {"num_frames": 5, "fps": 25, "size": (96, 96), "mel": Mel.preset("wav2lip")}

PRESETS: dict[str, dict[str, Any]] = {
    "wan-s2v": {"num_frames": 80, "frame_rule": "4n", "fps": 16, "motion_frames": 73},
    "infinitetalk": {
        "num_frames": 81,
        "frame_rule": "4n+1",
        "fps": 25,
        "motion_frames": 9,
        "audio_context": 2,
    },
    "ltx-2": {"num_frames": 121, "frame_rule": "8n+1", "channels": 2, "sample_rate": REQUIRED},
    "minimax-h3": {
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
        "stride": 2,
        "sample_rate": None,
        "tracks": {
            "control": VideoTrack(),
            "face": VideoTrack(size=(512, 512)),
            "background": VideoTrack(fill=128),
            "mask": MaskTrack(fill=255),
            "ref": ImageTrack(),
        },
    },
    "latentsync": {"num_frames": 16, "fps": 25, "reference_window": True, "audio_context": 2},
    "wav2lip": {**_LIP_CLIP, "reference_window": True},
    "syncnet": {**_LIP_CLIP, "mismatch_gap": 0.2},
}
