"""Audio features as published models take them, and tracks that begin elsewhere."""

import numpy as np
import pytest
import soundfile
import torch

import avsync
from avsync import ArrayTrack, ClipSpec, Mel, Record, VideoTrack
from avsync.clips.opened import read_clips
from avsync.clips.randomness import Randomness
from tests.support.media import TALK, load, numbers, video, write

PLAIN = video("mp4_25")


def wav2lip_recipe(wave):
    librosa = pytest.importorskip("librosa")
    emphasised = np.append(wave[0], wave[1:] - 0.97 * wave[:-1])
    magnitude = np.abs(librosa.stft(emphasised, n_fft=800, hop_length=200))
    bands = librosa.filters.mel(sr=16_000, n_fft=800, n_mels=80, fmin=55, fmax=7600) @ magnitude
    decibels = 20 * np.log10(np.maximum(bands, 1e-5)) - 20
    return np.clip(8 * (decibels + 100) / 100 - 4, -4, 4)


def test_the_mel_preset_is_the_recipe_on_the_whole_sound(tmp_path):
    wave = load(TALK, num_frames=100, fps=25, size=(8, 8)).audio[0].numpy()
    soundfile.write(tmp_path / "a.wav", wave, 16_000, "FLOAT")
    whole, record = wav2lip_recipe(wave), Record(PLAIN, tmp_path / "a.wav")
    for first, frames, columns in [(0, 5, 16), (1, 5, 16), (13, 16, 52), (27, 1, 4), (95, 5, 16)]:
        clip = load(record, first / 25, num_frames=frames, mel=Mel.preset("wav2lip"))
        assert clip.mel.shape == (1, 80, columns)
        at = first * 16 // 5
        np.testing.assert_allclose(clip.mel[0], whole[:, at : at + columns], atol=0.002)


