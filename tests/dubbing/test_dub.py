"""`dub` on an upload whose frames state their number twice: in the "face", and beside it."""

import runpy
import sys
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import soundfile
import torch

import avsync
from avsync import ArrayTrack, ClipSpec, Follow, Record
from avsync.dubbing import dub
from avsync.framing.face_track import TRACK_NAME, encode_face_track
from avsync.record import narrowed
from fixtures.synckit.signals import render_audio, render_frame
from tests.support import curating, faces
from tests.support.faults import run_jobs_in_this_process
from tests.support.h264_fields import write_fields
from tests.support.media import NTSC, ROOT, heard_at, load, npy, numbers, png, write

FRAMES, CARD, SIZE, BAR = 60, (48, 80), (128, 256), 16
SHOTS = [(0, 21), (21, 25), (37, 60)]  # those with a face, as frames
PAINTED, NEW_VOICE = 500, 11
SPEC = ClipSpec(num_frames=8, fps=25, size=CARD, follow=Follow(scale=0.6, smoothing=0))


def box(n):
    """The face moves, and jumps at each cut."""
    left, top = 96 + 2 * n % 50 + 20 * (n >= 21), BAR + 30 * (21 <= n < 37)
    return left, top, left + CARD[1], top + CARD[0]


def scene(n):
    picture = np.zeros((*SIZE, 3), np.uint8)
    picture[BAR:-BAR] = 200 - 50 * (n >= 21) + 20 * (n >= 37)
    left, top, right, bottom = box(n)
    picture[top:bottom, left:right] = picture[40:88, :80] = render_frame(n, *CARD[::-1])
    return picture


@pytest.fixture(scope="module")
def upload(tmp_path_factory):
    path = tmp_path_factory.mktemp("dub") / "upload.mp4"
    write(path, seconds=FRAMES / NTSC, fps=NTSC, draw=scene, options={"crf": "10"})
    return path


@pytest.fixture
def segments(upload):
    """As `curate` gives them, with a lip correction for the old sound."""

    def segment(first, stop):
        frames = np.arange(first, stop)
        boxes, points = [box(n) for n in frames], np.zeros((len(frames), 16, 2))
        track = encode_face_track(frames / float(NTSC), boxes, 0 * frames, points, frames >= 0)
        times = {"start": float(first / NTSC), "end": float(stop / NTSC), "audio_offset": 0.109}
        return Record(upload, **times, crop=(0, 0.125, 1, 0.875), tracks={TRACK_NAME: track})

    return [segment(*shot) for shot in SHOTS]


@pytest.fixture
def run(tmp_path):
    def run(video, model, spec=SPEC, seconds=2.0, rate=44_100, channels=1, **options):
        wave = render_audio(NEW_VOICE, rate, 0, round(seconds * rate), channels)
        soundfile.write(tmp_path / "new.wav", wave.T, rate)
        result = dub(video, tmp_path / "new.wav", model, tmp_path / "out.mp4", spec, **options)
        return result, load(result.path)

    return run


def unchanged(clip):
    return clip.video


def paint_numbers(clip):
    """Paints over each face the number that it shows, plus 500."""
    height, width = clip.video.shape[2:]
    cards = [render_frame(PAINTED + (n or 0), width, height) for n in numbers(clip.video)]
    return torch.from_numpy(np.stack(cards)).permute(0, 3, 1, 2)


def beside_the_face(frames):
    return numbers(frames[:, :, 40:88, :80])


def assert_painted(frames, has_face=lambda n: any(a <= n < b for a, b in SHOTS)):
    for frame, n in zip(frames, beside_the_face(frames), strict=True):
        left, top, right, bottom = box(n)
        assert numbers(frame[None, :, top:bottom, left:right]) == [n + PAINTED * has_face(n)]


