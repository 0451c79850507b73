import shutil

import av
import numpy as np
import pytest
import soundfile
import soxr
import torch

import avsync
from avsync import Record
from avsync.clips.opened import read_clips
from avsync.clips.randomness import Randomness
from fixtures.synckit.signals import render_audio
from tests.support.media import CASES, SEED, TALK, heard_at, load, video, write

MUTE = video("no_audio")


def sidecar(tmp_path, wave, rate, name="sound.wav", **fields):
    soundfile.write(tmp_path / name, np.asarray(wave).T, rate, subtype="FLOAT")
    return Record(MUTE, audio=tmp_path / name, **fields)


@pytest.mark.parametrize("rate", [16_000, 22_050, 48_000])
@pytest.mark.parametrize(
    "name",
    ["mp4_2997", "mkv_aac", "mkv_flac", "webm_opus", "ts_offset", "avi_mp3", "sidecar_mp3"],
)
def test_neighbouring_windows_join_to_equal_one_long_read(name, rate):
    record = Record(CASES[name]["video"], CASES[name]["audio"])
    whole = load(record, num_frames=150, size=(8, 8), sample_rate=rate)
    covered = 0
    for first in range(0, 150, 30):
        part = load(record, whole.plan.frame_times[first], num_frames=30, sample_rate=rate)
        at = part.plan.audio.first - whole.plan.audio.first
        assert abs(at - covered) <= (rate // 1000 if "mkv" in name or "webm" in name else 1)
        covered = at + part.audio.shape[1]
        expected = whole.audio[:, at:covered]
        torch.testing.assert_close(part.audio[:, : expected.shape[1]], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("native", "rate"), [(44100, 16000), (8000, 48000), (44101, 16000)])
def test_a_window_equals_a_slice_of_the_whole_file_resampled(tmp_path, native, rate):
    wave = np.random.default_rng(0).normal(0, 0.2, (1, 8 * native)).astype(np.float32)
    clip = load(sidecar(tmp_path, wave, native), 3.04, num_frames=25, sample_rate=rate)
    expected = soxr.resample(wave[0], native, rate)[round(3.04 * rate) :][:rate]
    np.testing.assert_allclose(clip.audio[0], expected, atol=1e-5)


@pytest.mark.parametrize(("native", "rate"), [(44100, 16000), (48000, 32000), (16000, 16000)])
def test_torchaudio_is_bit_equal_to_slicing_and_resampling(tmp_path, native, rate):
    torchaudio = pytest.importorskip("torchaudio", exc_type=(ImportError, OSError))
    wave = torch.from_numpy(render_audio(SEED, native, 0, 8 * native, 2))
    spec = {"sample_rate": rate, "channels": 2, "resampler": "torchaudio", "audio_context": 2}
    clip = load(sidecar(tmp_path, wave, native), 2, num_frames=50, **spec)
    expected = torchaudio.transforms.Resample(native, rate)(wave[:, 2 * native : 4 * native])
    assert torch.equal(clip.audio, expected)


def test_a_torchaudio_that_does_not_import_is_an_error(monkeypatch):
    monkeypatch.setitem(__import__("sys").modules, "torchaudio", None)
    with pytest.raises(avsync.MissingDependencyError, match="CPU-only torch"):
        load(video("mp4_25"), num_frames=2, sample_rate=12_345, resampler="torchaudio")


def test_channel_mixing(tmp_path):
    def mixed(levels, channels):
        record = sidecar(tmp_path, np.outer(levels, np.ones(16000)), 16000)
        return load(record, num_frames=1, channels=channels).audio[:, 0].tolist()

    assert mixed([0.5, 0.25], 1) == [0.375]
    assert mixed([0.5, 0.25], 2) == [0.5, 0.25]
    assert mixed([0.5], 2) == [0.5, 0.5]
    assert mixed([1] * 6, 2) == pytest.approx([1, 1])
    assert mixed([0, 0, 1, 0, 0, 0], 2) == pytest.approx([0.2929, 0.2929], abs=1e-4)
    assert mixed([1, 0, 0, 1, 0, 1], 2) == pytest.approx([0.4142, 0.2929], abs=1e-4)


def test_embedded_surround_keeps_its_sides(tmp_path):
    wave = np.zeros((6, 48000), np.float32)
    wave[4] = render_audio(SEED, 48000, 0, 48000)[0]
    write(tmp_path / "left.mkv", seconds=1, audio="flac", channels=6, wave=wave)
    left, right = load(tmp_path / "left.mkv", channels=2).audio
    assert left.std() > 0.02 and not right.any()


@pytest.mark.parametrize("name", ["mp4_25", "mkv_aac", "webm_live", "ts_offset", "avi_mp3"])
def test_a_video_file_serves_as_a_sidecar(tmp_path, name):
    """Its sound is then opened without its picture. It is a copy, which no cache knows."""
    case = CASES[name]
    record = Record(MUTE, audio=shutil.copy(case["video"], tmp_path))
    early, late = (
        heard_at(load(record, start, num_frames=20).audio, seed=case["seed"]) for start in (1, 4)
    )
    assert late - early == pytest.approx(3, abs=1e-4)
    assert early == pytest.approx(1, abs=0.03)  # MPEG-TS and AVI keep the encoder's delay


@pytest.mark.parametrize("offset", [0.25, -0.25])
@pytest.mark.parametrize("name", ["mp4_25", "sidecar_flac"])
def test_a_positive_offset_delays_the_sound(name, offset):
    case = CASES[name]
    clip = load(Record(case["video"], case["audio"], audio_offset=offset), 2, num_frames=20)
    expected = float(clip.plan.start) - offset
    assert heard_at(clip.audio, seed=case["seed"]) == pytest.approx(expected, abs=1e-4)


def test_a_short_tail_is_padded_and_marked(tmp_path):
    wave = render_audio(SEED, 48000, 0, round(7.97 * 48000))
    clip = load(sidecar(tmp_path, wave, 48000), 7, num_frames=25)
    assert clip.audio_valid.tolist() == [True] * 15520 + [False] * 480
    assert not clip.audio[:, 15520:].any()
    with pytest.raises(avsync.ShortAudioError, match="sound.wav: audio ends at 7.90 s.*7.00-8.00"):
        load(sidecar(tmp_path, wave[:, : 79 * 4800], 48000), 7, num_frames=25)


@pytest.mark.parametrize("name", ["audio_gap_mp4", "audio_gap_mkv"])
def test_a_gap_is_an_error_or_marked_silence(name):
    (_, begins), (ends, _) = CASES[name]["audio_intervals"]
    with pytest.raises(avsync.AudioGapError, match="audio is missing from"):
        load(video(name), 3, num_frames=50)
    clip = load(video(name), 3, num_frames=50, max_audio_gap=1)
    missing = (~clip.audio_valid).nonzero()[:, 0] / 16000 + 3
    assert (float(missing[0]), float(missing[-1])) == pytest.approx((begins, ends), abs=0.0012)
    assert not clip.audio[:, ~clip.audio_valid].any()


def test_late_audio_is_an_error_at_the_start():
    with pytest.raises(avsync.ShortAudioError, match="audio starts at 0"):
        load(video("audio_late_mp4"), 0, num_frames=25)


def test_a_choice_of_audio_stream(tmp_path):
    names = {"eng": "mp4_25", "deu": "mono_48000"}
    with av.open(tmp_path / "dubbed.mp4", "w") as out, av.open(MUTE) as mute:
        files = [mute, *(av.open(video(name)) for name in names.values())]
        sources = [mute.streams.video[0], *(file.streams.audio[0] for file in files[1:])]
        copies = [out.add_stream_from_template(source) for source in sources]
        for copy, language in zip(copies[1:], names, strict=True):
            copy.metadata["language"] = language
        for file, source, copy in zip(files, sources, copies, strict=True):
            for packet in filter(lambda p: p.size, file.demux(source)):
                packet.stream = copy
                out.mux(packet)
    for choice, name in [(None, "mp4_25"), (1, "mono_48000"), ("deu", "mono_48000")]:
        clip = load(Record(tmp_path / "dubbed.mp4", audio_stream=choice), 1, num_frames=20)
        assert heard_at(clip.audio, seed=CASES[name]["seed"]) == pytest.approx(1, abs=1e-4)
    with pytest.raises(avsync.NoAudioError, match=r"0 \(eng\), 1 \(deu\)"):
        load(Record(tmp_path / "dubbed.mp4", audio_stream="fra"))


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.ogg", "vorbis"), ("a.aiff", "pcm_s16be"), ("a.mka", "libopus"), ("a.oga", "flac")],
)
def test_other_sidecars(tmp_path, name, codec):
    write(tmp_path / name, codec=None, audio=codec, channels=2)
    for start in (0, 1.6, 3.2):
        clip = load(Record(MUTE, tmp_path / name), start, num_frames=20)
        assert heard_at(clip.audio) == pytest.approx(start, abs=1e-4)
        assert clip.audio_valid.all()


def test_samples_that_are_not_numbers_are_an_error(tmp_path):
    with pytest.raises(avsync.SyncError, match="finite"):
        load(sidecar(tmp_path, np.full((1, 16000), np.nan), 16000), num_frames=5)


def test_samples_do_not_depend_on_what_was_decoded_before():
    """This file's AAC substitutes noise, which comes from a generator inside the decoder."""
    spec, randomness = avsync.ClipSpec(num_frames=30, size=(8, 8)), Randomness((0,))
    (alone,) = read_clips(Record(TALK.read_bytes()), spec, [(1, randomness)])
    _, second = read_clips(Record(TALK), spec, [(4, randomness), (1, randomness)])
    assert np.array_equal(alone.audio, second.audio)
