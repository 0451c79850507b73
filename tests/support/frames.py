"""Read frames straight from the media layer, and write them without loss."""

from fractions import Fraction

import av
import numpy as np

from avsync.framing.geometry import plan_geometry
from avsync.media.files import Files
from avsync.media.pictures.picture_format import Rendering
from avsync.media.video.reader import FrameRequest


def read(source, what="colour", indices=None, size=None, rendering=None, **geometry):
    """Return [T, H, W, 3] of "colour", or [T, H, W] of "mask" or "depth"."""
    with Files() as files:
        video = files.video(source if isinstance(source, bytes) else str(source))
        indices = np.arange(len(video.times)) if indices is None else np.array(indices)
        planned = plan_geometry(video.picture.display_size, size, **geometry)
        shape = len(indices), 3 if what == "colour" else 1, *planned.size
        out = np.empty(shape, np.float32 if what == "depth" else np.uint8)
        video.read([FrameRequest(indices, planned, out)], rendering or Rendering())
    return out.transpose(0, 2, 3, 1) if what == "colour" else out[:, 0]


def encode(path, frames, given, codec, stored=None, options=None, tags=None):
    """Write arrays in the pixel format `given`. `tags` are attributes of the encoder."""
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, 25, dict(options or {}))
        context = stream.codec_context
        made = [av.VideoFrame.from_ndarray(frame, given) for frame in frames]
        context.height, context.width = made[0].height, made[0].width
        context.pix_fmt, context.thread_count = stored or given, 1
        for name, value in (tags or {}).items():
            setattr(context, name, value)
        for number, frame in enumerate(made):
            frame.pts, frame.time_base = number, Fraction(1, 25)
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    return path


def sound(source, channels=2, first=0, count=None):
    """Return native samples, by default all, and which of them are real."""
    with Files() as files:
        opened = files.sound(source if isinstance(source, bytes) else str(source))
        return opened.read(first, count or opened.present[-1][1] - first, channels)


def assert_same_from_any_start(source, seed=0, clips=6):
    """Return the whole video, after comparing short clips with it, in new and used readers."""
    whole, rng = read(source), np.random.default_rng(seed)
    with Files() as files:
        used = files.video(source if isinstance(source, bytes) else str(source))
        geometry = plan_geometry(used.picture.display_size, None)
        for first in [*rng.integers(0, len(whole), clips), len(whole) - 1, 0]:
            indices = np.arange(first, len(whole), rng.integers(1, 4))[:4]
            assert np.array_equal(read(source, indices=indices), whole[indices]), first
            again = [frame.pixels() for frame in used.stream(indices, geometry, 3, Rendering())]
            assert np.array_equal(np.moveaxis(again, 1, -1), whole[indices]), first
    return whole
