"""Sound whose header, channels or packets are not the usual ones."""

import io
import struct

import av
import numpy as np
import pytest
import soundfile

import avsync
from fixtures.synckit.signals import render_audio
from tests.support.frames import sound
from tests.support.media import SEED, heard_at, write
from tests.support.remuxing import remux
from tests.support.splicing import audio_packets, mux

RATE = 48000
LAYOUTS = {"mono": 1, "stereo": 2, "5.1": 6}


def noise(channels=1, seconds=1.0):
    return render_audio(SEED, RATE, 0, round(seconds * RATE), channels)


def encoded(path, codec, wave, layout, muxer=None, options=None, rate=RATE):
    """Write sound with FFmpeg, into a path or an open file."""
    with av.open(path, "w", muxer, dict(options or {})) as file:
        stream = file.add_stream(codec, rate, {"strict": "-2"}, layout=layout)
        interleaved = np.ascontiguousarray(wave.T, np.float32).reshape(1, -1)
        frame = av.AudioFrame.from_ndarray(interleaved, "flt", layout)
        frame.sample_rate, frame.pts = rate, 0
        file.mux(stream.encode(frame) + stream.encode(None))
    return path


@pytest.mark.parametrize(
    ("codec", "name", "header", "later"),
    [
        ("aac", "a.mp4", "stereo", "mono"),
        ("aac", "a.mkv", "stereo", "mono"),
        ("aac", "a.ts", "stereo", "mono"),
        ("aac", "a.mp4", "5.1", "stereo"),
        ("aac", "a.mkv", "5.1", "mono"),
        ("aac", "a.mp4", "stereo", "5.1"),
        ("aac", "a.mp4", "mono", "stereo"),
        ("ac3", "a.mp4", "5.1", "stereo"),
        ("ac3", "a.ts", "stereo", "mono"),
        ("eac3", "a.mkv", "stereo", "mono"),
        ("libmp3lame", "a.mp4", "stereo", "mono"),
        ("libmp3lame", "a.mkv", "mono", "stereo"),
        ("flac", "a.mkv", "stereo", "mono"),
    ],
)
def test_packets_with_other_channels_than_the_header(tmp_path, codec, name, header, later):
    first, extradata = audio_packets(codec, noise(LAYOUTS[header]), header)
    second, own = audio_packets(codec, noise(LAYOUTS[later]), later)
    first, second = first[:-1], second[:-1]
    facts = {"rate": RATE, "layout": header, "extradata": extradata}
    both = mux(tmp_path / name, codec, first + second, **facts)
    alone = mux(tmp_path / f"alone{name}", codec, second, rate=RATE, layout=later, extradata=own)
    join = sum(duration for *_, duration in first)
    for channels in (1, 2):
        expected = sound(alone, channels, 20_000, 10_000)[0]
        for start in (0, join + 20_000):
            wave, valid = sound(both, channels, start, join + 30_000 - start)
            assert valid.all()
            assert np.abs(wave[:, -10_000:] - expected).max() < 0.02


@pytest.mark.parametrize(
    ("codec", "name", "sizes"),
    [
        ("eac3", "a.mkv", [2]),
        ("ac3", "a.mp4", [3]),
        ("ac3", "a.mov", [1, 1, 2]),
        ("ac3", "a.mkv", [2]),
        ("libmp3lame", "a.mp4", [4]),
        ("libmp3lame", "a.mov", [1, 3]),
    ],
)
def test_samples_that_hold_several_frames(tmp_path, codec, name, sizes):
    packets, _ = audio_packets(codec, noise(2, 3), "stereo")
    facts = {"rate": RATE, "layout": "stereo"}
    single = sound(mux(tmp_path / f"single{name}", codec, packets, **facts))[0]
    grouped = []
    while group := packets[: sizes[len(grouped) % len(sizes)]]:
        contents, _, durations = zip(*group, strict=True)
        grouped.append((b"".join(contents), True, sum(durations)))
        packets = packets[len(group) :]
    path = mux(tmp_path / name, codec, grouped, **facts)
    for first in (0, 50_000, 130_000):
        wave, valid = sound(path, 2, first, 12_000)
        assert valid.all()
        assert np.abs(wave - single[:, first:][:, :12_000]).max() < 0.02


