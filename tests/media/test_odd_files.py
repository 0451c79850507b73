"""The odd files give their right results, and no frame of any fixture depends on a clip's start."""

import io
import zlib

import av
import numpy as np
import pytest

import avsync
from fixtures.synckit.score import load_cases
from tests.support.frames import assert_same_from_any_start, read, sound
from tests.support.media import CASES, ROOT, TALK, load, numbers, png, write

ODD = ROOT / "fixtures" / "odd"
VIDEOS = [
    *(case["video"] for case in CASES.values() if case["group"] == "A"),
    *(case["video"] for case in load_cases(ROOT / "fixtures" / "field-corpus")),
    *(path for path in sorted(ODD.iterdir()) if path.suffix in (".mp4", ".mkv", ".webm", ".webp")),
    TALK,
]


@pytest.mark.parametrize("path", [*map(str, VIDEOS)], ids=lambda path: path.rpartition("/")[2])
def test_clips_from_random_starts_equal_the_whole_file(path):
    spec = {"sample_rate": None, "max_frame_error": 10, "short_clip": "shorten"}
    seed = zlib.crc32(path.rpartition("/")[2].encode())
    whole = assert_same_from_any_start(path, seed, clips=3)
    for draw in range(3):
        clip = load(path, "random", seed + draw, num_frames=5, **spec)
        frames = clip.video.permute(0, 2, 3, 1).numpy()
        assert np.array_equal(frames, whole[list(clip.plan.frame_indices)])


def test_pictures():
    assert numbers(load(ODD / "new_pps.mp4", 4, num_frames=3, sample_rate=None).video) == [
        100,
        101,
        102,
    ]
    assert numbers(load(ODD / "intra_refresh_cut.mp4", num_frames=3).video) == [83, 84, 85]
    assert numbers(load(ODD / "log_transfer.mp4").video) == list(range(25))
    animation = load(ODD / "animated.webp", sample_rate=None)
    assert (animation.fps, numbers(animation.video)) == (25, list(range(50)))


def test_colours():
    assert read(ODD / "colr_709.mp4")[0, 9, 9].tolist() == pytest.approx([200, 60, 40], abs=2)
    assert load(ODD / "colr_hlg.mp4", sample_rate=None).plan.tone_mapped == "HLG"
    wanted = [(200, 30, 30), (30, 180, 60), (224, 172, 140), (40, 60, 200)]
    errors = np.abs(read(ODD / "display_p3.mp4")[0, 32, 32::64] - wanted)
    # The green lies at the edge of BT.709, where one stored level moves its red by eight.
    assert errors[1, 0] <= 10
    assert np.delete(errors, 3).max() <= 4


def test_masks_and_depths():
    white, black = (read(ODD / f"alpha_{colour}.png", "mask") for colour in ("white", "black"))
    assert np.array_equal(white, black)
    assert np.unique(white).tolist() == [0, 255]
    alpha = read(ODD / "alpha.webm", "mask")
    assert (alpha.min(), alpha.max()) == (0, 255)
    assert (read(ODD / "alpha.webm")[alpha == 0] == 255).all()
    assert np.unique(read(ODD / "palette_mask.png", "mask")).tolist() == [0, 1, 2]
    for name in ("depth16.png", "depth16.mkv"):
        depths = read(ODD / name, "depth")
        assert (depths.min(), depths.max()) == (500, 4000)


def test_sound():
    left, right = load(ODD / "stereo_then_mono.mp4", 3.4, num_frames=50, channels=2).audio
    assert left.std() > 0.1
    assert np.array_equal(left, right)
    assert load(ODD / "opposite_phase.mp4", 1, num_frames=10).audio.std() > 0.1
    assert load(ODD / "eac3_1536k.mp4", 0.5, num_frames=30).audio_valid.all()
    centre = np.abs(np.fft.rfft(sound(ODD / "surround_4.0.wav", 2, 0, 24_000)[0]))[:, 30]
    assert centre[0] == pytest.approx(centre[1], rel=0.01)
    for name, samples in [
        ("streamed.wav", 144_000),
        ("joined.mp3", 147_503),
        ("cut_off.aac", 31_744),
    ]:
        assert sound(ODD / name)[1].tolist() == [True] * samples
    assert load(ODD / "cut_off.aac", clock="audio", fps=25).audio_valid[:-640].all()


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "options"),
    [
        ("a.mkv", "ffv1", "yuv420p", {"level": "3", "slicecrc": "1"}),
        ("a.avi", "ffv1", "gray16le", {"level": "3", "slicecrc": "1"}),
        ("a.nut", "ffv1", "yuv420p", {"level": "4", "strict": "-2"}),
        ("a.mov", "png", "rgb24", {}),
    ],
)
def test_a_flipped_bit_in_a_frame_fails_its_checksum(tmp_path, name, codec, pixel_format, options):
    how = {"codec": codec, "pixel_format": pixel_format, "options": options, "audio": None}
    write(tmp_path / name, seconds=0.2, **how)
    content = (tmp_path / name).read_bytes()
    with av.open(io.BytesIO(content)) as file:
        packet = bytes(list(file.demux())[2])
    for offset in np.random.default_rng(0).integers(60, len(packet) - 20, 12):
        damaged = bytearray(content)
        damaged[content.index(packet) + offset] ^= 4
        with pytest.raises(avsync.CorruptMediaError):
            read(bytes(damaged))


def test_a_flipped_bit_in_a_png_fails_its_checksum():
    content = png(np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8))
    for offset in range(content.index(b"IDAT") + 4, len(content) - 12, 7):
        damaged = bytearray(content)
        damaged[offset] ^= 1
        with pytest.raises(avsync.CorruptMediaError, match="checksum"):
            read(bytes(damaged))
