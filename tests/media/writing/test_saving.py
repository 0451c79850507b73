import errno
import subprocess
import sys
import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from PIL import Image

import avsync
from avsync.media.writing.saving import ClipWriter, save_clip
from avsync.media.writing.writer import Mp4Writer
from avsync.timeline.audio import sample_count
from fixtures.synckit.signals import PATCH_COLOURS, PERIOD, render_audio, render_frame
from tests.support.media import NTSC, SEED, heard_at, load, numbers

AT_25 = {"fps": 25, "sample_rate": 16_000}


def barcodes(count, first=0, size=(64, 64)):
    frames = [render_frame(first + number, size[1], size[0]) for number in range(count)]
    return np.stack(frames).transpose(0, 3, 1, 2)


def sound(samples, rate=16_000, channels=1, first=0):
    return render_audio(SEED, rate, first, samples, channels).astype(np.float32)


def lag(loaded, saved):
    """By how many samples, of up to 3, the loaded sound is late."""
    loaded, saved = np.asarray(loaded)[0], saved[0]
    return max(range(-3, 4), key=lambda late: np.dot(np.roll(saved, late), loaded))


@pytest.mark.parametrize("seed", range(16))
def test_what_is_saved_loads_again_to_the_sample(tmp_path, seed):
    random = np.random.default_rng(seed)
    fps = Fraction(random.choice(["25", "30000/1001", "24000/1001", "29.97", "16", "12.5", "60"]))
    rate = [8000, 11025, 16000, 20000, 22050, 24000, 44100, 48000, 96000, 192000][seed % 10]
    count, channels = int(random.choice([1, 2, 5, 33, 70])), int(random.integers(1, 3))
    size = (64, int(random.integers(64, 80)))[:: random.choice([1, -1])]
    wave = sound(sample_count(count, fps, rate), rate, channels)
    save_clip(tmp_path / "a.mp4", barcodes(count, size=size), wave, fps=fps, sample_rate=rate)

    clip = load(tmp_path / "a.mp4", sample_rate=rate, channels=channels)
    assert (clip.fps, clip.video.shape[2:], numbers(clip.video)) == (fps, size, list(range(count)))
    assert clip.audio.shape == wave.shape and clip.audio_valid.all()
    assert lag(clip.audio, wave) == 0
    assert np.corrcoef(clip.audio.flatten(), wave.flatten())[0, 1] > 0.9


@pytest.mark.slow
def test_ten_minutes_of_rounded_windows_do_not_drift(tmp_path):
    rate, count, windows = 8000, 8, 2250
    samples = sample_count(count, NTSC, rate)  # 2135.47, so joining would lose 1,050 samples
    noise, grey = sound((PERIOD + 1) * rate, rate), np.zeros((count, 3, 64, 64), np.uint8)
    last = count * (windows - 2)
    with ClipWriter(tmp_path / "a.mp4", fps=NTSC, sample_rate=rate, audio_codec="flac") as writer:
        for first in range(0, count * windows, count):
            at = sample_count(first, NTSC, rate) % (PERIOD * rate)
            video = barcodes(count, first - last) if first >= last else grey
            writer.write(video, noise[:, at : at + samples])
    clip = load(tmp_path / "a.mp4", last / NTSC, sample_rate=rate)
    assert numbers(clip.video) == list(range(2 * count))
    heard = heard_at(clip.audio, rate)
    assert heard == pytest.approx(float(last / NTSC) % PERIOD, abs=0.51 / rate)


@pytest.mark.parametrize("excess", [-639, -80, 80, 639])
def test_sound_that_is_off_by_less_than_a_frame_is_padded_or_cut(tmp_path, excess):
    with ClipWriter(tmp_path / "a.mp4", audio_codec="flac", **AT_25) as writer:
        for first in (0, 5):
            writer.write(barcodes(5, first), sound(3200 + excess, first=640 * first))
    expected = sound(6400).reshape(2, -1)
    expected[:, 3200 + excess :] = 0
    np.testing.assert_allclose(load(tmp_path / "a.mp4").audio[0], expected.ravel(), atol=1e-4)