@pytest.mark.parametrize("rate", [16_000, 44_100, 48_000])
def test_a_model_that_changes_nothing_leaves_the_picture(run, upload, segments, rate):
    small = replace(SPEC, size=(24, 24), follow=Follow(scale=2))  # blurred, and past the bars
    result, out = run(segments, unchanged, small, rate=rate, channels=2, crf=1)
    plain = load(upload, num_frames=50, fps=25)
    assert (result.frames, result.fps, out.fps, len(out.video)) == (50, 25, 25, 50)
    assert beside_the_face(out.video) == beside_the_face(plain.video)
    error = (out.video.float() - plain.video).abs()
    assert error.mean() < 0.5 and error.mean((0, 1)).max() < 2
    assert result.dubbed_frames == 40
    for start in (0, 20_000):
        heard = heard_at(out.audio[:, start:], seed=NEW_VOICE)
        assert heard == pytest.approx(start / 16_000, abs=2e-4)
    with avsync.open(result.path) as saved:
        assert (saved.info.audio[0].sample_rate, saved.info.audio[0].channels) == (rate, 2)


@pytest.mark.parametrize("fps", [25, 16, 50, None])
def test_each_face_lands_on_its_own_frame(run, upload, segments, fps):
    result, out = run(segments, paint_numbers, replace(SPEC, fps=fps), feather=0)
    shown = beside_the_face(out.video)
    assert (
        out.fps == (fps or NTSC)
        and shown == beside_the_face(load(upload, fps=fps).video)[: len(shown)]
    )
    assert_painted(out.video)
    assert result.dubbed_frames == sum(not 25 <= n < 37 for n in shown)


def test_the_model_gets_training_clips_of_one_shot_with_the_new_sound(run, segments):
    clips = []
    extras = {"audio_context": 2, "motion_frames": 3, "reference_window": True}
    training = replace(SPEC, **extras, flip=1, mismatch_gap=0.2, fps_tolerance=0.5, trim_head=0.2)
    run(segments, lambda clip: clips.append(clip) or clip.video, training)
    assert [clip.plan.start * 25 for clip in clips] == [0, 8, 10, 18, 31, 39, 42]
    assert [clip.plan.real_frames for clip in clips] == [8, 8, 8, 3, 8, 8, 8]
    wave = torch.from_numpy(render_audio(NEW_VOICE, 16_000, 0, 32_000, 1))
    for clip in clips:
        own, reference = numbers(clip.video), numbers(clip.reference_window)
        motion = numbers(clip.motion[clip.motion_valid])
        assert any(all(a <= n < b for n in own + reference + motion) for a, b in SHOTS)
        assert all(n < own[0] for n in motion) and clip.audio_with_context.shape == (1, 12 * 640)
        first, count = int(clip.plan.start * 16_000), clip.plan.real_frames * 640
        heard = torch.stack([clip.audio[0, :count], wave[0, first : first + count]])
        assert heard.corrcoef()[0, 1] > 0.99
    assert not set(numbers(clips[1].video)) & set(numbers(clips[1].reference_window))
    assert [int(clip.motion_valid.sum()) for clip in clips] == [0, 3, 3, 0, 0, 3, 3]


@pytest.mark.parametrize(("seconds", "short_video"), [(0.61, "hold"), (3.3, "hold"), (4.5, "loop")])
def test_the_sound_sets_the_length(run, upload, segments, seconds, short_video):
    spec = replace(SPEC, clock="audio", short_video=short_video)
    result, out = run(segments, paint_numbers, spec, seconds, feather=0)
    expected = load(
        Record(upload, audio=result.path.with_name("new.wav")),
        fps=25,
        clock="audio",
        short_video=short_video,
    )
    assert len(out.video) == np.ceil(seconds * 25)
    assert beside_the_face(out.video) == beside_the_face(expected.video)
    assert_painted(out.video)
    heard = heard_at(out.audio[:, round((seconds - 0.5) * 16_000) :], seed=NEW_VOICE)
    assert heard == pytest.approx(seconds - 0.5, abs=2e-4)


def test_one_segment_starts_with_the_new_sound(run, segments):
    clips = []
    _, out = run(segments[2], lambda c: clips.append(c) or paint_numbers(c), seconds=0.7, feather=0)
    assert beside_the_face(out.video)[:2] == [37, 38]
    assert_painted(out.video)
    assert heard_at(out.audio, seed=NEW_VOICE) == pytest.approx(0, abs=2e-4)
    assert heard_at(clips[0].audio, seed=NEW_VOICE) == pytest.approx(0, abs=2e-4)


def test_a_users_own_boxes_lead_and_lost_frames_pass_through(run, upload):
    boxes = np.array([box(n) if n < 15 else [np.nan] * 4 for n in range(FRAMES)])
    spec = replace(SPEC, tracks={"box": ArrayTrack(align="frame", holds="boxes")})
    _, out = run(Record(upload, tracks={"box": npy(boxes)}), paint_numbers, spec, feather=0)
    assert_painted(out.video, lambda n: n < 15)


