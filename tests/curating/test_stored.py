"""A folder of format version 1 keeps opening."""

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