@pytest.mark.parametrize("first", [1, 13, 22])
def test_each_frame_has_the_mel_window_that_wav2lips_generator_takes(tmp_path, first):
    wave = load(TALK, num_frames=50, fps=25, size=(8, 8)).audio[0].numpy()
    soundfile.write(tmp_path / "a.wav", wave, 16_000, "FLOAT")
    whole, spec = wav2lip_recipe(wave), ClipSpec.preset("wav2lip", reference_window=False)
    clip = avsync.load_clip(Record(PLAIN, tmp_path / "a.wav"), spec, first / 25)
    starts = [80 * frame // 25 for frame in range(first - 1, first + 4)]
    wanted = [whole[None, :, at : at + 16] for at in starts]
    np.testing.assert_allclose(clip.mel_windows, wanted, atol=0.002)
    assert clip.mel_windows_valid.all()
    assert avsync.load_clip(PLAIN, spec, 0).mel_windows_valid.tolist() == [False] + [True] * 4


def transformed(change, seed=0, **fields):
    spec = ClipSpec(num_frames=5, size=8, audio_context=2, mismatch_gap=1, **fields)
    draws = [(2, Randomness.from_seed(seed))]
    return read_clips(PLAIN, spec, draws, audio_transform=change)[0]


@pytest.mark.parametrize("resampler", ["soxr", "torchaudio"])
def test_an_audio_transform_reaches_all_that_is_derived_from_the_sound(resampler):
    pytest.importorskip("librosa")
    pytest.importorskip(resampler)
    fields, gains = {"mel": Mel(), "resampler": resampler}, []

    def louder(wave, rng):
        gains.append(np.float32(rng.uniform(2, 3)))
        return wave * gains[-1]

    plain, loud = transformed(None, **fields), transformed(louder, **fields)
    assert gains[0] == gains[1]
    np.testing.assert_array_equal(loud.audio, plain.audio * gains[0])
    np.testing.assert_array_equal(loud.mismatched_audio, plain.mismatched_audio * gains[0])
    np.testing.assert_array_equal(loud.audio_with_context[:, 1280:-1280], loud.audio)
    assert np.median(loud.mel - plain.mel) == pytest.approx(2 * np.log10(gains[0]), abs=0.01)
    transformed(louder, seed=1, **fields)
    assert gains[2] != gains[0]


def test_an_audio_transform_must_keep_the_length():
    with pytest.raises(avsync.SpecError, match="audio_transform .* same shape"):
        transformed(lambda wave, rng: wave[:, ::2])


def test_the_mel_preset_keeps_to_its_sample_rate():
    with pytest.raises(avsync.SpecError, match="sample_rate=16000"):
        ClipSpec(mel=Mel.preset("wav2lip"), sample_rate=22_050)
    with pytest.raises(avsync.SpecError, match="wav2lip"):
        Mel.preset("other")


def test_the_lip_presets_and_the_lower_half_mask():
    pytest.importorskip("librosa")
    clip = avsync.ClipDataset([TALK], ClipSpec.preset("wav2lip"), inpaint="lower_half")[0]
    assert clip.video.shape == clip.reference_window.shape == (5, 3, 96, 96)
    assert clip.inpaint_mask[:, :, 48:].all() and not clip.inpaint_mask[:, :, :48].any()
    pair = avsync.load_clip(TALK, ClipSpec.preset("syncnet"))
    assert pair.mel.shape == pair.mismatched_mel.shape == (1, 80, 16)


@pytest.fixture
def row_numbers(tmp_path):
    """Features of 8 s of sound, one row short as an encoder's are. Row n holds n."""
    np.save(tmp_path / "rows.npy", np.arange(399.0)[:, None])
    return {"wav2vec": tmp_path / "rows.npy"}


def test_features_of_a_whole_file_load_as_windows(row_numbers):
    tracks = {"wav2vec": ArrayTrack(rate=50, origin="audio", context=2)}
    clip = load(Record(PLAIN, tracks=row_numbers), tracks=tracks)
    wanted = 2 * torch.arange(200)[:, None] + torch.arange(-4, 6)
    assert torch.equal(clip.tracks["wav2vec"][..., 0], wanted.clamp(0, 398).double())
    assert torch.equal(clip.tracks_valid["wav2vec"], (wanted >= 0) & (wanted <= 398))
    # They move with the sound, and are the windows that `audio_windows` cuts.
    late = Record(PLAIN, tracks=row_numbers, audio_offset=0.2)
    clip = load(late, 2, num_frames=16, fps=24, audio_context=2, tracks=tracks)
    windows, _ = clip.audio_windows(torch.arange(86.0, 128), rate=50)
    assert (clip.tracks["wav2vec"][..., 0] - windows).abs().max() <= 1
    assert clip.tracks["wav2vec"][0, 0] == 86


def test_absent_features_are_filled_in_their_windows_shape():
    track = ArrayTrack(rate=50, context=1, fill=0, shape=(3,))
    clip = load(PLAIN, num_frames=4, tracks={"a": track})
    assert clip.tracks["a"].shape == (4, 6, 3) and clip.tracks_valid["a"].shape == (4, 6)


def test_audio_windows_of_a_batch_are_those_of_its_clips():
    clips = [load(PLAIN, start, num_frames=8, audio_context=2) for start in (0, 3)]
    batch, features = avsync.collate(clips), torch.rand(2, 23, 5)
    for own in ((), (features, 50)):
        together = batch.audio_windows(*own)
        for n, clip in enumerate(clips):
            alone = clip.audio_windows(*((features[n], 50) if own else ()))
            assert all(torch.equal(a[n], b) for a, b in zip(together, alone, strict=True))
    with pytest.raises(avsync.SpecError, match="not .batch"):
        batch.audio_windows(features[0], 50)
    with pytest.raises(avsync.SpecError, match="far longer.*first 24 rows"):
        clips[0].audio_windows(torch.zeros(1500, 5), 50)


@pytest.mark.parametrize("align", ["time", "frame", "auto"])
def test_a_track_may_begin_with_its_segment(tmp_path, align):
    write(tmp_path / "pose.mp4", seconds=2, first=100, audio=None)
    record = Record(PLAIN, start=4, end=6, tracks={"pose": tmp_path / "pose.mp4"})
    clip = load(record, 5, tracks={"pose": VideoTrack(origin="segment", align=align)})
    assert numbers(clip.tracks["pose"]) == numbers(clip.video) == list(range(125, 150))


@pytest.mark.parametrize(("frames", "shown"), [(200, 50), (240, 60)])
def test_auto_pairs_by_frame_only_if_the_counts_are_equal(tmp_path, frames, shown):
    write(tmp_path / "pose.mp4", seconds=frames / 30, fps=30, audio=None)
    record = Record(PLAIN, tracks={"pose": tmp_path / "pose.mp4"})
    clip = load(record, 2, num_frames=1, tracks={"pose": VideoTrack(align="auto")})
    assert numbers(clip.tracks["pose"]) == [shown]
