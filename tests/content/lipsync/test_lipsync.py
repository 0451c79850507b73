"""Lip sync from file to result, on drawn faces with stand-ins for the face networks."""

import json
import pickle
from dataclasses import dataclass, field

import numpy as np
import pytest
import soundfile
import torch

import avsync
from avsync.content.faces.networks import Region
from avsync.content.faces.tracking import Tracker
from avsync.content.lipsync import (
    CorrelationScorer,
    FaceWindow,
    LipSync,
    measure,
    measure_lipsync,
    measure_record,
)
from avsync.content.lipsync.pose import Pose
from avsync.errors import NoAudioError, SpecError
from avsync.media.files import Files
from avsync.record import Record
from tests.support import media
from tests.support.faces import (
    FACE,
    FPS,
    HEIGHT,
    RATE,
    SKIN,
    WIDTH,
    DrawnFaces,
    picture,
    syllables,
    voice,
)
from tests.support.scenes import scenery


@pytest.fixture(autouse=True)
def drawn_faces(monkeypatch):
    monkeypatch.setattr(measure, "load_networks", lambda folder: DrawnFaces())


def film(path, mouths, seconds, wave=None, times=None):
    at = times or (np.arange(seconds * FPS) / FPS).tolist()
    media.write(
        path,
        seconds=seconds,
        times=times,
        draw=lambda n: picture([mouth(at[n]) for mouth in mouths]),
        audio=None if wave is None else "flac",
        rate=RATE,
        wave=None if wave is None else wave[None].astype(np.float32),
    )
    return path


@pytest.fixture(scope="module")
def talker(tmp_path_factory):
    """Eleven seconds of one face that says `syllables(1)`, without sound."""
    return film(tmp_path_factory.mktemp("lipsync") / "talker.mp4", [syllables(1)], 11)


@pytest.fixture
def dubbed(talker, tmp_path):
    def record(wave, **fields):
        soundfile.write(tmp_path / "voice.wav", wave, RATE)
        return Record(talker, audio=tmp_path / "voice.wav", **{"end": 3} | fields)

    return record


def measured(record, **options):
    with Files() as files:
        return measure_record(files, record, **options)


@pytest.mark.parametrize("late_ms", [-900, -215, 333])
def test_late_sound_is_positive_and_the_correction_removes_it(dubbed, late_ms):
    wave = voice(1, 7, late_ms / 1000)
    result = measured(dubbed(wave, start=2, end=5))
    assert (result.verdict, result.correctable, result.drift_ms_per_s) == ("offset", True, None)
    assert result.offset_ms == pytest.approx(late_ms, abs=30)
    again = measured(dubbed(wave, start=2, end=5, audio_offset=-result.offset_ms / 1000))
    assert again.verdict == "in_sync"
    assert again.offset_ms == pytest.approx(0, abs=5)


@pytest.mark.parametrize("late_ms", [-2900, 1500])
def test_a_long_record_is_searched_up_to_three_seconds(dubbed, late_ms):
    result = measured(dubbed(voice(1, 14, late_ms / 1000), end=None))
    assert (result.verdict, result.correctable) == ("offset", True)
    assert result.offset_ms == pytest.approx(late_ms, abs=30)
    assert result.lags_ms[np.argmax(result.lag_scores)] == pytest.approx(late_ms, abs=30)


def test_a_jump_to_a_far_offset_is_no_pass(dubbed):
    wave = np.r_[voice(1, 6), voice(1, 14, late=1.6)[6 * RATE :]]
    result = measured(dubbed(wave, end=None))
    assert (result.verdict, result.correctable) == ("offset", False)


def test_a_scorer_that_was_fitted_on_other_features_is_refused(dubbed):
    fit = CorrelationScorer.default()
    old = CorrelationScorer(fit.mouth_mix[:19], fit.voice_mix, fit.strengths, fit.threshold)
    with pytest.raises(SpecError, match="Fit it again"):
        measured(dubbed(voice(1, 4)), scorer=old)