@pytest.mark.parametrize("crf", [0, 0.5])
def test_the_best_quality_has_a_profile_that_players_take(tmp_path, crf):
    save_clip(tmp_path / "a.mp4", barcodes(3), fps=25, crf=crf)
    with av.open(tmp_path / "a.mp4") as file:
        assert file.streams.video[0].profile == "High"


@pytest.mark.parametrize("samples", [2669, 2670])  # five frames last 2669.33
def test_each_window_begins_with_its_first_frame(tmp_path, samples):
    with ClipWriter(tmp_path / "a.mp4", fps=30000 / 1001, sample_rate=16_000) as writer:
        for first in range(0, 100, 5):
            at = sample_count(first, NTSC, 16_000)
            writer.write(barcodes(5, first), sound(samples, first=at))
    clip = load(tmp_path / "a.mp4")
    assert (clip.fps, numbers(clip.video)) == (NTSC, list(range(100)))
    assert lag(clip.audio[:, -2000:], sound(clip.audio.shape[1])[:, -2000:]) == 0


def test_the_writer_keeps_no_window(tmp_path):
    def held_after(windows):
        for _ in range(windows):
            writer.write(np.zeros((5, 3, 64, 64), np.uint8), np.zeros(3200, np.float32))
        return tracemalloc.get_traced_memory()[0]

    with ClipWriter(tmp_path / "a.mp4", **AT_25) as writer:
        tracemalloc.start()
        try:
            early, late = held_after(5), held_after(40)
        finally:
            tracemalloc.stop()
    assert late - early < 5 * 3 * 64 * 64


def test_colours_are_kept_and_tagged(tmp_path):
    colours = np.array([*PATCH_COLOURS, (0, 0, 0), (255, 255, 255)], np.uint8)
    save_clip(tmp_path / "a.mp4", np.tile(colours[:, :, None, None], (32, 32)), fps=25)
    loaded = load(tmp_path / "a.mp4", sample_rate=None).video[:, :, 16, 16].numpy()
    assert np.abs(loaded.astype(int) - colours).max() <= 3
    with av.open(tmp_path / "a.mp4") as file:
        frame = next(file.decode())
        assert not file.streams.audio
    assert (frame.colorspace, frame.color_primaries, frame.color_trc) == (1, 1, 1)
    assert (frame.color_range, frame.format.name) == (1, "yuv420p")


