"""`keep="speaking"`, on drawn faces with stand-ins for the face networks."""

from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

import avsync
from avsync.framing.face_track import decode_face_track
from tests.support import media
from tests.support.curating import absent, film, lost_seconds, rows, spans, still
from tests.support.faces import FACE, FPS, RATE, SEATS, WIDTH
from tests.support.faces import syllables as says
from tests.support.faces import voice as heard

pytestmark = pytest.mark.usefixtures("quickly")


@pytest.fixture(scope="module")
def upload(tmp_path_factory):
    return film(
        tmp_path_factory.mktemp("uploads") / "a.mp4",
        ([says(1)], heard(1, 4, late=0.3)),
        ([absent], heard(2, 2)),
        ([says(3), says(4)], heard(4, 4, late=-0.2)),
        ([still], heard(5, 2)),
        ([absent, says(6)], heard(7, 4)),
        ([says(8)], np.zeros(3 * RATE)),
    )


def test_only_speakers_are_kept_each_with_its_own_offset(upload, curate):
    curated = curate(upload)
    alone, of_two = rows(curated)
    assert [alone["lip_offset_ms"], of_two["lip_offset_ms"]] == pytest.approx([300, -200], abs=30)
    assert [alone["audio_offset"], of_two["audio_offset"]] == pytest.approx([-0.3, 0.2], abs=0.03)
    # The frames whose sound would come from the next shot, or the one before, are left out.
    assert np.ravel(spans(curated)) == pytest.approx([0, 92, 155, 250], abs=1)
    assert [alone["face_x"], of_two["face_x"]] == pytest.approx(np.divide(SEATS, WIDTH), abs=0.01)
    assert (alone["face_y"], alone["face_size"]) == pytest.approx((0.5, FACE), rel=0.03)
    assert (alone["face_count"], of_two["face_count"], alone["head_turn"]) == (1, 2, 0)
    expected = {"no_face": 2, "not_speaking": 6, "no_speech": 3, "sound_outside_shot": 0.5}
    assert lost_seconds(curated) == pytest.approx(expected, abs=0.5)


def test_a_corrected_segment_needs_no_more_correction(upload, curate):
    first = curate(upload, "first")
    second = curate(first.manifest, "second")
    assert [row["lip_offset_ms"] for row in rows(second)] == pytest.approx([0, 0], abs=15)
    assert [r["audio_offset"] for r in rows(second)] == [r["audio_offset"] for r in rows(first)]


def test_a_window_follows_the_chosen_face(upload, curate, monkeypatch):
    manifest = curate(upload).manifest
    monkeypatch.chdir(upload.parent)
    record = avsync.read_manifest(manifest)[1]
    spec = avsync.ClipSpec(num_frames=50, size=(48, 48), follow=avsync.Follow(scale=1))
    clip = avsync.load_clip(record, spec, "first")
    darkness = -clip.video[:, 0, 34:44, 20:28].float().mean((1, 2))
    times = record.start - 6 + np.arange(50) / FPS
    assert np.corrcoef(darkness, says(4)(times))[0, 1] > 0.95
    loudness = clip.audio.reshape(50, -1).abs().mean(1)
    assert np.corrcoef(darkness, loudness)[0, 1] > 0.7