def test_the_shake_that_landmarks_miss_is_measured():
    texture = np.pad(scenery(3, 192, 192).transpose(1, 2, 0), ((8, 8), (8, 8), (0, 0)), "edge")
    shifts = np.random.default_rng(0).integers(-2, 3, (50, 2))
    crops = np.stack([texture[8 - y :, 8 - x :][:192, :192] for x, y in shifts]).astype(np.uint8)
    mesh = DrawnFaces().landmarks(np.full((192, 192, 3), SKIN))
    shake = Pose(FaceWindow(np.arange(50) / FPS, crops, np.stack([mesh] * 50))).shake()
    assert np.corrcoef(np.diff(shake), np.diff(shifts @ (1, 1j)))[0, 1].real > 0.95


def test_the_tolerance_decides_the_verdict(dubbed):
    assert measured(dubbed(voice(1, 4, 0.2)), tolerance_ms=300).verdict == "in_sync"
    with pytest.raises(SpecError, match="tolerance"):
        measured(dubbed(voice(1, 4)), tolerance_ms=-1)


def test_drift_is_not_a_constant_offset(dubbed):
    result = measured(dubbed(voice(1, 12, drift=0.025), end=None))
    assert (result.verdict, result.correctable) == ("offset", False)
    assert result.drift_ms_per_s == pytest.approx(25, abs=4)


def test_embedded_sound_under_a_variable_frame_rate(tmp_path):
    times = [n / 30 for n in range(60)] + [2 + n / 15 for n in range(60)]
    path = film(tmp_path / "vfr.mkv", [syllables(2)], 6, voice(2, 6, 0.15), times)
    result = measured(Record(path))
    assert result.correctable
    assert result.offset_ms == pytest.approx(150, abs=30)


def test_the_speaking_face_is_chosen_unless_it_is_cropped_away(tmp_path):
    path = film(tmp_path / "two.mkv", [syllables(3), syllables(4)], 6, voice(4, 6, -0.3))
    result = measured(Record(path))
    assert result.offset_ms == pytest.approx(-300, abs=30)
    times = result.trace_start_s + np.arange(len(result.mouth_trace)) / result.trace_rate
    assert np.corrcoef(result.mouth_trace, syllables(4)(times))[0, 1] > 0.8
    assert measured(Record(path, crop=(0, 0, 0.5, 1))).verdict == "undetermined"
    assert measured(Record(path, crop=(0.5, 0, 1, 1))).offset_ms == pytest.approx(-300, abs=30)


NOT_SPEECH = {
    "silence": np.zeros(4 * RATE),
    "hum": 0.2 * np.sin(2 * np.pi * 120 * np.arange(4 * RATE) / RATE),
    "clicks": np.where(np.arange(4 * RATE) % 5000 == 0, 0.9, 0),
    "hiss that follows the lips": np.random.default_rng(0).normal(0, 0.1, 4 * RATE)
    * syllables(1)(np.arange(4 * RATE) / RATE),
}


@pytest.mark.parametrize("name", NOT_SPEECH)
def test_no_answer_without_speech(dubbed, name):
    assert measured(dubbed(NOT_SPEECH[name])) == LipSync.undetermined("no speech is heard")


@pytest.mark.parametrize("wave", [voice(9, 5), voice(1, 5, late=1.4)], ids=["swapped", "far off"])
def test_no_answer_when_nothing_in_the_search_matches(dubbed, wave):
    result = measured(dubbed(wave))
    assert (result.verdict, result.offset_ms, result.correctable) == ("undetermined", None, False)
    assert "stands out" in result.reason


@pytest.mark.parametrize(("opening", "reason"), [(None, "no face"), (0.5, "no visible lips move")])
def test_no_answer_for_a_voice_over(tmp_path, opening, reason):
    result = measured(Record(film(tmp_path / "a.mkv", [lambda time: opening], 2, voice(1, 2))))
    assert result.verdict == "undetermined"
    assert reason in result.reason