def test_eac3_with_short_frames_in_mp4(tmp_path):
    packets, _ = audio_packets("eac3", noise(2, 2), "stereo", b="1536k")
    assert packets[0][2] < 1536
    path = mux(tmp_path / "a.mp4", "eac3", packets, rate=RATE, layout="stereo")
    for first in (256, 60_256):
        wave, valid = sound(path, 1, first, 24_000)
        assert valid.all()
        assert heard_at(wave, RATE) == pytest.approx((first - 256) / RATE, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *(("a.wav", "pcm_s16le"), ("a.wav", "pcm_f32le"), ("a.flac", "flac"), ("a.mkv", "flac")),
        *(("a.caf", "pcm_s16be"), ("a.aiff", "pcm_s16be"), ("a.w64", "pcm_s24le")),
        *(("a.wv", "wavpack"), ("a.mov", "pcm_s16le")),
    ],
)
@pytest.mark.parametrize(
    ("layout", "channel", "heard"),
    [("4.0", 2, "both"), ("quad", 2, "left"), ("2.1", 2, "none"), ("6.0", 3, "both")],
)
def test_channels_are_mixed_by_their_mask(tmp_path, name, codec, layout, channel, heard):
    wave = np.zeros((av.AudioLayout(layout).nb_channels, 4800), np.float32)
    wave[channel] = noise(seconds=0.1)
    left, right = sound(encoded(tmp_path / name, codec, wave, layout))[0].std(axis=1) > 0.01
    assert (left, right) == (heard != "none", heard == "both")


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "aac"), ("a.wav", "pcm_s16le"), ("a.mp3", "libmp3lame")]
)
def test_channels_in_opposite_phase_do_not_cancel(tmp_path, name, codec):
    wave = noise(2, 4)
    wave[1, RATE : 3 * RATE] *= -1
    path = encoded(tmp_path / name, codec, wave, "stereo")
    stereo, mono = sound(path)[0], sound(path, 1)[0]
    assert np.corrcoef(stereo[:, RATE : 3 * RATE])[0, 1] < -0.5
    assert np.array_equal(mono[0, :RATE], (stereo[0, :RATE] + stereo[1, :RATE]) / 2)
    for first in (0, 40_000, 70_000, 135_000):
        part = sound(path, 1, first, 24_000)[0]
        assert heard_at(part, RATE) == pytest.approx(first / RATE, abs=1e-4)
        assert np.abs(part - mono[:, first:][:, :24_000]).max() < 0.03


@pytest.mark.parametrize("size", [0, 0x3FFFFFFF, 10**9, 2 * 10**9, 0x7FFFF000, 0xFFFFFFFF])
@pytest.mark.parametrize("subtype", ["PCM_16", "FLOAT"])
def test_a_wav_with_a_placeholder_for_its_size(size, subtype):
    soundfile.write(file := io.BytesIO(), noise().T, RATE, subtype, format="WAV")
    content = bytearray(file.getvalue())
    at = content.index(b"data") + 4
    struct.pack_into("<I", content, at, size)
    struct.pack_into("<I", content, 4, min(size + at - 4, 0xFFFFFFFF))
    wave, valid = sound(bytes(content), 1)
    assert valid.all()
    assert np.abs(wave - noise()).max() < 1e-4


class Pipe(io.BytesIO):
    def seekable(self):
        return False


@pytest.mark.parametrize(
    ("muxer", "codec", "options"),
    [
        *(("wav", "pcm_s16le", {}), ("wav", "pcm_s24le", {"rf64": "always"}), ("flac", "flac", {})),
        *(("w64", "pcm_s16le", {}), ("caf", "pcm_s16be", {}), ("aiff", "pcm_s16be", {})),
        ("au", "pcm_s16be", {}),
    ],
)
def test_sound_that_was_written_to_a_pipe(muxer, codec, options):
    content = encoded(Pipe(), codec, noise(), "mono", muxer, options).getvalue()
    assert np.abs(sound(content, 1)[0] - noise()).max() < 1e-4
    assert np.abs(sound(content, 1, 30_000)[0] - noise()[:, 30_000:]).max() < 1e-4


