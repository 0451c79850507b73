"""Edited uploads whose shots are known, for the tests of `curate`."""

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from tests.support import media
from tests.support.faces import HEIGHT, RATE, WIDTH, picture

FPS = 25


def scenery(seed, size=(72, 128), levels=(30, 220)):
    """[H, W, 3] of smooth, coloured patches."""
    coarse = np.random.default_rng(seed).integers(*levels, (size[0] // 9, size[1] // 9, 3))
    image = Image.fromarray(coarse.astype(np.uint8))
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))


def write_shots(path, lengths, **options):
    """Shots of these numbers of frames, joined by hard cuts. Each pans slowly."""
    starts = np.cumsum([0, *lengths])
    views = [scenery(seed, (72, 128 + length // 4)) for seed, length in enumerate(lengths)]

    def draw(n):
        shot = np.searchsorted(starts, n, "right") - 1
        return views[shot][:, (n - starts[shot]) // 4 :][:, :128]

    quick = {"options": {"preset": "ultrafast"}, "rate": 16_000}
    media.write(path, seconds=starts[-1] / FPS, draw=draw, **quick | options)
    return path


def rows(curation):
    return pq.read_table(curation.manifest).to_pylist()


def spans(curation):
    """The first frame of each segment, and the one after its last."""
    return [(round(row["start"] * FPS), round(row["end"] * FPS)) for row in rows(curation)]


def lost_seconds(curation):
    return {loss.cause: round(3600 * loss.hours, 2) for loss in curation.losses}


def absent(time):
    return None


def still(time):
    return 0.2


def film(path, *shots, fps=FPS, audio="flac"):
    """Each shot is (mouths, wave), on a clock of its own."""
    starts = np.cumsum([0, *(len(wave) / RATE for _, wave in shots)])
    walls = [scenery(n, (HEIGHT, WIDTH), (15, 160))[..., 0] for n in range(len(shots))]

    def draw(n):
        shot = np.searchsorted(starts, n / fps + 1e-9) - 1
        return picture([mouth(n / fps - starts[shot]) for mouth in shots[shot][0]], walls[shot])

    wave = np.concatenate([wave for _, wave in shots])[None].astype(np.float32)
    media.write(path, seconds=starts[-1], fps=fps, draw=draw, audio=audio, rate=RATE, wave=wave)
    return path