def test_media_errors_propagate(talker):
    with pytest.raises(NoAudioError):
        measured(Record(talker))


def test_a_result_survives_json_and_pickle(dubbed):
    for result in measured(dubbed(voice(1, 4))), LipSync.undetermined("no speech is heard"):
        assert (
            LipSync.from_dict(json.loads(json.dumps(result.to_dict(), allow_nan=False))) == result
        )
        assert pickle.loads(pickle.dumps(result)) == result
    scorer = pickle.loads(pickle.dumps(CorrelationScorer.default()))
    assert measured(dubbed(voice(1, 4)), scorer=scorer).verdict == "in_sync"


@dataclass
class PeakAt:
    lag: float
    threshold: float = 0.5
    calls: list = field(default_factory=list)

    def score(self, face, sound, lags):
        self.calls.append((face, sound, lags))
        return np.exp(-(((lags - self.lag) / 0.04) ** 2))


def test_a_custom_scorer_gets_crops_and_sound_and_sets_the_threshold(dubbed):
    record, scorer = dubbed(voice(1, 6), start=2, end=4), PeakAt(0.123)
    assert measured(record, scorer=scorer).offset_ms == pytest.approx(123, abs=1)
    ((face, sound, lags),) = scorer.calls
    assert face.times == pytest.approx(2 + np.arange(50) / FPS)
    assert (face.crops.shape, face.landmarks.shape) == ((50, 192, 192, 3), (50, 468, 2))
    first = round(sound.start * RATE)
    assert sound.samples == pytest.approx(voice(1, 6)[first : first + len(sound.samples)], abs=1e-4)
    assert sound.start < face.times[0] + lags[0]
    assert sound.start + len(sound.samples) / RATE > face.times[-1] + lags[-1]
    assert measured(record, scorer=PeakAt(0.123, threshold=2)).verdict == "undetermined"


@pytest.mark.parametrize("scorer", [object(), PeakAt(0, threshold=0), PeakAt(np.nan)])
def test_a_broken_scorer_is_named(dubbed, scorer):
    with pytest.raises(SpecError, match=type(scorer).__name__):
        measured(dubbed(voice(1, 2), end=1), scorer=scorer)


def tracked(pictures):
    frames = ((n / FPS, image.transpose(2, 0, 1).copy) for n, image in enumerate(pictures))
    return [[face.times * FPS for face in shot] for shot in Tracker(DrawnFaces()).shots(frames)]


def test_tracks_break_at_a_cut():
    before, after = tracked([picture([0, 0])] * 10 + [picture([0], background=140)] * 10)
    assert [frames.round().tolist() for frames in before] == [list(range(10))] * 2
    assert [frames.round().tolist() for frames in after] == [list(range(10, 20))]


def test_a_face_too_small_for_the_whole_picture_is_found_in_its_half():
    class NearSighted(DrawnFaces):
        def detect(self, picture):
            skin = np.flatnonzero(picture[0, 30] > 170)
            seen = picture.shape[2] < WIDTH and len(skin)
            return [Region(skin.mean(), 40, 1.5 * FACE)] if seen else []

    frames = [(0.0, picture([None, 0]).transpose(2, 0, 1).copy)]
    ((face,),) = Tracker(NearSighted()).shots(frames)
    assert face.crops[0, 70, 40:150].min() == SKIN


def test_a_face_that_is_hidden_for_a_moment_keeps_its_track():
    hidden = picture([0])
    hidden[28:33] = 0
    ((frames,),) = tracked([picture([0])] * 10 + [hidden] * 5 + [picture([0])] * 15)
    assert (frames[0], round(frames[-1])) == (0, 29)
    assert not set(frames.round()) & set(range(10, 15))


