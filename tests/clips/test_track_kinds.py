"""Second sounds, depth, folders of frames and mirrored points, on the clock and in the crop."""

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image

import avsync
from avsync import ArrayTrack, AudioTrack, DepthTrack, Follow, Record, VideoTrack
from avsync.record import narrowed, with_sound_corrected
from fixtures.synckit.signals import render_audio, render_frame
from tests.support.media import CASES, CORPUS, heard_at, load, npy, numbers, png, video, write

PLAIN, SEED = video("mp4_25"), CASES["mp4_25"]["seed"]
VOICE = {"voice": AudioTrack()}


@pytest.fixture
def voice(tmp_path):
    def make(seconds=8, first=0):
        wave = render_audio(3, 22050, round(first * 22050), round(seconds * 22050), 1)
        soundfile.write(tmp_path / "voice.wav", wave.T, 22050)
        return {"voice": tmp_path / "voice.wav"}

    return make


def test_an_audio_track_is_on_the_clock_and_moves_with_the_offsets(voice):
    record = Record(PLAIN, audio_offset=0.1, tracks=voice(), track_offsets={"voice": 0.05})
    clip = load(record, "random", 1, num_frames=16, fps=16, channels=2, tracks=VOICE)
    start = numbers(clip.video)[0] / 25
    assert clip.tracks["voice"].shape == clip.audio.shape and clip.tracks_valid["voice"].all()
    assert heard_at(clip.tracks["voice"], seed=3) == pytest.approx(start - 0.15, abs=1e-4)
    assert heard_at(clip.audio, seed=SEED) == pytest.approx(start - 0.1, abs=1e-4)


def test_an_audio_track_has_the_context_and_validity_of_the_same_file_as_a_sidecar(voice):
    record = Record(PLAIN, voice()["voice"], start=2, end=2.4, tracks=voice())
    clip = load(record, num_frames=8, audio_context=4, sample_rate="native", tracks=VOICE)
    for own, main in [("voice", "audio"), ("voice_with_context", "audio_with_context")]:
        assert torch.equal(clip.tracks[own], getattr(clip, main))
        assert torch.equal(clip.tracks_valid[own], getattr(clip, f"{main}_valid"))
    assert not clip.audio_with_context_valid.all()


def test_an_audio_track_of_a_segment_stays_in_place_when_the_segment_is_split(voice):
    record = narrowed(Record(PLAIN, start=2, end=6, tracks=voice(4, first=2)), 4, 5)
    clip = load(record, size=8, tracks=VOICE)
    assert heard_at(clip.tracks["voice"], seed=3) == pytest.approx(4, abs=1e-4)


def test_an_audio_track_that_moves_to_the_segment_with_its_sidecar_is_not_moved_twice(voice):
    tracks = voice(4, first=1)
    record = Record(PLAIN, tracks["voice"], start=1, end=5, audio_offset=1, tracks=tracks)
    clip = load(narrowed(with_sound_corrected(record, 0.3), 3, 4), size=8, tracks=VOICE)
    assert torch.equal(clip.tracks["voice"], clip.audio)
    assert heard_at(clip.audio, seed=3) == pytest.approx(2.7, abs=1e-4)


def test_a_short_mute_or_absent_audio_track(voice):
    record, spec = Record(PLAIN, tracks=voice(2)), {"num_frames": 25, "size": 8, "tracks": VOICE}
    with pytest.raises(avsync.ShortAudioError, match="voice.wav: audio ends at 2.00 s"):
        load(record, 1.6, **spec)
    assert all(load(record, "random", seed, **spec).plan.end < 2.06 for seed in range(5))
    assert load(record, 1.6, gaps="fill", **spec).tracks_valid["voice"].sum() == 6400
    with pytest.raises(avsync.NoAudioError, match="no_audio.mp4: track 'voice' has no sound"):
        load(Record(PLAIN, tracks={"voice": CORPUS / "no_audio.mp4"}), **spec)
    with pytest.raises(avsync.TrackError, match="no track 'voice'"):
        load(PLAIN, **spec)
    filled = load(PLAIN, **spec | {"tracks": {"voice": AudioTrack(fill=0)}})
    assert filled.tracks["voice"].shape == (1, 16000) and not filled.tracks_valid["voice"].any()
    with pytest.raises(avsync.SpecError, match="AudioTrack` needs audio"):
        avsync.ClipSpec(sample_rate=None, tracks=VOICE)


def test_audio_tracks_are_padded_in_time(voice):
    clips = [
        load(Record(PLAIN, tracks=voice()), num_frames=n, size=8, tracks=VOICE) for n in (2, 3)
    ]
    assert avsync.collate(clips).tracks_valid["voice"].sum(1).tolist() == [1280, 1920]


# Each value states its frame, its row and its column.
DEPTHS = np.arange(10)[:, None, None] * 1e6 + np.arange(96)[:, None] * 1e3 + np.arange(160)


