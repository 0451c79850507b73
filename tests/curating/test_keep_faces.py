"""`keep="faces"` and `face_segments`, on drawn faces with stand-ins for the face networks."""

import numpy as np
import pytest

import avsync
from avsync.curating import face_segments, parts
from tests.support.curating import absent, film, lost_seconds, rows, spans, still
from tests.support.faces import RATE, SEATS, WIDTH

pytestmark = pytest.mark.usefixtures("quickly")

FOLLOW = avsync.ClipSpec(size=(32, 32), sample_rate=None, follow=avsync.Follow(scale=0.8))


def late(time):
    return 0.2 if time >= 1 else None


def mute_film(path, audio=None):
    shots = [([still], 2), ([absent], 2), ([late, still], 3), ([absent, still], 0.4)]
    return film(path, *((faces, np.zeros(round(s * RATE))) for faces, s in shots), audio=audio)


@pytest.mark.parametrize("audio", [None, "flac"])
def test_the_main_face_of_each_shot_is_kept_without_speech(tmp_path, curate, audio):
    curated = curate(mute_film(tmp_path / "a.mp4", audio), keep="faces")
    assert spans(curated) == [(0, 50), (100, 175)]
    assert [row["face_x"] for row in rows(curated)] == pytest.approx(np.divide(SEATS, WIDTH), 0.02)
    assert lost_seconds(curated) == {"no_face": 2, "too_short": 0.4}
    assert "lip_offset_ms" not in rows(curated)[0]
    for record in avsync.read_manifest(curated.manifest):
        clip = avsync.load_clip(record, FOLLOW, "first")
        assert clip.follow_found.all() and clip.video[:, :, :16].min() > 170  # all of it is skin


def test_one_upload_gives_the_same_segments_in_memory_and_the_short_ones(tmp_path, curate):
    record = avsync.Record(mute_film(tmp_path / "a.mp4"), audio=tmp_path / "not read.wav")
    segments = face_segments(record, min_face_size=32)
    assert [(s.start, s.end) for s in segments] == [(0, 2), (4, 7), (7, 7.4)]
    assert avsync.load_clip(segments[2], FOLLOW, "first").video[:, :, :16].min() > 170
    assert [path.name for path in tmp_path.iterdir()] == ["a.mp4"]


def test_the_parts_of_a_long_upload_leave_no_frame_out(tmp_path, curate, monkeypatch):
    monkeypatch.setattr(parts, "PART_SECONDS", 20)
    path, counts = film(tmp_path / "a.mp4", ([still], np.zeros(21 * RATE)), audio=None), []
    first, second = face_segments(
        avsync.Record(path), min_face_size=32, progress=lambda *count: counts.append(count)
    )
    assert (first.start, first.end, second.end) == (0, second.start, 21)
    assert counts == [(1, 2), (2, 2)]
