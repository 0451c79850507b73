"""Show a loaded clip: as an MP4 with sound, or as a filmstrip above its waveform."""

from __future__ import annotations

from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from avsync.arrays import Floats, Pixels
from avsync.clips.clip import ArrayClip
from avsync.errors import OutputError
from avsync.media.writing.writer import Mp4Writer
from avsync.storage.output import atomically
from avsync.timeline.audio import sample_count
from avsync.timeline.exact import runs_of

_WIDTH, _TALLEST, _LABEL, _WAVE = 1600, 240, 26, 150
_PAPER, _INK, _TRACE, _MARK, _FILLED = "white", "#222222", "#2563a8", "#d97706", "#fbd5d5"


def save_preview(clip: ArrayClip, path: Path) -> None:
    kind = path.suffix.lower()
    if kind not in (".mp4", ".png"):
        raise OutputError("a clip is written as .mp4 or .png. Change the suffix.", str(path))
    with atomically(path) as partial:
        if kind == ".png":
            filmstrip(clip).save(partial, "PNG")
        else:
            _write_mp4(clip, partial)


def _write_mp4(clip: ArrayClip, path: Path) -> None:
    """Write the clip with its tracks beside it. Its motion frames come first, in silence."""
    rows = _rows(clip)
    before = len(rows.pop("motion", ()))
    height = max(rows["video"].shape[2], 2) if rows["video"].size else _TALLEST
    sound = None if clip.audio is None else (clip.sample_rate or 0, len(clip.audio))
    frames = (_side_by_side(clip, rows, tick, height) for tick in range(-before, len(clip.video)))
    first = next(frames)
    with Mp4Writer(path, (first.shape[1], first.shape[2]), clip.fps, sound) as writer:
        if clip.audio is not None and clip.sample_rate:
            silence = sample_count(before, clip.fps, clip.sample_rate)
            writer.write_sound(0, np.pad(clip.audio, ((0, 0), (silence, 0))))
        for tick, frame in enumerate(chain([first], frames)):
            writer.write_frame(tick, frame)


def _rows(clip: ArrayClip) -> dict[str, Pixels]:
    """Return every picture of the clip as frames [T, C, H, W], by name."""
    rows = {"motion": clip.motion, "video": clip.video, "reference window": clip.reference_window}
    for name, track in clip.tracks.items():
        # A still has no time axis, and so neither has its mask.
        frames = track if clip.tracks_valid[name].ndim else track[None]
        if frames.ndim != 4 or frames.shape[1] not in (1, 3):
            continue
        if frames.dtype == np.uint8:
            rows[f"track {name}"] = frames
        elif frames.shape[1] == 1 and clip.track_contents.get(name) == "coordinates":
            rows[f"track {name}"] = _as_grey(frames)
    return {name: frames for name, frames in rows.items() if frames is not None}


def _as_grey(depths: Floats) -> Pixels:
    """Return depths as grey levels, from black for the least to white for the greatest."""
    depths = np.nan_to_num(depths, posinf=0, neginf=0)
    return np.asarray(255 * (depths - depths.min()) / (np.ptp(depths) or 1), np.uint8)


def _picture(frames: Pixels, tick: int) -> Image.Image:
    """Return the picture at a tick. A still serves every tick, and sound alone is black."""
    if not frames.size:
        return Image.new("RGB", (4 * _TALLEST // 3, _TALLEST))
    frame = frames[min(tick, len(frames) - 1)]
    return Image.fromarray(np.broadcast_to(frame, (3, *frame.shape[1:])).transpose(1, 2, 0))


def _side_by_side(clip: ArrayClip, rows: dict[str, Pixels], tick: int, height: int) -> Pixels:
    pictures = [_picture(frames, max(tick, 0)) for frames in rows.values()]
    if tick < 0 and clip.motion is not None:
        pictures = [_picture(clip.motion, tick), *(Image.new("RGB", p.size) for p in pictures[1:])]
    scaled = [p.resize((max(1, round(p.width * height / p.height)), height)) for p in pictures]
    return np.hstack(list(map(np.asarray, scaled))).transpose(2, 0, 1)


def filmstrip(clip: ArrayClip) -> Image.Image:
    """Return evenly spaced frames, each with a line to its instant in the sound.

    Motion frames, the reference window and tracks have rows of their own. What was filled in
    shows in red.
    """
    rows, count = _rows(clip), len(clip.video)
    rows["video"] = rows.pop("video")  # last, next to its sound
    width, height = _picture(clip.video, 0).size
    shown = min(count, max(4, int(np.ceil(_WIDTH * height / (_TALLEST * width)))), 16)
    cell = _WIDTH // shown
    thumb = cell - 2, max(1, min(_TALLEST, round((cell - 2) * height / width)))
    top = len(rows) * (thumb[1] + _LABEL)
    sheet = Image.new("RGB", (_WIDTH, top + (0 if clip.audio is None else _WAVE + _LABEL)), _PAPER)
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    _draw_wave(pen, clip, top)

    for row, (name, frames) in enumerate(rows.items()):
        y, places = row * (thumb[1] + _LABEL), min(shown, len(frames))
        for place in range(places):
            tick, middle = (2 * place + 1) * len(frames) // (2 * places), place * cell + cell // 2
            picture = ImageOps.contain(_picture(frames, tick), thumb)
            sheet.paste(picture, (middle - picture.width // 2, y))
            label, real = _caption(clip, name, tick)
            pen.text(
                (middle, y + thumb[1] + _LABEL - 6), label, _INK if real else "red", font, "ms"
            )
            if name == "video" and clip.audio is not None:
                x = tick * _WIDTH / count
                pen.line([(middle, top), (x, top + 12), (x, top + _WAVE)], _MARK)
    if clip.audio is not None:
        pen.text((4, sheet.height - 6), f"{float(clip.plan.start):.3f} s", _INK, font, "ls")
        pen.text((_WIDTH - 4, sheet.height - 6), f"{float(clip.plan.end):.3f} s", _INK, font, "rs")
    return sheet


def _caption(clip: ArrayClip, row: str, tick: int) -> tuple[str, bool]:
    """Return the text under a frame, and whether the frame is real."""
    if row == "video":
        real, plan = bool(clip.frames_valid[tick]), clip.plan
        return (
            f"{float(plan.frame_times[tick]):.2f} s, #{plan.frame_indices[tick]}"
            if real
            else "held",
            real,
        )
    masks = {"motion": clip.motion_valid, "reference window": clip.reference_window_valid}
    masks |= {f"track {name}": valid for name, valid in clip.tracks_valid.items()}
    mask = np.atleast_1d(np.asarray(masks[row]))
    return (row, True) if mask[tick] else (f"{row}, filled", False)


def _draw_wave(pen: ImageDraw.ImageDraw, clip: ArrayClip, top: int) -> None:
    if clip.audio is None or clip.audio_valid is None or not clip.audio.size:
        return
    mono = clip.audio.mean(axis=0)
    for first, stop in runs_of(~clip.audio_valid):
        left, right = (edge * _WIDTH / len(mono) for edge in (first, stop))
        pen.rectangle([left, top, right, top + _WAVE], _FILLED)
    edges = np.arange(_WIDTH) * len(mono) // _WIDTH
    gain, axis = 0.45 * _WAVE / max(float(np.abs(mono).max()), 1e-3), top + _WAVE / 2
    lows, highs = np.minimum.reduceat(mono, edges), np.maximum.reduceat(mono, edges)
    for x, (low, high) in enumerate(zip(lows.tolist(), highs.tolist(), strict=True)):
        pen.line([(x, axis - high * gain), (x, axis - low * gain)], _TRACE)