@pytest.mark.parametrize(
    "framing",
    [{"size": (48, 48), "crop": "random"}, {"size": (48, 64), "follow": Follow(scale=0.8)}],
    ids=["cropped", "following"],
)
def test_depth_keeps_its_values_and_shares_the_crop_and_the_flip(tmp_path, framing):
    main = write(tmp_path / "a.mp4", seconds=0.4)["video"]
    boxes = np.array([40, 25, 90, 70]) + np.arange(10)[:, None]
    record = Record(main, tracks={"depth": npy(DEPTHS.astype(np.float32)), "box": npy(boxes)})
    tracks = {"depth": DepthTrack(), "box": ArrayTrack(holds="boxes")}
    clip = load(record, seed=2, fps=16, flip=1, tracks=tracks, **framing)
    depth = clip.tracks["depth"]
    assert depth.dtype == torch.float32 and depth.shape == (7, 1, *framing["size"])
    assert (depth[:, 0, 0, 0] // 1e6).tolist() == list(clip.plan.frame_indices)
    x, y = (clip.plan.geometry.to_source(7) @ (10.5, 20.5, 1)).T
    np.testing.assert_allclose(depth[:, 0, 20, 10] % 1e3 + 0.5, x, atol=1)
    np.testing.assert_allclose(depth[:, 0, 20, 10] % 1e6 // 1e3 + 0.5, y, atol=1)


def test_a_16_bit_still_and_an_absent_depth():
    levels = np.linspace(500, 4000, 96 * 160).astype(np.uint16).reshape(96, 160)
    tracks = {"depth": DepthTrack(), "other": DepthTrack(fill=-1.5)}
    clip = load(Record(PLAIN, tracks={"depth": png(levels)}), num_frames=2, tracks=tracks)
    np.testing.assert_array_equal(clip.tracks["depth"][:, 0], [levels] * 2)
    assert clip.tracks["other"].unique().tolist() == [-1.5]


@pytest.fixture
def frames(tmp_path):
    (tmp_path / "frames").mkdir()
    for n in range(12):
        Image.fromarray(render_frame(n, 160, 96)).save(tmp_path / f"frames/{n}.png")
    return tmp_path / "frames"


def test_a_folder_as_a_track_pairs_by_frame(frames):
    tracks = {"control": VideoTrack()}
    record = Record(video("mp4_50"), start=1, end=1.24, tracks={"control": frames})
    clip = load(record, fps=30, tracks=tracks)
    assert [50 + n for n in numbers(clip.tracks["control"])] == numbers(clip.video)
    with pytest.raises(avsync.TrackError, match="12 frames and the video 200"):
        load(Record(PLAIN, tracks={"control": frames}), tracks=tracks)


def test_a_folder_as_a_video_has_its_rows_rate_or_else_the_specs(frames):
    clip = load(Record(frames, PLAIN), 0.25, fps=16)
    assert numbers(clip.video) == list(range(4, 12))
    assert heard_at(clip.audio, seed=SEED) == pytest.approx(0.25, abs=1e-4)
    stated = load(Record(frames, extra={"fps": 59.94}), fps="30000/1001", sample_rate=None)
    assert numbers(stated.video) == list(range(0, 12, 2))


def test_a_folder_whose_sound_shows_another_rate_needs_its_rate_stated(frames, voice):
    sound = voice(12 / 25)["voice"]
    with pytest.raises(avsync.InvalidRecordError, match="taken as 16 fps.* suggest 25.*`fps`"):
        load(Record(frames, sound), fps=16)
    assert len(load(Record(frames, sound), fps=25).video) == 12
    assert numbers(load(Record(frames, sound, extra={"fps": 25}), fps=12.5).video)[-1] == 10


@pytest.mark.parametrize(("flip", "wanted"), [(0, [80, 60, 110]), (1, [80, 50, 100])])
def test_mirrored_points_change_places_in_a_flip(flip, wanted):
    record = Record(PLAIN, tracks={"pose": npy([[[80, 9, 0], [60, 5, 1], [110, 5, 2]]] * 200)})
    tracks = {"pose": ArrayTrack(holds="points", mirror=[(1, 2)])}
    pose = load(record, num_frames=1, flip=flip, tracks=tracks).tracks["pose"][0]
    assert pose[:, 0].tolist() == wanted and pose[1, 2] == 1 + flip
    with pytest.raises(avsync.TrackError, match="`mirror` names number 3"):
        load(record, tracks={"pose": ArrayTrack(holds="points", mirror=[(1, 3)])})


def test_an_untagged_hd_track_is_bt601_and_the_video_bt709(tmp_path):
    def draw(n):
        return np.full((720, 64, 3), (200, 60, 40), np.uint8)

    def untagged(stream):
        stream.codec_context.colorspace = 2

    path = write(tmp_path / "a.mp4", seconds=0.04, draw=draw, audio=None, prepare=untagged)["video"]
    (tmp_path / "b.mp4").write_bytes((tmp_path / "a.mp4").read_bytes())
    record = Record(path, tracks={"control": tmp_path / "b.mp4"})
    spec = {"sample_rate": None, "tracks": {"control": VideoTrack()}}
    clip, as_709 = load(record, **spec), load(record, untagged_matrix="bt709", **spec)
    assert clip.tracks["control"][0, :, 9, 9].tolist() == pytest.approx([200, 60, 40], abs=3)
    assert torch.equal(clip.video, as_709.tracks["control"])
    assert not torch.equal(clip.video, clip.tracks["control"])