def test_two_speakers_of_one_shot_take_turns(tmp_path, curate):
    def during(first, last, seed):
        return lambda time: says(seed)(time) * (first <= time < last)

    wave = np.r_[heard(1, 6), np.zeros(RATE // 2), heard(2, 12)[13 * RATE // 2 :]]
    path = film(tmp_path / "a.mp4", ([during(0, 6, 1), during(6.5, 12, 2)], wave))
    left, right = rows(curate(path))
    assert left["face_x"] < 0.5 < right["face_x"]
    assert (left["start"], right["end"]) == (0, 12)
    assert 5.8 <= left["end"] <= right["start"] <= 6.7


def test_a_silence_and_a_voice_over_end_a_segment(tmp_path, curate):
    wave = np.r_[heard(1, 5), np.zeros(3 * RATE), heard(1, 13)[8 * RATE :]]
    wave = np.r_[wave, np.zeros(RATE // 2), heard(9, 6)]
    path = film(tmp_path / "a.mp4", ([says(1)], wave))
    assert np.ravel(spans(curate(path))) / FPS == pytest.approx([0, 5.3, 7.7, 13.2], abs=0.5)


def test_limits_on_size_and_confidence(upload, curate):
    assert lost_seconds(curate(upload, min_face_size=64))["small_face"] == pytest.approx(
        7.5, abs=0.1
    )
    nothing = curate(upload, min_confidence=100)
    assert nothing.segments == 0 and pq.read_table(nothing.manifest).num_rows == 0


def test_tracks_are_small_bundled_and_in_whole_picture_pixels(tmp_path, curate):
    path = film(tmp_path / "a.mp4", ([absent, says(1)], heard(1, 4)), fps=100)
    records = [avsync.Record(path, crop=(0.5, 0, 1, 1), id=name) for name in "ab"]
    curate(records, min_length=2)
    curated = curate(records, max_length=2)
    (bundle,) = (curated.folder / "faces").iterdir()  # the first run's is gone
    for record in avsync.read_manifest(curated.manifest):
        place = record.tracks["face_track"]
        track = decode_face_track(bundle.read_bytes()[place.offset :][: place.size])
        assert place.size <= 5000 * (record.end - record.start)
        assert track.times[[0, -1]] == pytest.approx([record.start, record.end - 0.01], abs=1e-3)
        assert track.found.all()
        assert track.boxes.mean(0) == pytest.approx([99, 16, 141, 64], abs=1)


def test_a_mute_upload_is_counted_under_its_cause(upload, tmp_path, curate):
    media.write(tmp_path / "mute.mp4", seconds=2, audio=None)
    curated = curate([tmp_path / "mute.mp4", upload])
    assert (lost_seconds(curated)["no_audio"], curated.segments) == (2, 2)
    message = next(iter(curated))["findings"][0]["message"]
    assert "--keep faces" in message and "--no-audio" not in message


def test_two_who_speak_at_once_are_dropped_until_one_stops(tmp_path, curate):
    def until_a_pause(time):
        return says(2)(time) * (time < 8)

    higher = np.pad(heard(2, 8, pitch=250), (0, 6 * RATE))
    wave = (heard(1, 14) + higher) * (np.abs(np.arange(14 * RATE) / RATE - 8) > 0.25)
    curated = curate(film(tmp_path / "a.mp4", ([says(1), until_a_pause], wave)))
    assert lost_seconds(curated) == pytest.approx({"overlapping_speech": 8}, abs=0.3)
    assert [row["face_x"] < 0.5 for row in rows(curated)] == [True]


def test_two_who_speak_at_once_are_dropped_though_their_offsets_differ(tmp_path, curate):
    wave = heard(1, 8) + heard(2, 8, pitch=250, late=0.15)
    curated = curate(film(tmp_path / "a.mp4", ([says(1), says(2)], wave)))
    assert lost_seconds(curated) == pytest.approx({"overlapping_speech": 8}, abs=0.3)


def test_a_short_phrase_is_kept_if_its_face_is_known_to_speak(tmp_path, curate):
    def moving(seed, *spans):
        return lambda time: says(seed)(time) * any(a <= time < b for a, b in spans)

    clock, first, second = np.arange(13 * RATE) / RATE, heard(1, 13), heard(2, 13)
    wave = first * ((clock < 6) | (clock >= 11.5)) + second * ((clock >= 6.5) & (clock < 11))
    faces = [moving(1, (0, 6), (11.5, 13)), moving(2, (6.5, 11))]
    path = film(tmp_path / "a.mp4", (faces, wave))
    assert [r["face_x"] < 0.5 for r in rows(curate(path, min_confidence=6))] == [True, False, True]
    assert curate([avsync.Record(path, start=11.3)], "alone", min_confidence=6).segments == 0


def test_a_lip_correction_moves_no_other_sound(upload, curate, tmp_path):
    segment = avsync.read_manifest(curate(upload).manifest)[0]
    assert segment.audio_offset < -0.25
    assert replace(segment, audio=tmp_path / "new.wav").audio_offset == 0


def test_check_keeps_a_sidecars_correction_until_the_file_is_overwritten(
    tmp_path, curate, monkeypatch
):
    monkeypatch.setattr("avsync.auditing.report.looks._PICTURED", 0)

    def offset_after_check(late):
        soundfile.write(sidecar, np.r_[np.zeros(round(late * RATE)), wave][: len(wave)], RATE)
        audit = avsync.check(curated.manifest, tmp_path / "checked", workers=1)
        assert "not_measured" not in audit.table["sync_sidecar"].to_pylist()
        return avsync.read_manifest(audit.manifest)[0].audio_offset

    wave, sidecar = heard(1, 6, late=0.2), tmp_path / "a.wav"
    soundfile.write(sidecar, np.r_[np.zeros(RATE // 4), wave][: len(wave)], RATE)
    curated = curate([avsync.Record(film(tmp_path / "a.mp4", ([says(1)], wave)), audio=sidecar)])
    offset = avsync.read_manifest(curated.manifest)[0].audio_offset
    assert offset_after_check(0.25) == offset == pytest.approx(-0.45, abs=0.03)
    assert offset_after_check(0) == pytest.approx(offset + 0.25, abs=1e-3)


def test_frames_beyond_the_sound_have_a_cause_of_their_own(tmp_path, curate):
    path = film(tmp_path / "a.mp4", ([says(1)], heard(1, 6)))
    soundfile.write(tmp_path / "a.wav", heard(1, 5), RATE)
    curated = curate([avsync.Record(path, audio=tmp_path / "a.wav")])
    assert lost_seconds(curated) == pytest.approx({"sound_gap": 1}, abs=0.05)


def test_missing_models_are_a_clear_error_before_any_work(upload, tmp_path):
    with pytest.raises(avsync.MissingDependencyError, match="face model.*--lipsync-models"):
        avsync.curate(upload, tmp_path / "out", lipsync_models=tmp_path)
    assert not (tmp_path / "out").exists()
