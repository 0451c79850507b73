"""Show clips and batches in Jupyter."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

from avsync.clips.clip import map_arrays
from avsync.clips.preview import save_preview
from avsync.report import render, to_jpeg

_LISTED, _FRAMES, _THUMBNAIL = 16, 4, (128, 96)
_MOST_PLAYED = 1 << 29  # bytes of pictures; more would stall the kernel and swell the notebook


def clip_html(clip: Any) -> str:
    """Return a player with the clip's sound."""
    movie = None
    if clip.video.nbytes <= _MOST_PLAYED and str(clip.video.dtype) == "torch.uint8":
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "clip.mp4"
            save_preview(map_arrays(clip, lambda tensor: tensor.numpy(force=True)), path)
            movie = path.read_bytes()
    return render("tensors/notebook.html", summary=repr(clip), text=clip.text, movie=movie, rows=[])


def batch_html(batch: Any) -> str:
    """Return a list of the first clips, each with a few of its frames."""
    rows = []
    for n, plan in enumerate(batch.plans[:_LISTED]):
        frames = batch.video[n, : int(batch.lengths[n])]
        shown = frames[:: max(1, len(frames) // _FRAMES)][:_FRAMES]
        drawable = str(frames.dtype) == "torch.uint8" and frames.numel()
        drawn = shown.numpy(force=True) if drawable else []
        pictures = [to_jpeg(frame, _THUMBNAIL) for frame in drawn]
        rows.append({"id": batch.ids[n], "text": batch.texts[n], "plan": plan, "frames": pictures})
    return render("tensors/notebook.html", summary=repr(batch), text=None, movie=None, rows=rows)
