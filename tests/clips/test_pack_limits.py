"""A pack refuses a setting only where the original would have given something else."""

from dataclasses import replace

import pytest

import avsync
from avsync import ClipSpec, Record
from tests.support.media import heard_at, numbers, write

SPEC = ClipSpec(num_frames=5, fps=16, size=(48, 80))


def packed(folder, source, spec):
    (record,) = avsync.read_manifest(avsync.pack([source], folder, spec, workers=1).manifest)
    return record


def test_what_the_original_lacked_too_is_served(tmp_path):
    small = write(tmp_path / "a.mp4", seconds=1, fps=16, size=(48, 80), rate=16_000)["video"]
    more = {"fps": 32, "size": (96, 160), "channels": 2, "sample_rate": 48_000}
    spec = replace(SPEC, **more, deinterlace=False, convert_gamut=False)
    clip = avsync.load_clip(packed(tmp_path / "pack", small, SPEC), spec)
    assert numbers(clip.video) == numbers(avsync.load_clip(small, spec).video)


def test_another_rendering_and_a_dropped_sound_are_refused(tmp_path):
    def untagged_and_wide(stream):
        stream.codec_context.colorspace, stream.codec_context.color_primaries = 2, 12

    source = write(tmp_path / "a.mp4", seconds=1, prepare=untagged_and_wide)["video"]
    mute = replace(SPEC, sample_rate=None)
    record = packed(tmp_path / "pack", Record(source), mute)
    avsync.load_clip(record, replace(mute, untagged_matrix="bt601"))  # the same at this size
    for name, value in [("untagged_matrix", "bt709"), ("convert_gamut", False)]:
        with pytest.raises(avsync.PackMismatchError, match=f"asks for {name}={value!r}"):
            avsync.load_clip(record, replace(mute, **{name: value}))
    with pytest.raises(avsync.PackMismatchError, match="made with sample_rate=None"):
        avsync.load_clip(record, replace(SPEC, gaps="fill"))
    dubbed = avsync.load_clip(replace(record, audio=source), replace(SPEC, num_frames=10))
    assert heard_at(dubbed.audio) == pytest.approx(0, abs=1e-4)


def test_a_crop_that_a_pack_gets_later_does_not_make_it_refuse_its_own_spec(tmp_path):
    record = packed(tmp_path / "pack", write(tmp_path / "a.mp4", seconds=1)["video"], SPEC)
    clip = avsync.load_clip(replace(record, crop=(0, 0.2, 1, 0.8)), SPEC)
    assert clip.video.shape == (5, 3, 48, 80)
