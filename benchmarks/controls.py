"""Make control videos, masks, points and boxes from a real clip, as encoded files."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from avsync.clips.opened import NO_DEADLINE, OpenedRecord
from avsync.content.faces.networks import load_networks
from avsync.content.faces.pictures import ConvertedPicture
from avsync.content.faces.tracking import Pace, Tracker
from avsync.framing.geometry import plan_geometry
from avsync.media.pictures.filters import FilterChain
from avsync.media.writing.writer import Encoding, Mp4Writer

DENSE = "edges", "depth", "flickering depth", "mask"
SPARSE = "landmarks", "face mask", "points", "boxes"
ARRAYS = "points", "boxes"
# The controls begin at this frame of the clip, so that their keyframes are not the clip's.
FIRST = 7
MOST_FRAMES, _LONG_SIDE = 150, 448
_ENCODING = Encoding({"crf": "23", "preset": "veryfast"})
_OVAL = 10, 297, 284, 389, 454, 361, 397, 379, 400, 152, 176, 150, 172, 132, 234, 162, 54, 67
_LIPS = 61, 40, 0, 270, 291, 321, 17, 91
_EYES = (33, 160, 158, 133, 153, 144), (362, 385, 387, 263, 373, 380)


def control_path(folder: Path, kind: str) -> Path:
    return folder / f"{kind.replace(' ', '_')}.{'npy' if kind in ARRAYS else 'mp4'}"


def make_controls(
    clip: Path, folder: Path, first: int = FIRST, long_side: int = _LONG_SIDE
) -> None:
    """Write one file of each kind into `folder`. Without a face there are no sparse ones."""
    folder.mkdir(parents=True, exist_ok=True)
    with OpenedRecord(clip, options=NO_DEADLINE) as opened:
        shown, times = opened.video.picture.display_size, opened.video.times
        height, width = (2 * round(side * min(1, long_side / max(shown)) / 2) for side in shown)
        numbers = np.arange(first, min(len(times), first + MOST_FRAMES))
        frames = opened.frames(numbers, plan_geometry(shown, (height, width), "stretch"))
        pictures = [frame.pixels() for frame in frames]

    grey = [Image.fromarray(p.transpose(1, 2, 0)).convert("L") for p in pictures]
    smooth = [np.asarray(g.filter(ImageFilter.GaussianBlur(5)), np.float32) for g in grey]
    rng, edges = np.random.default_rng(0), FilterChain([("edgedetect", "")])
    painters: dict[str, Callable[[int], np.ndarray]] = {
        "edges": lambda n: edges(
            av.VideoFrame.from_ndarray(np.array(grey[n]), "gray")
        ).to_ndarray(),
        "depth": lambda n: _depth(smooth[n], 0),
        "flickering depth": lambda n: _depth(smooth[n], _flicker(rng, height, width)),
        "mask": lambda n: 255 * (smooth[n] > np.median(smooth[0])),
    }
    meshes = _meshes(pictures, times.rate)
    if np.isfinite(meshes[:, 0, 0]).mean() > 0.5:
        painters["landmarks"] = lambda n: _drawing(meshes[n], height, width)
        painters["face mask"] = lambda n: _face_mask(meshes[n], height, width)
        points = meshes * np.divide(shown, (height, width))[::-1]
        np.save(control_path(folder, "points"), points[:, [*_OVAL, *_LIPS, *_EYES[0], *_EYES[1]]])
        np.save(control_path(folder, "boxes"), np.hstack([points.min(1), points.max(1)]))
    with ExitStack() as stack:
        for kind, paint in painters.items():
            path = control_path(folder, kind)
            writer = stack.enter_context(
                Mp4Writer(path, (height, width), times.rate, None, _ENCODING)
            )
            for n in range(len(pictures)):
                picture = np.broadcast_to(paint(n).astype(np.uint8), (3, height, width))
                writer.write_frame(n, np.ascontiguousarray(picture))


def at_full_size(clips: list[Path], work: Path) -> list[tuple[Path, Path]]:
    """Return (video, control) for the first clip of 720p, with controls of 1280 and 832 pixels."""
    for clip in clips:
        with OpenedRecord(clip) as opened:
            if opened.video.picture.display_size == (720, 1280):
                break
    pairs = []
    for side in (1280, 832):
        if not (folder := work / f"{clip.stem}-{side}").exists():
            make_controls(clip, folder, 0, side)
        paths = (control_path(folder, kind) for kind in (*DENSE, "landmarks"))
        pairs += [(clip, path) for path in paths if path.exists()]
    return pairs


def _depth(smooth: np.ndarray, error: np.ndarray | float) -> np.ndarray:
    """Return smooth shapes, nearer towards the bottom, and scaled frame by frame as models do."""
    depth = 0.6 * np.sqrt(1 - smooth / 256) + np.linspace(0, 0.4, len(smooth))[:, None] + error
    return np.asarray(255 * (depth - depth.min()) / np.ptp(depth))


def _flicker(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Return the error of a model that sees each frame alone: smooth, and new every time."""
    coarse = Image.fromarray(rng.normal(0, 0.01, (5, 7)).astype(np.float32))
    return np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))


def _meshes(pictures: list[np.ndarray], rate: Fraction) -> np.ndarray:
    """Return [T, 468, 2] landmarks of the face that is seen longest, NaN where it is not."""
    tracker = Tracker(load_networks(None), Pace(mesh=0, crowded_mesh=0), crops=False)
    for number, picture in enumerate(pictures):
        tracker.add(float(number / rate), ConvertedPicture(picture))
    meshes = np.full((len(pictures), 468, 2), np.nan)
    for time, mesh in max((face.meshes for face in tracker.flush()), key=len, default={}).items():
        meshes[round(time * rate)] = mesh
    return meshes


def _outlines(mesh: np.ndarray) -> Iterator[list[tuple[float, float]]]:
    if np.isfinite(mesh).all():
        yield from ([tuple(mesh[n]) for n in part] for part in (_OVAL, _LIPS, *_EYES))


def _drawing(mesh: np.ndarray, height: int, width: int) -> np.ndarray:
    pen = ImageDraw.Draw(image := Image.new("RGB", (width, height)))
    for outline, colour in zip(_outlines(mesh), ("white", "red", "lime", "cyan"), strict=False):
        pen.line([*outline, outline[0]], colour, 2)
    return np.asarray(image).transpose(2, 0, 1)


def _face_mask(mesh: np.ndarray, height: int, width: int) -> np.ndarray:
    pen = ImageDraw.Draw(image := Image.new("L", (width, height)))
    if oval := next(_outlines(mesh), None):
        pen.polygon(oval, 255)
    return np.asarray(image)
