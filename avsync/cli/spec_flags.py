"""The flags that make a `ClipSpec`, the same for every command."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from avsync.cli.flag_groups import Flag, flag_group
from avsync.errors import SpecError

if TYPE_CHECKING:
    from avsync.spec import ClipSpec

# Apart from the first three, each sets or switches off the field that it names.
_FLAGS: list[Flag] = [
    ("preset", str, "NAME", "Start from a model's spec, such as wan-s2v or infinitetalk."),
    ("spec", Path, "FILE", "Start from a file written by ClipSpec.to_json."),
    ("no_audio", bool, None, "Load no sound."),
    ("num_frames", int, "N", "Frames in a clip."),
    ("fps", str, "RATE", "The exact rate, such as 25 or 30000/1001."),
    ("stride", int, "N", "Source frames per clip frame."),
    ("max_fps", str, "RATE", "Raise the stride until the rate is at most this."),
    ("fps_tolerance", float, "FPS", "Refuse sources further than this from --fps."),
    ("frame_rule", str, "RULE", "Allowed frame counts, such as 4n+1."),
    ("short_clip", str, "POLICY", "error, shorten, hold or spread."),
    ("min_frames", int, "N", "The fewest real frames in a short clip."),
    ("trim_head", float, "SHARE", "Share of each video to leave out at its start."),
    ("trim_tail", float, "SHARE", "Share of each video to leave out at its end."),
    ("max_frame_error", float, "SECONDS", "How far a frame may be from its tick."),
    ("gaps", str, "POLICY", "error, or fill: hold stalls, silence missing sound, and mark both."),
    ("clock", str, "NAME", "video, or audio to let the sound set the length."),
    ("follow", bool, None, "Move the crop with the face that curate chose."),
    ("size", str, "HxW", "Height x width, such as 480x832, or one number for the short side."),
    ("crop", str, "MODE", "center, random, pad or stretch."),
    ("deinterlace", bool, None, "Remove the combing from interlaced video. It is the default."),
    ("no_deinterlace", bool, None, "Leave interlaced video combed."),
    ("no_convert_gamut", bool, None, "Leave wide-gamut colours unconverted."),
    ("untagged_matrix", str, "NAME", "For video that names none: bt601, bt709 or by_size."),
    ("sample_rate", str, "HZ", "Audio samples per second, or native."),
    ("channels", int, "N", "1 or 2."),
    ("max_audio_gap", float, "SECONDS", "Missing sound to fill with marked silence."),
]


def _build(fields: dict[str, Any]) -> ClipSpec:
    from avsync.spec import ClipSpec, Follow

    preset, file = fields.pop("preset", None), fields.pop("spec", None)
    if fields.pop("follow", False):
        fields["follow"] = Follow()
    for name in ("deinterlace", "convert_gamut"):
        if fields.pop(f"no_{name}", False):
            fields[name] = False
    if fields.get("sample_rate", "").isdecimal():
        fields["sample_rate"] = int(fields["sample_rate"])
    if fields.pop("no_audio", False):
        fields |= {"sample_rate": None, "audio_context": 0, "mel": None, "mismatch_gap": None}
        fields["mel_windows"] = None
    if "size" in fields:
        if not re.fullmatch(r"\d+([xX]\d+)?", fields["size"]):
            raise SpecError(f"--size {fields['size']} is not HEIGHTxWIDTH or a short side.")
        sides = tuple(map(int, fields["size"].lower().split("x")))
        fields["size"] = sides if len(sides) == 2 else sides[0]
    if preset and file:
        raise SpecError("Give --preset or --spec, not both.")
    if file:
        try:
            return replace(ClipSpec.from_json(file.read_text("utf-8")), **fields)
        except (OSError, UnicodeError) as error:
            raise SpecError(f"cannot be read ({error}). Check --spec.", str(file)) from None
    return ClipSpec.preset(preset, **fields) if preset else ClipSpec(**fields)


with_spec = flag_group("spec", "Clip spec", _FLAGS, _build)
