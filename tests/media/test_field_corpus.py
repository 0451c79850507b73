"""What phones, browsers, meeting tools, cameras and streams write loads with the defaults.

AVSYNC_TEST_FIELD may name a folder of real recordings of these kinds.
"""

import os
from collections import Counter
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import soxr

import avsync
from avsync.media.files import Files
from fixtures.synckit.score import load_cases
from tests.support.auditing import rows_of
from tests.support.media import ROOT, load, pictures, problems

CASES = {case["name"]: case for case in load_cases(ROOT / "fixtures" / "field-corpus")}
FIELD = os.environ.get("AVSYNC_TEST_FIELD")
RECORDINGS = (
    sorted(path for path in Path(FIELD).iterdir() if path.suffix != ".tsv") if FIELD else []
)


@pytest.mark.parametrize("name", CASES)
def test_the_whole_file_loads_in_sync(name):
    """`conform.py --defaults` also judges every clip of a sweep, which takes a minute."""
    case = CASES[name]
    clip = load(avsync.Record(case["video"], case["audio"]))
    assert clip.fps == Fraction(case["fps"])
    assert len(clip.video) / clip.fps > case["frame_times"][-1] - case["frame_times"][0] - 0.6
    assert problems(case, clip) == {}


def test_none_is_an_error_in_check_and_each_then_loads(tmp_path):
    audit = avsync.check(rows_of(CASES.values()), tmp_path)
    assert [line for line in audit if line["status"] == "error"] == []
    clean = avsync.read_manifest(audit.manifest)
    assert len(clean) == 16
    for record in clean:
        for start in ("first", "random"):
            clip = avsync.load_clip(record, audit.spec, start, seed=0)
            assert problems(CASES[record.id], clip) == {}, record.id
    sweep = avsync.ClipLoader(avsync.ClipDataset(clean, audit.spec), evaluate=True)
    windows = Counter(name for batch in sweep for name in batch.ids)
    assert len(windows) == 16 and min(windows.values()) >= 10


def test_all_are_in_sync_after_packing(tmp_path):
    spec = avsync.ClipSpec(fps=24, size=(80, 80))
    packed = avsync.read_manifest(avsync.pack(rows_of(CASES.values()), tmp_path, spec).manifest)
    assert [record.id for record in packed] == list(CASES)
    for record in packed:
        for start in ("first", record.extra["duration"] - 1):
            clip = load(record, start, num_frames=12, fps=24)
            assert problems(CASES[record.id], clip) == {}, record.id


def grey_thumbnail(frame):
    small = frame.reformat(64, 64, "gray", interpolation="AREA").to_ndarray()
    return np.rot90(small, frame.rotation // 90).ravel()


def decoded_in_order(path):
    """By FFmpeg alone: frames' times, thumbnails, 16 kHz sound and its start."""
    with av.open(path, options={"advanced_editlist": "0"}) as file:
        shown = [(f.time, grey_thumbnail(f)) for f in file.decode(video=0) if f.time >= 0]
    with av.open(path, options={"advanced_editlist": "0"}) as file:
        frames, planar = list(file.decode(audio=0)), av.AudioResampler("fltp", "stereo")
        wave = np.hstack([f.to_ndarray() for frame in frames for f in planar.resample(frame)])
    # A recorder may misstamp its first packet, so all of them say where the sound begins.
    before = np.cumsum([0] + [frame.samples for frame in frames[:-1]]) / frames[0].rate
    begins = np.median([frame.time for frame in frames] - before)
    return *zip(*shown, strict=True), soxr.resample(wave.mean(0), frames[0].rate, 16000), begins


@pytest.mark.slow
@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name)
def test_a_real_recording_loads_whole_and_agrees_with_a_sequential_decode(path):
    times, thumbnails, wave, wave_begins = decoded_in_order(path)
    clip = load(path, size=(64, 64), crop="stretch")
    indices = list(clip.plan.frame_indices)
    assert len(set(indices)) >= len(times) - 3  # an edit or the sound may leave the edges out
    expected = np.array(times)[indices] - times[0]
    np.testing.assert_allclose([float(t) for t in clip.plan.frame_times], expected, atol=1e-6)

    # Tone mapping changes the levels, so it is the decoded frames that must be the very same.
    greys = pictures(clip.video).reshape(len(indices), -1, 3) @ [0.3, 0.6, 0.1]
    assert all(
        np.corrcoef(g, thumbnails[n])[0, 1] > 0.9 for g, n in zip(greys, indices, strict=True)
    )
    with Files() as files:
        for wanted in (np.unique(indices), np.unique(indices)[-2:]):
            decoded = [grey_thumbnail(each.frame) for each in files.video(path).decode(wanted)]
            assert np.array_equal(decoded, np.array(thumbnails)[wanted])

    valid = np.flatnonzero(clip.audio_valid)[200:-200]
    at = valid + round((times[indices[0]] - wave_begins) * 16000)
    heard = clip.audio[0].numpy()[valid]
    match = [np.corrcoef(heard, wave[at + lag])[0, 1] for lag in range(-3, 4)]
    assert abs(int(np.argmax(match)) - 3) <= 1 and max(match) > 0.95