def test_frames_that_lost_the_face_pass_through_under_a_fixed_crop(run, upload):
    frames = np.arange(FRAMES)
    boxes, points = [box(n) for n in frames], np.zeros((FRAMES, 16, 2))
    track = encode_face_track(frames / float(NTSC), boxes, 0 * frames, points, frames < 5)
    spec = ClipSpec(num_frames=8, size=(48, 48), face=True)
    result, _ = run(Record(upload, tracks={TRACK_NAME: track}), unchanged, spec, 0.5)
    assert (result.frames, result.dubbed_frames) == (15, 5)


def test_a_curated_track_of_the_old_sound_is_refused(run, upload, segments):
    spec, whole = replace(SPEC, tracks={"vocals": avsync.AudioTrack()}), segments[0]
    curated = narrowed(replace(whole, tracks={**whole.tracks, "vocals": upload}), 0, 0.5)
    with pytest.raises(avsync.TrackError, match="'vocals' was made from the old sound"):
        run([curated], unchanged, spec, 0.3)
    renewed = replace(curated, tracks={**curated.tracks, "vocals": upload.read_bytes()})
    assert run([renewed], unchanged, spec, 0.3)[0].dubbed_frames == 8


def test_a_spec_that_does_not_follow_gets_its_crop_without_the_bars(run, segments):
    spec = ClipSpec(num_frames=8, fps=25, size=(48, 48), crop="random")
    _, out = run(segments, lambda clip: torch.full_like(clip.video, 255), spec, 0.6, feather=0)
    rows, columns = (out.video.amin((0, 1)) > 250).nonzero().T
    assert (rows.min(), rows.max() + 1, columns.min(), columns.max() + 1) == (16, 112, 80, 176)


def test_dubbing_begins_again_when_decoding_corrects_the_index(run, tmp_path):
    path = write_fields(tmp_path / "fields.ts", 20, states_rate=False)  # it seems to have 40 frames
    boxes = {"box": npy(np.tile([0.0, 0, 96, 96], (20, 1)))}
    tracks = {"box": ArrayTrack(rate=25, holds="boxes")}
    spec = ClipSpec(num_frames=4, size=96, follow=Follow(scale=1), tracks=tracks)
    result, out = run(Record(path, tracks=boxes), paint_numbers, spec, 0.8, feather=0)
    assert (result.fps, numbers(out.video)) == (25, list(range(PAINTED, PAINTED + 20)))


def test_floats_need_a_range_and_a_model_may_work_in_place(run, segments):
    def in_place(clip):
        clip.video[:] = paint_numbers(clip)
        return clip.as_float(dtype=torch.bfloat16)

    assert_painted(run(segments, in_place, seconds=0.4, feather=0, range=(-1, 1))[1].video)
    with pytest.raises(avsync.SpecError, match=r"model's output.*range=\(-1, 1\)"):
        run(segments, in_place)


def test_the_output_is_whole_or_absent(run, segments, tmp_path):
    def failing(clip):
        if clip.plan.start > 1:
            raise OSError("out of memory")
        return clip.video

    with pytest.raises(OSError, match="out of memory"):
        run(segments, failing)
    assert [path.name for path in tmp_path.iterdir()] == ["new.wav"]


def test_bad_arguments_are_refused_by_name(run, upload, segments, tmp_path):
    other = replace(segments[0], video="other.mp4")
    for arguments, message in [
        ((segments, lambda clip: clip.video[1:]), "shaped as clip.video"),
        ((segments, lambda clip: None), "NoneType"),
        ((segments, "model.pt"), "function of a clip"),
        ((segments, unchanged, replace(SPEC, num_frames=None)), "num_frames"),
        (([*segments, other], unchanged), "one upload"),
    ]:
        with pytest.raises(avsync.SpecError, match=message):
            run(*arguments)
    with pytest.raises(avsync.OutputError, match="also an input"):
        dub(upload, tmp_path / "new.wav", unchanged, upload, SPEC)
    with pytest.raises(avsync.MissingFileError, match="gone.wav"):
        dub(upload, "gone.wav", unchanged, tmp_path / "out.mp4", SPEC)
    with pytest.raises(avsync.NoAudioError):
        dub(upload, png(scene(0)), unchanged, tmp_path / "out.mp4", SPEC)


