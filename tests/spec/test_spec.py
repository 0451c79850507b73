import pickle
from fractions import Fraction

import pytest

import avsync
from avsync import ArrayTrack, ClipSpec, MaskTrack, Mel, Record, References, VideoTrack
from avsync.spec.clip import clip_rate

RICH = ClipSpec(
    num_frames=81,
    fps="30000/1001",
    frame_rule="4n+1",
    size=(480, 832),
    max_frame_error=Fraction(1, 30),
    mel=Mel(bands=64),
    references=References(max_seconds=2.5),
    tracks={
        "face": VideoTrack(size=(224, 224), fill=0),
        "mask": MaskTrack(align="frame"),
        "lips": ArrayTrack(rate=25, holds="points", shape=(68, 2)),
    },
)


def test_a_spec_survives_json_and_pickle():
    for copy in (ClipSpec.from_json(RICH.to_json()), pickle.loads(pickle.dumps(RICH))):
        assert copy == RICH and hash(copy) == hash(RICH) and copy.fingerprint == RICH.fingerprint
    assert ClipSpec(fps=25.0, size=[8, 8]).to_json() == ClipSpec(fps="25", size=(8, 8)).to_json()
    assert repr(ClipSpec(num_frames=81, fps=25)) == "ClipSpec(num_frames=81, fps=25)"


def test_a_stored_spec_opens_with_the_same_fingerprint():
    stored = '{"fps": "30000/1001", "num_frames": 5, "tracks": {"m": {"kind": "MaskTrack"}}, "version": 1}'  # noqa: E501
    spec = ClipSpec.from_json(stored)
    assert spec == ClipSpec(num_frames=5, fps="30000/1001", tracks={"m": MaskTrack()})
    assert spec.to_json() == stored
    with pytest.raises(avsync.SpecError, match="newer"):
        ClipSpec.from_json('{"version": 99}')


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"num_frames": 0}, "num_frames"),
        ({"num_frames": 2.5}, "num_frames"),
        ({"fps": "fast"}, "fps"),
        ({"fps": 25, "stride": 2}, "fps_tolerance"),
        ({"fps_tolerance": 0.5}, "needs the `fps`"),
        ({"fps": 50, "max_fps": 30}, "over max_fps"),
        ({"num_frames": 80, "frame_rule": "4n+1"}, "Use 77 or 81"),
        ({"frame_rule": "odd"}, "frame_rule"),
        ({"num_frames": 4, "min_frames": 5}, "min_frames"),
        ({"trim_head": 0.1, "trim_tail": 0.9}, "leave nothing"),
        ({"size": (1, 2, 3)}, "height, width"),
        ({"crop": "middle"}, "'center', 'random'"),
        ({"channels": 6}, "channels"),
        ({"sample_rate": None, "audio_context": 2}, "needs audio"),
        ({"mel": Mel(fmax=9000)}, "8000 Hz"),
        ({"tracks": {"pose": VideoTrack}}, "VideoTrack()"),
    ],
)
def test_a_bad_spec_is_refused_when_it_is_made(fields, cause):
    with pytest.raises(avsync.SpecError, match=cause):
        ClipSpec(**fields)


def test_a_bad_request_is_refused_before_any_file_is_opened():
    with pytest.raises(avsync.SpecError, match="start='middle'"):
        avsync.load_clip("nowhere.mp4", ClipSpec(), "middle")
    with pytest.raises(avsync.SpecError, match="timeout"):
        avsync.load_clip("nowhere.mp4", ClipSpec(), timeout=0)


@pytest.mark.parametrize(
    "fields",
    [
        {"video": None},
        {"start": 3, "end": 2},
        {"start": -1},
        {"crop": (10, 10, 200, 200)},
        {"references": [{"type": "text", "path": "a"}]},
        {"audio_offset": float("nan")},
    ],
)
def test_a_bad_record_is_refused(fields):
    with pytest.raises(avsync.InvalidRecordError):
        Record(**{"video": "a.mp4"} | fields)


def test_a_record_does_not_print_its_bytes():
    assert repr(Record(b"x" * 9, text="hi")) == "Record(video=<9 bytes>, text='hi')"


def test_presets():
    wan = ClipSpec.preset("wan-s2v", size=(480, 832))
    assert (wan.num_frames, wan.fps, wan.motion_frames, wan.size) == (80, 16, 73, (480, 832))
    assert ClipSpec.preset("ltx-2", sample_rate=24_000).channels == 2
    with pytest.raises(avsync.SpecError, match="leaves `sample_rate` to you"):
        ClipSpec.preset("ltx-2")
    with pytest.raises(avsync.SpecError, match="Choose from wan-s2v"):
        ClipSpec.preset("wan")


def test_a_tolerance_on_the_cap_retimes_rather_than_strides():
    spec = ClipSpec(max_fps=30, fps_tolerance=0.5)
    rates = [clip_rate(spec, Fraction(rate)) for rate in ("25", "30.5", "31", "60.2")]
    assert rates == [25, 30, Fraction(31, 2), 30]


def test_spreading_portraits_and_a_silent_last_frame_survive_json():
    spec = ClipSpec(short_clip="spread", portrait_size=(8, 4), silent_last_frame=True)
    assert ClipSpec.from_json(spec.to_json()) == spec
    with pytest.raises(avsync.SpecError, match="spread"):
        ClipSpec(short_clip="spread", fps=25)