def id3(body):
    return b"ID3\x04\0\0" + bytes(len(body) >> shift & 0x7F for shift in (21, 14, 7, 0)) + body


TAGS = {
    "ID3v2": id3(bytes(40)),
    "ID3v1 and ID3v2": b"TAG" + bytes(125) + id3(bytes(40)),
    "APE": b"APETAGEX" + struct.pack("<IIII8x", 2000, 32, 0, 5 << 29) + b"APETAGEX" + bytes(24),
    "a picture": id3(np.random.default_rng(0).bytes(60_000)),
}


@pytest.mark.parametrize("tag", TAGS)
@pytest.mark.parametrize(
    ("codec", "muxer"), [("libmp3lame", "mp3"), ("aac", "adts"), ("ac3", "ac3")]
)
def test_parts_that_are_joined_with_their_tags(codec, muxer, tag):
    bare = {"id3v2_version": "0", "write_xing": "0"} if muxer == "mp3" else {}
    part = encoded(io.BytesIO(), codec, noise(1, 2), "mono", muxer, bare).getvalue()
    expected = sound(part * 3, 1)[0]
    joined = (part + TAGS[tag]) * 2 + part + b"TAG" + bytes(125)
    wave, valid = sound(joined, 1)
    assert valid.all()
    assert np.abs(wave - expected).max() < 0.02
    assert heard_at(sound(joined, 1, 230_000, 24_000)[0], RATE) == pytest.approx(
        heard_at(expected[:, 230_000:], RATE), abs=1e-5
    )


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_joined_mp3_that_was_copied_into_a_container(tmp_path, name):
    part = encoded(io.BytesIO(), "libmp3lame", noise(), "mono", "mp3").getvalue()
    (tmp_path / "a.mp3").write_bytes(part * 3)
    assert sound(remux(tmp_path / "a.mp3", tmp_path / name))[1].all()


@pytest.mark.parametrize("summary", ["0", "1"])
def test_joined_mp3s_may_differ_in_rate_and_channels(summary):
    parts = [
        encoded(
            io.BytesIO(),
            "libmp3lame",
            render_audio(SEED, rate, 0, rate, LAYOUTS[layout]),
            layout,
            "mp3",
            {"write_xing": summary},
            rate,
        )
        for rate, layout in [(RATE, "stereo"), (22050, "mono")]
    ]
    wave, valid = sound(b"".join(part.getvalue() for part in parts))
    assert valid.mean() > 0.999
    assert heard_at(wave[:, 60_000:], RATE) == pytest.approx(0.16, abs=0.04)


def test_the_summary_frame_of_a_joined_mp3_is_no_sound():
    content = encoded(io.BytesIO(), "libmp3lame", noise(), "mono", "mp3").getvalue() * 3
    decoded = []
    with av.open(io.BytesIO(content)) as file:
        for packet in file.demux():
            if not bytes(packet).startswith(b"ID3"):
                decoded += [frame.to_ndarray() for frame in packet.decode()]
    assert np.abs(sound(content, 1)[0] - np.hstack(decoded)).max() < 1e-4


