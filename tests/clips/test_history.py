"""A correction that was measured for one sound or track never moves another."""

import json
import pickle
from dataclasses import replace

import pytest

import avsync
from avsync import Record
from avsync.record import history_cell, with_sound_corrected, with_track_corrected
from tests.support.media import CASES, NTSC, STORED, heard_at, load, video


def as_stored(record, **edited):
    """Return the record as a manifest gives it, after the user has edited its row."""
    return replace(record, history=history_cell(record), **edited)


def test_a_new_sound_starts_at_zero():
    corrected = with_sound_corrected(Record(video("mp4_25"), start=2), 0.109)
    seed = CASES["mp4_50"]["seed"]
    clip = load(replace(corrected, audio=video("mp4_50")), num_frames=15)
    assert heard_at(clip.audio, seed=seed) == pytest.approx(2, abs=1e-4)


@pytest.mark.parametrize("sidecar", [None, "old/talk.wav"])
@pytest.mark.parametrize("change", [replace, as_stored])
def test_the_correction_goes_with_its_sound_and_the_users_offset_stays(sidecar, change):
    record = Record("a.mp4", sidecar, audio_offset=0.5)
    corrected = with_sound_corrected(with_sound_corrected(record, 0.1), 0.009)
    assert change(corrected, text="new", video="copy/a.mp4").audio_offset == 0.609
    assert pickle.loads(pickle.dumps(corrected)).history == as_stored(corrected).history
    assert change(corrected, audio="new.wav") == replace(record, audio="new.wav")
    assert change(corrected, audio_stream=1).audio_offset == 0.5
    assert change(corrected, audio="new.wav", audio_offset=0).audio_offset == 0


def test_a_namesake_in_another_folder_is_another_sound_but_a_moved_corpus_is_not():
    corrected = with_sound_corrected(Record("a.mp4", "old/talk.wav"), 0.1)
    assert replace(corrected, audio="dubbed/talk.wav").audio_offset == 0
    assert replace(corrected, video="copy/a.mp4", audio="copy/talk.wav").audio_offset == 0.1
    assert as_stored(corrected, audio="https://host/moved/talk.wav?sig=1").audio_offset == 0.1


def test_a_video_of_another_name_brings_another_sound():
    assert replace(with_sound_corrected(Record("a.mp4"), 0.1), video="dubbed.mp4").audio_offset == 0
    with_sidecar = with_sound_corrected(Record("a.mp4", "a.wav"), 0.1)
    assert replace(with_sidecar, video="sharper.mp4").audio_offset == 0.1


def test_a_curation_of_0_2_0_loses_its_correction_with_its_sound():
    (segment,) = avsync.read_manifest(STORED / "curate_v1/manifest.parquet")
    assert replace(segment, text="new").audio_offset == -0.201
    assert replace(segment, audio="new.wav").audio_offset == 0


def test_a_tracks_correction_goes_with_its_file():
    record = Record("a.mp4", tracks={"control": "b.mp4", "mask": "c.mp4"})
    corrected = with_track_corrected(with_track_corrected(record, "control", 0.08), "mask", -0.04)
    replaced = replace(corrected, tracks={"control": "new.mp4", "mask": "c.mp4"})
    assert replaced.track_offsets == {"mask": -0.04}


def test_a_stored_history_of_version_1_opens():
    text = (STORED / "history_v1.json").read_text()
    tracks = {"control": "x/a.control.mp4", "ref": "x/a.ref.png"}
    history = Record("a.mp4", tracks=tracks, audio_offset=-0.109, history=text).history
    assert history.sound.correction == (0, -0.109) and history.tracks["ref"].uncropped
    assert history.tracks["control"].missing == ((0, 2),)
    assert history.original.fps == NTSC and history.original.kept_sample_rate == 16_000
    assert json.loads(history.to_json()) == json.loads(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("notes", "not a history"),
        ('{"version": 1, "sound": 3}', "not a history"),
        ('{"version": 9}', "newer"),
    ],
)
def test_a_foreign_history_is_named(text, cause):
    with pytest.raises(avsync.InvalidRecordError, match=f"Record.history: .*{cause}"):
        Record("a.mp4", history=text)
