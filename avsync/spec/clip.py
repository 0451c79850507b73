"""`ClipSpec`: everything that decides what a clip holds."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal, TypeAlias, get_args

from avsync.errors import SpecError
from avsync.fields import (
    FrozenMap,
    Size,
    instance_of,
    normalise,
    number,
    one_of,
    optional,
    picture_size,
    positive_rate,
    positive_seconds,
    whole,
)
from avsync.spec import stored
from avsync.spec.parts import ArrayTrack, AudioTrack, Follow, Mel, References, Track
from avsync.spec.presets import PRESETS, REQUIRED
from avsync.timeline.exact import Number, exact
from avsync.timeline.frame_rule import FrameRule
from avsync.timeline.looping import ShortVideo
from avsync.timeline.rates import grid_rate, stride_under_cap
from avsync.timeline.windows import Length, ShortClip

Crop: TypeAlias = Literal["center", "random", "pad", "stretch"]
Matrix: TypeAlias = Literal["bt601", "bt709", "by_size"]
Resampler: TypeAlias = Literal["soxr", "torchaudio"]

WITH_CONTEXT = "_with_context"  # ends the name of an audio track that has its context
_PARTS = {kind.__name__: kind for kind in (*get_args(Track), Follow, Mel, References)}


def _tracks(value: Any) -> FrozenMap[Track]:
    for name, track in dict(value).items():
        if not isinstance(name, str) or not isinstance(track, Track):
            raise TypeError(f"{name!r}: {track!r} is not a name with a track such as VideoTrack()")
    return FrozenMap(value)


def _before_and_after(value: Any) -> tuple[int, int]:
    before, after = map(whole(0), value)
    return before, after


def _frame_rule(value: Any) -> str:
    FrameRule.parse(value)
    return str(value).replace(" ", "")


@dataclass(frozen=True, kw_only=True, repr=False)
class ClipSpec:
    """What a clip holds. A spec is frozen and hashable, and can be stored as JSON or pickled.

    Attributes:
        num_frames: Frames in the clip. None takes all that fit.
        fps: The clip's exact frame rate, to which any source is retimed. None keeps the source's.
        stride: Source frames per clip frame. With `fps`, it needs `fps_tolerance`.
        max_fps: The stride is raised until the rate is at most this.
        fps_tolerance: Refuse sources whose rate / stride is further than this from `fps`.
            With `max_fps` and no `fps`, sources this far over the cap are retimed, not strided.
        frame_rule: The allowed frame counts, such as "4n", "4n+1" or "17n+5".
        short_clip: What to do if the source is too short. "error" raises `ShortClipError`.
            "shorten" takes the most frames that `frame_rule` allows. "hold" repeats the last frame
            with silence, and marks both. "spread" raises the clip's rate so that it runs from the
            first frame to the last, and cannot be used with `fps`.
        min_frames: The fewest real frames that "shorten", "hold" and "spread" accept.
        trim_head, trim_tail: Shares of the segment to leave out at either end.
        max_frame_error: Seconds that a frame may lie from its tick.
        gaps: "fill" loads through stalls, missing sound and mute files: frames are held, sound is
            silent, and both are False in the validity masks.
        clock: "audio" lets the sound set the length, for inference. The picture may then be a
            still, a shorter video, or absent.
        short_video: With that clock, "hold" a video's last frame, or "loop" it back and forth.
        size: (height, width), a short side, or None for the display size.
        portrait_size: The (height, width) for pictures that are no wider than high.
        crop: How to reach a (height, width): "center", "random", "pad" (black) or "stretch".
        upscale: False keeps a picture whose short side is already under a short-side `size`.
        follow: A window that moves with a face or a box, in place of `crop`.
        flip: The chance of a horizontal flip.
        face: Give the boxes and points of the face that `curate` tracked, under any crop.
        deinterlace: Remove the combing from frames that are flagged as interlaced. Frame times
            stay as they are.
        untagged_matrix: The colour matrix of video that names none. "by_size" is BT.709 for an HD
            main video, as in players, and BT.601 for smaller ones and for all tracks. "bt601" and
            "bt709" apply to every file.
        convert_gamut: Convert wide-gamut video, and stills with an ICC profile, to BT.709 or sRGB.
        sample_rate: "native" keeps the source's. None loads no audio.
        channels: 1 or 2.
        resampler: "torchaudio" equals a bare slice through `torchaudio.transforms.Resample`.
        max_audio_gap: Seconds of missing sound, in one piece, to fill with marked silence.
            None is the larger of one frame and 0.05.
        silent_last_frame: Let sound be missing for the last frame as well, for models whose audio
            stops where that frame begins.
        audio_context: Frames of real sound on either side, for `clip.audio_with_context`.
        mel: Mel features, for `clip.mel`.
        mel_windows: Frames (before, after) that each frame's own window of `mel` also covers,
            for `clip.mel_windows`.
        mismatch_gap: Load `clip.mismatched_audio`, from at least this many seconds away.
        motion_frames: Frames before the clip, for `clip.motion`.
        reference_window: Load a second window that does not overlap the clip.
        tracks: The record's tracks to load, by name.
        references: How to load the record's references. None loads none.
    """

    num_frames: int | None = None
    fps: Number | None = None
    stride: int = 1
    max_fps: Number | None = None
    fps_tolerance: Number | None = None
    frame_rule: str | None = None
    short_clip: ShortClip = "error"
    min_frames: int = 1
    trim_head: Number = 0.0
    trim_tail: Number = 0.0
    max_frame_error: Number = 0.125
    gaps: Literal["error", "fill"] = "error"
    clock: Literal["video", "audio"] = "video"
    short_video: ShortVideo = "hold"

    size: int | Size | None = None
    portrait_size: Size | None = None
    crop: Crop = "center"
    upscale: bool = True
    follow: Follow | None = None
    flip: float = 0.0
    face: bool = False
    deinterlace: bool = True
    untagged_matrix: Matrix = "by_size"
    convert_gamut: bool = True

    sample_rate: int | Literal["native"] | None = 16_000
    channels: int = 1
    resampler: Resampler = "soxr"
    max_audio_gap: Number | None = None
    silent_last_frame: bool = False
    audio_context: int = 0
    mel: Mel | None = None
    mel_windows: tuple[int, int] | None = None
    mismatch_gap: Number | None = None

    motion_frames: int = 0
    reference_window: bool = False
    tracks: Mapping[str, Track] = field(default_factory=FrozenMap)
    references: References | None = None

    def __post_init__(self) -> None:
        normalise(
            self,
            num_frames=optional(whole(1)),
            fps=optional(positive_rate),
            stride=whole(1),
            max_fps=optional(positive_rate),
            fps_tolerance=optional(number(0)),
            frame_rule=optional(_frame_rule),
            short_clip=one_of(*get_args(ShortClip)),
            min_frames=whole(1),
            trim_head=number(0, 1),
            trim_tail=number(0, 1),
            max_frame_error=number(0),
            gaps=one_of("error", "fill"),
            clock=one_of("video", "audio"),
            short_video=one_of(*get_args(ShortVideo)),
            size=optional(picture_size),
            portrait_size=optional(lambda value: picture_size(tuple(value))),
            crop=one_of(*get_args(Crop)),
            upscale=instance_of(bool),
            follow=optional(instance_of(Follow)),
            flip=number(0, 1),
            face=instance_of(bool),
            deinterlace=instance_of(bool),
            untagged_matrix=one_of(*get_args(Matrix)),
            convert_gamut=instance_of(bool),
            sample_rate=optional(lambda value: value if value == "native" else whole(1000)(value)),
            channels=one_of(1, 2),
            resampler=one_of(*get_args(Resampler)),
            max_audio_gap=optional(number(0)),
            silent_last_frame=instance_of(bool),
            audio_context=whole(0),
            mel=optional(instance_of(Mel)),
            mel_windows=optional(_before_and_after),
            mismatch_gap=optional(positive_seconds),
            motion_frames=whole(0),
            reference_window=instance_of(bool),
            tracks=_tracks,
            references=optional(instance_of(References)),
        )
        self._check_rates()
        self._check_length()
        self._check_sound()
        self._check_follow()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "face" not in state:  # pickled before 0.3.0: it opens as its JSON does
            vars(self).update(vars(stored.with_current_defaults(self)))

    def _check_rates(self) -> None:
        if self.fps is None:
            if self.fps_tolerance is not None and self.max_fps is None:
                raise SpecError("fps_tolerance needs the `fps` that sources are compared with.")
        elif self.stride != 1 and self.fps_tolerance is None:
            raise SpecError(
                "`fps` and `stride` both set the clip's rate. Drop `stride` to retime any source "
                "to `fps`, or add fps_tolerance to refuse sources whose rate / stride is not `fps`."
            )
        elif self.max_fps is not None and exact(self.fps) > exact(self.max_fps):
            raise SpecError(f"fps={self.fps} is over max_fps={self.max_fps}. Drop one of them.")

    def _check_length(self) -> None:
        if self.short_clip == "spread" and self.fps is not None:
            raise SpecError("short_clip='spread' changes the clip's rate, which `fps` forbids.")
        if exact(self.trim_head) + exact(self.trim_tail) >= 1:
            raise SpecError(
                "trim_head and trim_tail leave nothing. Each is the share to cut from its end, "
                "so 0.1 and 0.1 keep the middle 80%."
            )
        if self.num_frames is None:
            return
        rule = FrameRule.parse(self.frame_rule)
        below, above = rule.floor(self.num_frames), rule.ceil(self.num_frames)
        if below != self.num_frames:
            nearest = f"{below} or {above}" if below else above
            raise SpecError(
                f"num_frames={self.num_frames} breaks the rule {self.frame_rule}. Use {nearest}."
            )
        if self.min_frames > self.num_frames:
            raise SpecError(f"min_frames={self.min_frames} is over num_frames={self.num_frames}.")

    def _check_sound(self) -> None:
        if self.clock == "video" and self.short_video != "hold":
            raise SpecError("`short_video` applies only with clock='audio'.")
        if self.clock == "audio" and self.short_clip == "spread":
            raise SpecError("short_clip='spread' changes the rate, which clock='audio' forbids.")
        if self.mel_windows and self.mel is None:
            raise SpecError("`mel_windows` needs the `mel` features to cut them from.")
        sounds = [name for name, kind in self.tracks.items() if isinstance(kind, AudioTrack)]
        if taken := next((name for name in sounds if name + WITH_CONTEXT in self.tracks), None):
            raise SpecError(f"The name {taken + WITH_CONTEXT!r} is taken by track {taken!r}.")
        if self.sample_rate is None:
            arrays = [kind for kind in self.tracks.values() if isinstance(kind, ArrayTrack)]
            needs = {name: getattr(self, name) for name in ("audio_context", "mel", "mismatch_gap")}
            needs["clock='audio'"] = self.clock == "audio"
            needs["origin='audio'"] = any(kind.origin == "audio" for kind in arrays)
            needs["AudioTrack"] = sounds
            if name := next(filter(needs.get, needs), None):
                raise SpecError(f"`{name}` needs audio, but sample_rate is None.")
        elif self.mel is None:
            return
        elif self.sample_rate == "native":
            raise SpecError("Mel features need a fixed sample_rate, or their bands would vary.")
        elif self.mel.sample_rate not in (None, self.sample_rate):
            raise SpecError(f"These mel features need sample_rate={self.mel.sample_rate}.")
        elif not self.mel.fmin < (self.mel.fmax or self.sample_rate / 2) <= self.sample_rate / 2:
            raise SpecError(f"Mel needs fmin < fmax <= {self.sample_rate / 2:g} Hz.")

    def _check_follow(self) -> None:
        if self.follow is None:
            return
        if self.size is None or self.portrait_size or self.crop != "center":
            raise SpecError(
                "`follow` chooses the crop, and takes the window's shape from `size`. Give a "
                "size, and leave out `crop` and `portrait_size`."
            )
        kind = self.tracks.get(self.follow.track)
        if kind is None and self.follow.track == Follow.track:
            return
        if not isinstance(kind, ArrayTrack) or kind.holds == "values":
            raise SpecError(
                f"Follow(track={self.follow.track!r}) needs that track in the spec, as an "
                "ArrayTrack that holds 'boxes' or 'points'."
            )
        if self.follow.level and kind.holds == "boxes":
            raise SpecError("Follow(level=True) needs points, since a box does not show the eyes.")

    @property
    def follows_face(self) -> bool:
        """Whether the window follows the curated face, and not a track of the spec."""
        return self.follow is not None and self.follow.track not in self.tracks

    @classmethod
    def preset(cls, name: str, **overrides: Any) -> ClipSpec:
        """Return the spec that a published model trains on, with any fields replaced."""
        if name not in PRESETS:
            raise SpecError(f"There is no preset {name!r}. Choose from {', '.join(PRESETS)}.")
        values = PRESETS[name] | overrides
        for key, value in values.items():
            if value is REQUIRED:
                raise SpecError(f"The preset {name} leaves `{key}` to you. Pass it as well.")
        chooses_crop = values.get("crop", "center") != "center" or values.get("portrait_size")
        if "follow" not in overrides and (chooses_crop or values.get("size") is None):
            values.pop("follow", None)
        if "mel_windows" not in overrides and values.get("mel") is None:
            values.pop("mel_windows", None)
        return cls(**values)

    def to_json(self) -> str:
        """Return the fields that differ from the defaults, with a format version."""
        return stored.as_json(self)

    @classmethod
    def from_json(cls, text: str) -> ClipSpec:
        """Return the spec that `to_json` stored."""
        try:
            values = dict(json.loads(text))
            if values.pop("version", 1) > stored.FORMAT_VERSION:
                raise ValueError("it was written by a newer avsync, so upgrade")
            tracks = {name: _part(part) for name, part in values.pop("tracks", {}).items()}
            return cls(tracks=tracks, **{name: _part(value) for name, value in values.items()})
        except (TypeError, ValueError, KeyError, AttributeError) as error:
            raise SpecError(f"The JSON is not a ClipSpec: {error}") from None

    @property
    def fingerprint(self) -> str:
        """A short digest that is equal for equal specs, in every process and release."""
        return stored.fingerprint(self.to_json())

    def __repr__(self) -> str:
        changed = stored.changed_fields(self).items()
        shown = {k: stored.plain(v) if isinstance(v, Fraction) else v for k, v in changed}
        return f"ClipSpec({', '.join(f'{name}={value!r}' for name, value in shown.items())})"


def clip_rate(spec: ClipSpec, source_rate: Fraction) -> Fraction:
    """Return the frame rate of `spec`'s clips from a source at `source_rate`."""
    fps, cap, tolerance = (
        None if value is None else exact(value)
        for value in (spec.fps, spec.max_fps, spec.fps_tolerance)
    )
    if fps is None and cap and tolerance:
        return min(cap, source_rate / stride_under_cap(source_rate, spec.stride, cap + tolerance))
    return grid_rate(source_rate, fps=fps, stride=spec.stride, max_fps=cap, tolerance=tolerance)


def clip_length(spec: ClipSpec) -> Length:
    rule = FrameRule.parse(spec.frame_rule)
    return Length(spec.num_frames, spec.short_clip, spec.min_frames, rule)


def audio_gap_limit(spec: ClipSpec, fps: Fraction) -> Fraction:
    if spec.max_audio_gap is None:
        return max(1 / fps, Fraction(1, 20))
    return exact(spec.max_audio_gap)


def part_to_json(part: Track) -> str:
    return json.dumps(stored.plain(part), separators=(",", ":"), sort_keys=True)


def part_from_json(text: str) -> Any:
    return _part(json.loads(text))


def _part(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return _PARTS[value.pop("kind")](**value)