@pytest.mark.parametrize(
    ("codec", "muxer", "rate"),
    [
        *(("aac", "adts", 8000), ("aac", "mpegts", 48000), ("libmp3lame", "mp3", 44100)),
        *(("libmp3lame", "mp3", 16000), ("mp2", "mp2", 48000), ("ac3", "ac3", 44100)),
        *(("eac3", "eac3", 48000), ("ac3", "mpegts", 48000)),
    ],
)
def test_a_file_that_is_cut_off_ends_with_its_last_whole_packet(codec, muxer, rate):
    options = {"write_xing": "0"} if muxer == "mp3" else {}
    wave = render_audio(SEED, rate, 0, 2 * rate)
    content = encoded(io.BytesIO(), codec, wave, "mono", muxer, options, rate).getvalue()
    whole = sound(content, 1)[0]
    assert whole.shape[1] >= 2 * rate
    for length in range(len(content) * 3 // 4, len(content), len(content) // 31):
        wave, valid = sound(content[:length], 1)
        assert valid.all()
        assert rate < len(valid) < whole.shape[1]
        assert np.array_equal(wave, whole[:, : len(valid)])


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.flac", "flac"), ("a.mp4", "flac"), ("a.mkv", "flac"), ("a.mp4", "ac3"), ("a.mkv", "eac3")],
)
def test_a_flipped_bit_fails_the_checksum(tmp_path, name, codec):
    write(tmp_path / name, seconds=1, codec=None, audio=codec)
    content = (tmp_path / name).read_bytes()
    whole = sound(content, 1)[0]
    with av.open(tmp_path / name) as file:
        packet = bytes(list(file.demux())[4])
    for offset in np.random.default_rng(0).integers(8, len(packet), 12):
        damaged = bytearray(content)
        damaged[content.index(packet) + offset] ^= 4
        with pytest.raises(avsync.CorruptMediaError, match="damaged"):
            sound(bytes(damaged), 1, 0, whole.shape[1])


def ogg(subtype, seed, channels=2, rate=RATE, quality=0.5):
    wave = render_audio(seed, rate, 0, 2 * rate, channels).T
    options = {"format": "OGG", "compression_level": quality}
    soundfile.write(file := io.BytesIO(), wave, rate, subtype, **options)
    return file.getvalue()


@pytest.mark.parametrize("subtype", ["VORBIS", "OPUS"])
@pytest.mark.parametrize("second", [{}, {"quality": 0.1}, {"channels": 1}], ids=str)
def test_ogg_files_that_are_joined_play_one_after_another(subtype, second):
    links = [ogg(subtype, 1), ogg(subtype, 2, **second), ogg(subtype, 3)]
    expected = np.hstack([sound(link)[0] for link in links])
    wave, valid = sound(b"".join(links))
    assert valid.all()
    assert np.array_equal(wave, expected)
    part = sound(b"".join(links), 2, 180_000, 30_000)[0]
    assert np.abs(part - expected[:, 180_000:210_000]).max() < 0.02


def test_vorbis_that_does_not_begin_at_zero_has_no_gap(tmp_path):
    plain = ogg("VORBIS", 1)
    with av.open(io.BytesIO(plain)) as source, av.open(tmp_path / "late.ogg", "w") as late:
        stream = late.add_stream_from_template(source.streams[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.pts = packet.dts = packet.pts + 60 * RATE
            packet.stream = stream
            late.mux(packet)
    for first, count in ((0, 90_000), (20_000, 9000), (70_000, 9000)):
        wave, valid = sound(tmp_path / "late.ogg", 2, first, count)
        assert valid.all() and np.abs(wave - sound(plain, 2, first, count)[0]).max() < 1e-4


def test_joined_ogg_files_of_two_rates_are_refused():
    with pytest.raises(avsync.UnsupportedMediaError, match="48000 and 22050 Hz"):
        sound(ogg("VORBIS", 1) + ogg("VORBIS", 2, rate=22050))


@pytest.mark.parametrize("name", ["a.webm", "a.ogg"])
@pytest.mark.parametrize("second", [{}, {"quality": 0.1}, {"channels": 1}], ids=str)
def test_vorbis_that_lost_its_codebooks_in_a_join_is_refused(tmp_path, name, second):
    parts = [av.open(io.BytesIO(ogg("VORBIS", 1, **how))) for how in ({}, second)]
    with av.open(tmp_path / name, "w") as joined, parts[0], parts[1]:
        stream = joined.add_stream_from_template(parts[0].streams[0])
        for number, part in enumerate(parts):
            for packet in filter(lambda packet: packet.size, part.demux()):
                packet.pts = packet.dts = packet.pts + number * (2 * RATE + 1024)
                packet.stream = stream
                joined.mux(packet)
    if not second:
        assert sound(tmp_path / name)[1].mean() > 0.99
        return
    with pytest.raises(avsync.CorruptMediaError, match="does not fit its header"):
        sound(tmp_path / name)