@pytest.fixture
def drawn_faces(monkeypatch):
    run_jobs_in_this_process(monkeypatch)
    monkeypatch.setattr("avsync.curating.run.write_report", lambda *_: None)
    monkeypatch.setattr("avsync.curating.run.find_models", lambda _: None)
    for module in ("one_upload", "job"):
        target = f"avsync.curating.{module}.load_networks"
        monkeypatch.setattr(target, lambda *_: faces.DrawnFaces())


def film(path):
    """A second each of a face on the left, of no face, and of a face on the right."""
    silence, mouths = np.zeros(faces.RATE), (curating.still, curating.absent)
    shots = [(mouths, silence), ([curating.absent], silence), (mouths[::-1], silence)]
    return curating.film(path, *shots, audio=None)


@pytest.mark.parametrize("kept", [None, "faces", "shots"])
def test_the_face_is_tracked_in_each_shot(run, drawn_faces, tmp_path, kept, capsys):
    video = source = film(tmp_path / "mute.mp4")
    if kept:
        options = {"keep": kept, "min_length": 0.5, "workers": 1, "min_face_size": 32}
        video = avsync.curate([source], tmp_path / "curated", **options).manifest
    spec = ClipSpec(num_frames=8, size=(32, 32), follow=Follow(scale=1))
    result, out = run(video, lambda clip: 0 * clip.video, spec, 3, min_face_size=32)
    was, now = (clip.video[:, 0, 30, faces.SEATS] for clip in (load(source, sample_rate=None), out))
    blackened = (was > 170) & (now < 20)
    assert blackened.tolist() == [[True, False]] * 25 + [[False, False]] * 25 + [[False, True]] * 25
    assert (result.frames, result.dubbed_frames) == (75, 50)
    assert "Dubbing 75/75" in capsys.readouterr().err


def test_a_folder_of_frames_is_tracked_at_the_rate_that_it_is_dubbed_at(run, drawn_faces, tmp_path):
    (folder := tmp_path / "frames").mkdir()
    for n in range(16):
        (folder / f"{n}.png").write_bytes(png(faces.picture([0.2])))
    result, _ = run(folder, unchanged, replace(SPEC, fps=16), 16 / 25, min_face_size=32)
    assert result.dubbed_frames == result.frames == 11
    assert run(folder, unchanged, replace(SPEC, fps=16), 1, min_face_size=32)[0].dubbed_frames == 16


def test_a_still_is_dubbed_throughout(run, drawn_faces, tmp_path):
    (portrait := tmp_path / "portrait.png").write_bytes(png(faces.picture([0.2])))
    result, out = run(portrait, lambda clip: 0 * clip.video, SPEC, 0.8, min_face_size=32)
    assert result.dubbed_frames == 20 and (out.video[:, 0, 40, 40] < 20).all()


def test_a_video_without_a_face_passes_through_with_a_warning(run, drawn_faces, tmp_path, capsys):
    video = curating.film(tmp_path / "empty.mp4", ([curating.absent], np.zeros(faces.RATE)))
    with pytest.warns(UserWarning, match="No face was found"):
        result, _ = run(video, unchanged, seconds=1, progress=False)
    assert (result.fps, result.frames, result.dubbed_frames) == (Fraction(25), 25, 0)
    assert not capsys.readouterr().err


def test_the_example_dubs_in_under_ten_lines(drawn_faces, tmp_path, monkeypatch):
    example = ROOT / "examples" / "dub.py"
    assert sum(bool(line.strip()) for line in example.read_text().splitlines()) < 10
    soundfile.write(
        tmp_path / "new.wav", np.sin(np.arange(48_000) / 9) * (np.arange(48_000) < 8000), 16_000
    )
    files = film(tmp_path / "talk.mp4"), tmp_path / "new.wav", tmp_path / "out.mp4"
    monkeypatch.setattr(sys, "argv", ["dub.py", *map(str, files)])
    runpy.run_path(str(example))
    before, after = (load(path, sample_rate=None).video.float() for path in files[::2])
    changed = (after - before).abs().flatten(1).amax(1) > 100
    assert changed.nonzero().flatten().tolist() == list(range(13))
