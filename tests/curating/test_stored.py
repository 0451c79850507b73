"""A folder of each format version keeps opening."""

from dataclasses import replace

import pytest

import avsync
from tests.support.media import STORED


def test_results_manifest_and_face_track_of_version_1():
    curated = avsync.Curation.load(STORED / "curate_v1")
    assert (curated.segments, [loss.cause for loss in curated.losses]) == (1, ["no_sound"])
    (record,) = avsync.read_manifest(curated.manifest)
    assert record.audio_offset == pytest.approx(-0.2, abs=0.03)
    spec = avsync.ClipSpec(num_frames=5, size=(32, 32), follow=avsync.Follow(scale=0.8))
    clip = avsync.load_clip(record, spec, "first")
    assert clip.follow_found.all() and clip.video[:, :, :16].min() > 170  # all of it is skin


def test_results_text_and_history_of_version_2():
    curated = avsync.Curation.load(STORED / "curate_v2")
    assert [loss.cause for loss in curated.losses] == ["no_face", "sound_outside_shot"]
    (record,) = avsync.read_manifest(curated.manifest)
    assert (record.text, record.extra["source_text"]) == (None, "all of it")
    assert record.audio_offset == pytest.approx(-0.2, abs=0.03)
    assert replace(record, audio="new.wav").audio_offset == 0
    spec = avsync.ClipSpec(num_frames=5, face=True, tracks={"numbers": avsync.ArrayTrack()})
    clip = avsync.load_clip(record, spec, 2)
    assert clip.face_found.all() and clip.tracks["numbers"][:, 0].tolist() == [25, 26, 27, 28, 29]