def test_every_form_of_the_same_clip_gives_the_same_file(tmp_path):
    def saved(video, audio, **options):
        save_clip(tmp_path / "a.mp4", video, audio, **AT_25, **options)
        return (tmp_path / "a.mp4").read_bytes()

    video, pcm = barcodes(4), (sound(2560) * 32768).astype(np.int16)
    wave, tensor = pcm / 32768, torch.from_numpy(video)
    signed = (tensor / 127.5 - 1).requires_grad_()
    expected = saved(video, wave)
    assert saved(tensor, torch.from_numpy(wave)) == expected
    assert saved(signed, pcm[0], range=(-1, 1)) == expected
    assert saved(tensor.bfloat16(), wave.T, range=(0, 255)) == expected
    assert saved(video.transpose(1, 0, 2, 3) / 255, wave, range=(0, 1), layout="CTHW") == expected
    assert saved(video.transpose(0, 2, 3, 1), wave) == expected
    assert saved([Image.fromarray(frame.transpose(1, 2, 0)) for frame in video], wave) == expected
    assert saved(list(signed), wave, range=(-1, 1)) == expected
    assert saved(video[:, :1], wave) == saved(video[:, [0, 0, 0]], wave)
    overshooting = np.where(video == 255, 1.3, video / 255)
    assert saved(overshooting, wave, range=(0, 1)) == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"audio": sound(3200)}, "4 frames at 25 fps .* 2560 samples .* has 3200"),
        ({"audio": sound(1920)}, "has 1920 .* less than a frame"),
        ({"sample_rate": 48_000}, "7680 samples"),
        ({"sample_rate": None}, "no sample_rate"),
        ({"audio": sound(2560) * 32768}, "between -1 and 1"),
        ({"audio": sound(2560) * np.nan}, "audio .* NaN"),
        ({"audio": np.zeros((6, 2560))}, "mono or stereo"),
        ({"audio": np.zeros(2560, np.int32)}, "int32"),
        ({"video": barcodes(4) / 255}, r"floats from 0.125 to .*range=\(0, 1\)"),
        ({"video": barcodes(4) / 127.5 - 1, "range": (0, 1)}, "far outside"),
        ({"video": barcodes(4) * np.nan, "range": (0, 1)}, "video .* NaN"),
        ({"video": barcodes(4).astype(int)}, "uint8 or floats"),
        ({"video": barcodes(4)[None]}, "one clip"),
        ({"video": barcodes(4).transpose(1, 0, 2, 3)}, "layout="),
        ({"video": [np.zeros((3, 8, 8)), np.zeros((3, 8, 9))]}, "differ in shape"),
        ({"video": barcodes(4)[:0], "audio": None}, "no frames"),
        ({"video": np.zeros((4, 3, 2, 16_386), np.uint8)}, "16,384 pixels a side"),
        ({"fps": 0}, "Invalid fps"),
        ({"range": (1, 0)}, "Invalid range"),
        ({"sample_rate": 20_000, "audio_codec": "aac"}, "AAC has no rate"),
        ({"path": "a.gif"}, "suffix"),
        ({"path": "file://a.mp4"}, "URL"),
    ],
)
def test_what_cannot_be_saved_as_meant_is_refused(tmp_path, monkeypatch, changes, message):
    monkeypatch.chdir(tmp_path)
    arguments = {"path": "a.mp4", "video": barcodes(4), "audio": sound(2560), **AT_25}
    with pytest.raises(avsync.AVSyncError, match=message):
        save_clip(**arguments | changes)
    assert list(tmp_path.iterdir()) == []


def test_a_refused_window_leaves_the_writer_as_it_was(tmp_path):
    with ClipWriter(tmp_path / "a.mp4", **AT_25) as writer:
        writer.write(barcodes(2), sound(1280))
        for video, audio in [
            (barcodes(2, size=(64, 80)), sound(1280)),
            (barcodes(2), None),
            (barcodes(2), sound(1280, channels=2)),
        ]:
            with pytest.raises(avsync.SpecError, match=r"a\.mp4: .* first was 64x64 with mono"):
                writer.write(video, audio)
        writer.write(barcodes(2)[:0], sound(1280)[:, :0])
        writer.write(barcodes(2, first=2), sound(1280, first=1280))
    assert numbers(load(tmp_path / "a.mp4").video) == [0, 1, 2, 3]
    with pytest.raises(avsync.OutputError, match="not open"):
        writer.write(barcodes(2), sound(1280))


@pytest.mark.parametrize("kind", [FileNotFoundError, KeyboardInterrupt])
def test_a_failed_block_keeps_the_old_file_and_its_own_error(tmp_path, kind):
    error = kind("the user's own")
    (path := tmp_path / "a.mp4").write_bytes(b"old")
    with pytest.raises(kind) as raised, ClipWriter(path, **AT_25) as writer:
        writer.write(barcodes(50), sound(32_000))
        raise error
    assert raised.value is error
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, b"old")]


def test_a_full_disk_is_named_and_cannot_be_written_past(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "")

    with (
        pytest.raises(avsync.OutputError, match="earlier write failed"),
        ClipWriter(tmp_path / "a.mp4", fps=25) as writer,
    ):
        writer.write(barcodes(2))
        monkeypatch.setattr(Mp4Writer, "write_frame", full)
        with pytest.raises(avsync.OutputError, match="No space left"):
            writer.write(barcodes(2))
    assert list(tmp_path.iterdir()) == []


def test_saving_needs_no_torch():
    code = "import sys, avsync.media.writing.saving; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