@pytest.mark.parametrize(
    "region", [Region(150, 90, 120), Region(60, 99, 330), Region(140, 90, 150, 0.6)]
)
def test_crops_and_landmarks_agree_on_where_a_point_is(region):
    image = np.zeros((3, 200, 300), np.uint8)
    image[:, 66:74, 166:174] = 255
    weights = region.crop(image)[..., 0].astype(float)
    centre = (np.indices(weights.shape)[::-1] * weights).sum((1, 2)) / weights.sum() + 0.5
    assert region.to_crop(np.array([170.0, 70.0])) == pytest.approx(centre, abs=0.6)
    assert region.to_picture(centre) == pytest.approx([170, 70], abs=1)


def test_an_edited_upload_is_not_called_drifting(tmp_path):
    lates = [0, 0.1, 0.2]
    wave = np.concatenate([voice(n, 3.6, late) for n, late in enumerate(lates)])
    mouths = list(map(syllables, range(3)))

    def upload(name, backgrounds):
        def draw(n):
            return picture([mouths[n // 90](n % 90 / FPS)], backgrounds[n // 90])

        media.write(
            tmp_path / name, seconds=10.8, draw=draw, audio="flac", rate=RATE, wave=wave[None]
        )
        return measured(Record(tmp_path / name))

    assert upload("uncut.mkv", [40, 40, 40]).drift_ms_per_s == pytest.approx(28, abs=6)
    rooms = media.pictures([scenery(seed, HEIGHT, WIDTH) / 2 for seed in range(3)])
    edited = upload("edited.mkv", rooms)
    assert (edited.drift_ms_per_s, edited.correctable) == (None, False)
    assert "shot to shot" in edited.reason


def test_the_score_does_not_grow_with_length_as_the_confidence_does(dubbed):
    short, long = (measured(dubbed(voice(1, 12), end=end)) for end in (3, 11))
    assert long.confidence > 1.5 * short.confidence
    assert long.score == pytest.approx(short.score, rel=0.2)
    assert measured(dubbed(voice(2, 12))).score < 0.7 * short.score
    assert measured(dubbed(np.zeros(RATE * 4))).score is None


def test_frames_and_samples_are_measured_as_a_file_is(tmp_path):
    fps, wave = 30, voice(3, 3, 0.2)
    frames = np.stack([picture([syllables(3)(n / fps)]) for n in range(3 * fps)])
    path = tmp_path / "generated.mkv"
    media.write(
        path, seconds=3, fps=fps, draw=frames.__getitem__, audio="flac", rate=RATE, wave=wave[None]
    )
    of_file = measure_lipsync(path)
    assert of_file.offset_ms == pytest.approx(200, abs=30)

    floats = (torch.from_numpy(frames).permute(3, 0, 1, 2) / 255).bfloat16().requires_grad_()
    stereo = torch.from_numpy(wave.repeat(2)).expand(2, -1)
    for result in (
        measure_lipsync(frames, wave, fps=fps, sample_rate=RATE),
        measure_lipsync(floats, stereo, fps=fps, sample_rate=2 * RATE, range=(0, 1), layout="CTHW"),
        measure_lipsync(frames, path, fps=fps),
        measure_lipsync(avsync.load_clip(path, avsync.ClipSpec())),
    ):
        assert result.offset_ms == pytest.approx(of_file.offset_ms, abs=10)
        assert result.score == pytest.approx(of_file.score, rel=0.15)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"fps": None}, "fps"),
        ({"sample_rate": None}, "sample_rate"),
        ({"audio": None, "sample_rate": None}, "no sound"),
        ({"audio": np.zeros((800, 3))}, r"\[C, S\]"),
        ({"audio": np.full(800, np.nan)}, "NaN"),
        ({"video": np.zeros((1, 5, 3, 8, 8), np.uint8)}, "one clip"),
        ({"video": np.zeros((5, 3, 8, 8))}, "range"),
        ({"video": media.TALK}, "has its own"),
    ],
)
def test_wrong_tensors_are_refused(changes, words):
    given = {
        "video": np.zeros((5, 3, 8, 8), np.uint8),
        "audio": np.zeros(800),
        "fps": 25,
        "sample_rate": RATE,
    }
    with pytest.raises(SpecError, match=words):
        measure_lipsync(**given | changes)
