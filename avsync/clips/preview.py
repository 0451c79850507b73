"""Show a loaded clip: as an MP4 with sound, or as a filmstrip above its waveform."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from avsync.clips.clip import ArrayClip
from avsync.errors import OutputError
from avsync.media.writer import Mp4Writer
from avsync.storage.output import atomically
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
    sound = None if clip.audio is None else (clip.sample_rate or 0, len(clip.audio))
    with Mp4Writer(path, clip.plan.geometry.size, clip.fps, sound) as writer:
        if clip.audio is not None:
            writer.write_sound(0, clip.audio)
        for tick, frame in enumerate(clip.video):
            writer.write_frame(tick, frame)


def filmstrip(clip: ArrayClip) -> Image.Image:
    """Evenly spaced frames, each with a line to its instant in the sound. Fill shows in red."""
    count, _, height, width = clip.video.shape
    shown = min(count, max(4, int(np.ceil(_WIDTH * height / (_TALLEST * width)))), 16)
    cell = _WIDTH // shown
    scale = min((cell - 2) / width, _TALLEST / height)
    thumb = max(1, round(width * scale)), max(1, round(height * scale))
    top = thumb[1] + _LABEL
    sheet = Image.new("RGB", (_WIDTH, top + (0 if clip.audio is None else _WAVE + _LABEL)), _PAPER)
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    _draw_wave(pen, clip, top)

    for place in range(shown):
        tick, middle = (2 * place + 1) * count // (2 * shown), place * cell + cell // 2
        picture = Image.fromarray(clip.video[tick].transpose(1, 2, 0))
        sheet.paste(picture.resize(thumb), (middle - thumb[0] // 2, 0))
        label = f"{float(clip.plan.frame_times[tick]):.2f} s, #{clip.plan.frame_indices[tick]}"
        real = clip.frames_valid[tick]
        pen.text((middle, top - 6), label if real else "held", _INK if real else "red", font, "ms")
        if clip.audio is not None:
            x = tick * _WIDTH / count
            pen.line([(middle, top), (x, top + 12), (x, top + _WAVE)], _MARK)
    if clip.audio is not None:
        pen.text((4, sheet.height - 6), f"{float(clip.plan.start):.3f} s", _INK, font, "ls")
        pen.text((_WIDTH - 4, sheet.height - 6), f"{float(clip.plan.end):.3f} s", _INK, font, "rs")
    return sheet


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
