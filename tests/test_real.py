"""Real footage and other seeds of the corpus, where a folder of them is at hand.

AVSYNC_TEST_REAL names a folder of videos. AVSYNC_TEST_CORPORA lists folders made by
`fixtures.synckit.make_corpus`, separated as in PATH.
"""

import os
from pathlib import Path

import av
import numpy as np
import pytest
import soxr

import avsync
from fixtures.synckit.score import load_cases
from tests.support.auditing import assert_finds_every_defect_and_no_other, rows_of
from tests.support.media import load, pictures
from tests.support.packing import assert_in_sync_after_packing

REAL = os.environ.get("AVSYNC_TEST_REAL")
FILES = [record.video for record in avsync.read_manifest(REAL)] if REAL else []
CORPORA = list(filter(None, os.environ.get("AVSYNC_TEST_CORPORA", "").split(os.pathsep)))
BT709, UNTAGGED = 1, 2  # FFmpeg's numbers for colour matrices

pytestmark = pytest.mark.slow


def as_a_player_shows(frame, width):
    """Players take HD video that names no colour matrix for BT.709."""
    if frame.colorspace == UNTAGGED and (frame.width >= 1280 or frame.height > 576):
        frame.colorspace = BT709
    return frame.reformat(width, format="rgb24").to_ndarray()


def sequential(path, width, wanted):
    """From start to end with no seek: frames' times, the `wanted` pictures, and 16 kHz sound."""
    with av.open(path, options={"advanced_editlist": "0"}) as file:
        stream = max(file.streams.video, key=lambda s: -abs(s.width - width))
        times, shown = [], {}
        for frame in file.decode(stream):
            if frame.time >= 0:
                if len(times) in wanted:
                    shown[len(times)] = as_a_player_shows(frame, width)
                times.append(frame.time)
    with av.open(path, options={"advanced_editlist": "0"}) as file:
        if not file.streams.audio:
            return times, shown, None, None
        stream = max(
            file.streams.audio, key=lambda s: s.disposition & av.stream.Disposition.default
        )
        planar = av.AudioResampler("fltp", "stereo")
        frames = list(file.decode(stream))
        wave = np.hstack([f.to_ndarray() for frame in frames for f in planar.resample(frame)])
        return times, shown, soxr.resample(wave.mean(0), stream.rate, 16000), frames[0].time


@pytest.mark.parametrize("path", FILES, ids=lambda path: Path(path).name)
def test_real_files_agree_with_a_sequential_decode(path):
    with av.open(path) as file:
        rate = 16000 if file.streams.audio else None
        anamorphic = float(file.streams.video[0].sample_aspect_ratio or 1) != 1
    starts = [("first", 0), ("center", 0), ("random", 1)]
    clips = [load(path, *start, num_frames=8, stride=3, sample_rate=rate) for start in starts]
    wanted = {index for clip in clips for index in clip.plan.frame_indices}
    times, shown, wave, wave_starts = sequential(path, clips[0].video.shape[-1], wanted)
    for clip in clips:
        plan = clip.plan
        for index, time, got in zip(
            plan.frame_indices, plan.frame_times, pictures(clip.video), strict=True
        ):
            assert float(time) == pytest.approx(times[index] - times[0], abs=1e-6)
            # Only a picture that is resized for its pixel aspect may differ at all.
            assert np.abs(got - shown[index].astype(int)).mean() <= 3 * anamorphic
        if rate and clip.audio.abs().max() > 1e-3:
            at = round((times[plan.frame_indices[0]] - wave_starts) * rate)
            heard = clip.audio[0].numpy()[clip.audio_valid][800:-800]
            at += int(clip.audio_valid.numpy().argmax()) + 800
            match = [
                np.corrcoef(heard, wave[at + lag :][: len(heard)])[0, 1] for lag in range(-3, 4)
            ]
            assert abs(int(np.argmax(match)) - 3) <= 1 and max(match) > 0.95


@pytest.mark.skipif(not REAL, reason="AVSYNC_TEST_REAL is not set")
def test_no_real_file_is_an_error_for_its_timing(tmp_path):
    errors = {c.code for c in avsync.check(REAL, tmp_path).causes if c.severity == "error"}
    assert errors <= {"no_audio", "silent_audio", "frozen_video"}


@pytest.mark.parametrize("corpus", CORPORA)
def test_check_and_pack_on_another_corpus(tmp_path, corpus):
    cases = load_cases(corpus)
    audit = avsync.check(rows_of(cases), tmp_path / "check")
    assert_finds_every_defect_and_no_other(cases, audit)
    dataset = avsync.ClipDataset(audit.manifest, audit.spec, max_replacements=0)
    kept = 48 + 1  # the sound files, and the one whose shifted sidecar is corrected
    assert [len(dataset[n].video) for n in range(len(dataset))] == [16] * kept
    assert_in_sync_after_packing(
        [case for case in cases if case["group"] == "A"], tmp_path / "pack"
    )
