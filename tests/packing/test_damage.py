"""A damaged pack never loads: each flipped bit is an error, or changes nothing."""

import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image

import avsync
from avsync import ClipSpec, Follow, Record
from avsync.clips.clip import ARRAY_FIELDS
from avsync.framing.face_track import encode_face_track
from fixtures.synckit.signals import render_audio, render_frame
from tests.support.faults import run_jobs_in_this_process
from tests.support.media import write
from tests.support.packing import packed_one

FRAMES, FLIPS = 6, 1000
SPEC = ClipSpec(
    fps=25,
    size=(32, 32),
    follow=Follow(),
    face=True,
    tracks={
        "control": avsync.VideoTrack(),
        "mask": avsync.MaskTrack(),
        "ref": avsync.ImageTrack(),
        "depth": avsync.DepthTrack(),
        "values": avsync.ArrayTrack(),
        "voice": avsync.AudioTrack(),
    },
)


@pytest.fixture
def packed(tmp_path, monkeypatch):
    run_jobs_in_this_process(monkeypatch)
    seconds, rng = FRAMES / 25, np.random.default_rng(0)
    loud = 5 * render_audio(1, 16_000, 0, int(seconds * 16_000))
    soundfile.write(tmp_path / "loud.wav", loud.T, 16_000, "FLOAT")
    movie = write(tmp_path / "a.mp4", seconds=seconds, size=(48, 48), audio=None)["video"]
    Image.fromarray(render_frame(9, 48, 48)).save(tmp_path / "ref.jpg")
    np.save(tmp_path / "depth.npy", rng.integers(0, 60_000, (FRAMES, 48, 48), np.uint16))
    np.save(tmp_path / "values.npy", rng.random((FRAMES, 50)))
    face = np.arange(FRAMES) / 25, (14, 14, 34, 34), 0, rng.uniform(14, 34, (16, 2)), True
    (tmp_path / "face.npy").write_bytes(encode_face_track(*face))
    files = {"ref": "ref.jpg", "depth": "depth.npy", "values": "values.npy", "voice": "loud.wav"}
    tracks = {name: tmp_path / file for name, file in (files | {"face_track": "face.npy"}).items()}
    tracks |= {"control": movie, "mask": movie}
    return packed_one(tmp_path, Record(movie, tmp_path / "loud.wav", tracks=tracks), SPEC)


def arrays(clip):
    return {name: value for name in ARRAY_FIELDS if (value := getattr(clip, name)) is not None}


@pytest.mark.slow
def test_each_flipped_bit_is_an_error_or_changes_nothing(packed):
    clean, rng, outcomes = arrays(avsync.load_clip(packed, SPEC)), random.Random(0), Counter()
    files = [Path(place) for place in (packed.video, *packed.tracks.values())]
    assert len(files) == 9
    for flip in range(FLIPS):
        file = files[flip % len(files)]
        content = bytearray(whole := file.read_bytes())
        # Headers are small, and have the most ways to go wrong.
        at = rng.randrange(len(content) if flip % 2 else min(len(content), 300))
        content[at] ^= 1 << rng.randrange(8)
        file.write_bytes(content)
        try:
            clip = avsync.load_clip(packed, SPEC)
        except avsync.RecordError as error:
            assert error.source == str(file), f"byte {at} of {file.name}: {error}"
            outcomes["error"] += 1
        else:
            where = f"byte {at} of {file.name}"
            torch.testing.assert_close(arrays(clip), clean, atol=0, rtol=0, msg=where)
            outcomes["unchanged"] += 1
        file.write_bytes(whole)
    assert outcomes["error"] > 0.9 * FLIPS, outcomes


def test_a_packed_array_is_an_ordinary_npy_file(packed, tmp_path):
    assert np.array_equal(np.load(packed.tracks["values"]), np.load(tmp_path / "values.npy"))
    assert np.load(packed.tracks["depth"]).dtype == np.uint16
