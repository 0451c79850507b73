"""A frame is the same in every clip, whatever the decoder skipped to reach it."""

import av
import fsspec
import numpy as np
import pytest
from av.packet import PacketSideData, packet_sidedata_type_from_literal

from avsync.storage.remote.file import SMALL_FILE
from fixtures.synckit.signals import read_frame_number, render_frame
from tests.support.frames import assert_same_from_any_start, read
from tests.support.media import write
from tests.support.remuxing import remux
from tests.support.splicing import mux, split_settings, video_packets

X265 = "log-level=none:bframes=0:keyint=8:open-gop=0:pools=none:frame-threads=1"
BEFORE = {"libx264": {"qp": "12"}, "libx265": {"x265-params": X265}, "mpeg4": {"b": "2M"}}
AFTER = {
    "libx264": {"qp": "24", "coder": "cavlc"},
    "libx265": {"x265-params": X265 + ":cbqpoffs=-6:signhide=0"},
    "mpeg4": {"b": "2M", "mpeg_quant": "1"},
}
MUXERS = {"fragments.mp4": {"movflags": "frag_keyframe+empty_moov"}}


def joined(path, codec, size, sent):
    """Write 16 frames, and 24 with other settings, which are `sent` in the way named."""
    parts = video_packets(codec, range(16), **BEFORE[codec])
    parts += video_packets(codec, range(16, 40), size, **AFTER[codec])
    settings, pictures = zip(*(split_settings(codec, content) for content, _ in parts), strict=True)
    carriers = {"once": (0, 16), "only the new ones": (16,), "new ones repeated": (16, 24, 32)}
    packets = [
        (settings[n] * (n in carriers[sent]) + pictures[n], is_keyframe, 1)
        for n, (_, is_keyframe) in enumerate(parts)
    ]
    facts = {"height": 96, "width": 160, "pix_fmt": "yuv420p"}
    # The muxer of MPEG-TS would repeat the header at every keyframe.
    header = None if path.suffix == ".ts" else settings[0]
    return mux(path, codec, packets, extradata=header, options=MUXERS.get(path.name), **facts)


def assert_shows(frames, numbered):
    assert [read_frame_number(frame) for frame in frames] == list(numbered)
    assert np.abs(frames - np.array([render_frame(n) for n in numbered], float)).mean() < 11


@pytest.mark.parametrize("size", [(96, 160), (192, 320)], ids=["new settings", "new size"])
@pytest.mark.parametrize(
    ("codec", "name", "sent"),
    [
        ("libx264", "a.mp4", "once"),
        ("libx264", "a.mp4", "only the new ones"),
        ("libx264", "a.mp4", "new ones repeated"),
        ("libx264", "fragments.mp4", "only the new ones"),
        ("libx264", "a.mkv", "once"),
        ("libx264", "a.ts", "once"),
        ("libx264", "a.flv", "once"),
        ("libx265", "a.mp4", "once"),
        ("libx265", "a.mkv", "only the new ones"),
        ("libx265", "a.ts", "once"),
        ("mpeg4", "a.mp4", "once"),
        ("mpeg4", "a.avi", "once"),
    ],
)
def test_settings_that_change_inside_the_stream(tmp_path, codec, name, sent, size):
    path = joined(tmp_path / name, codec, size, sent)
    assert_shows(assert_same_from_any_start(path), range(40))


@pytest.mark.parametrize("name", ["a.mp4", "a.flv"])
def test_a_header_that_the_container_renews(tmp_path, name):
    with av.open(tmp_path / name, "w") as out:
        for number, (size, options) in enumerate([((96, 160), BEFORE), ((192, 320), AFTER)]):
            how = {"size": size, "options": options["libx264"] | {"g": "8", "bf": "0"}}
            write(tmp_path / "part.mp4", seconds=0.8, first=20 * number, audio=None, **how)
            with av.open(tmp_path / "part.mp4") as part:
                source = part.streams[0]
                stream = out.streams[0] if number else out.add_stream_from_template(source)
                for packet in filter(lambda packet: packet.size, part.demux()):
                    if number and not packet.pts:
                        extradata = source.codec_context.extradata
                        side = PacketSideData(
                            packet_sidedata_type_from_literal("new_extradata"), len(extradata)
                        )
                        side.update(extradata)
                        packet.set_sidedata(side)
                    packet.pts = packet.dts = packet.pts + number * source.duration
                    packet.stream = stream
                    out.mux(packet)
    assert_shows(assert_same_from_any_start(tmp_path / name), range(40))


TAGS = {"colorspace": "bt709"}


@pytest.mark.parametrize(
    ("codec", "name", "size", "options"),
    [
        ("libx264", "a.mp4", (96, 160), TAGS),
        ("libx264", "a.ts", (96, 160), TAGS),
        ("libx264", "a.mkv", (96, 160), {"flags": "+ildct"}),
        ("mpeg2video", "a.mp4", (96, 160), TAGS),
        ("mpeg2video", "a.mkv", (96, 160), TAGS),
        ("mpeg2video", "a.mkv", (192, 320), {}),
        ("mpeg4", "a.mkv", (96, 160), {"mpeg_quant": "1"}),
    ],
)
def test_each_part_of_a_joined_video_looks_as_it_did_alone(tmp_path, codec, name, size, options):
    plain = video_packets(codec, range(16))
    other = video_packets(codec, range(16, 32), size, **options)
    facts = {"height": 96, "width": 160, "pix_fmt": "yuv420p"}

    def file(stem, packets):
        header = None if name == "a.ts" else split_settings(codec, packets[0][0])[0]
        timed = [(*packet, 1) for packet in packets]
        return mux(tmp_path / f"{stem}{name}", codec, timed, extradata=header, **facts)

    alone = [read(file(n, part), size=(96, 160)) for n, part in enumerate([plain, other, plain])]
    whole = assert_same_from_any_start(file("joined", plain + other + plain))
    differing = np.flatnonzero((whole != np.concatenate(alone)).any(axis=(1, 2, 3)))
    # Deinterlacing looks at a frame's neighbours, which at a join are of the other part.
    assert set(differing) <= ({16, 31} if "flags" in options else set())


def recoloured(path, carrier, frames=40, keyframes="8"):
    """Write H.264 whose chroma quantiser changes at frame 16. A miss decodes without an error."""
    parts = [
        packet
        for numbered, offset in [(range(16), 0), (range(16, frames), -12)]
        for packet in video_packets(
            "libx264", numbered, qp="24", g=keyframes, chromaoffset=str(offset)
        )
    ]
    settings, pictures = zip(*(split_settings("libx264", part) for part, _ in parts), strict=True)
    packets = [
        (settings[16] * (n == carrier) + pictures[n], is_keyframe, 1)
        for n, (_, is_keyframe) in enumerate(parts)
    ]
    facts = {"height": 96, "width": 160, "pix_fmt": "yuv420p", "extradata": settings[0]}
    return mux(path, "libx264", packets, **facts)


@pytest.fixture
def remote():
    store, url = fsspec.filesystem("memory"), "memory://settings-test.mp4"

    def upload(path):
        store.pipe(url, path.read_bytes())
        return url

    yield upload
    store.rm(url)


def with_padding(path):
    """Append a box that makes the file too large to be surveyed in full."""
    with path.open("ab") as file:
        file.write((SMALL_FILE + 8).to_bytes(4) + b"free" + bytes(SMALL_FILE))
    return path


@pytest.mark.parametrize("sent", ["once", "new ones repeated"])
def test_settings_that_change_in_a_large_remote_file(tmp_path, remote, sent):
    url = remote(with_padding(joined(tmp_path / "a.mp4", "libx264", (96, 160), sent)))
    assert_shows(assert_same_from_any_start(url), range(40))


@pytest.mark.parametrize("carrier", [16, 15], ids=["keyframe", "other frame"])
def test_a_change_that_causes_no_error_in_a_small_file(tmp_path, remote, carrier):
    path = recoloured(tmp_path / "a.mp4", carrier)
    whole = read(recoloured(tmp_path / "b.mkv", carrier))
    assert not np.array_equal(read(recoloured(tmp_path / "lost.mp4", None))[33], whole[33])
    for source in (path, remote(path)):
        assert np.array_equal(read(source, indices=[33]), whole[33:34])
        assert np.array_equal(assert_same_from_any_start(source), whole)


def test_a_change_that_causes_no_error_in_a_long_file(tmp_path, monkeypatch):
    monkeypatch.setattr("avsync.media.video.settings._SECONDS_FOR_MANY", 60)
    path = with_padding(recoloured(tmp_path / "a.mp4", 16, frames=300, keyframes="1"))
    assert np.array_equal(read(path, indices=[299])[0], read(path)[299])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_a_cut_with_intra_refresh_begins_at_the_first_complete_picture(tmp_path, name):
    codec, options = "libx264", {"x264-params": "intra-refresh=1:keyint=12:scenecut=0"}
    parts = video_packets(codec, range(72), **options)
    settings = split_settings(codec, parts[0][0])[0]
    facts = {"height": 96, "width": 160, "pix_fmt": "yuv420p", "extradata": settings}
    uncut = read(mux(tmp_path / f"uncut{name}", codec, [(*p, 1) for p in parts], **facts))
    kept = [(settings + parts[24][0], True), *parts[25:]]
    frames = assert_same_from_any_start(
        mux(tmp_path / name, codec, [(*p, 1) for p in kept], **facts)
    )
    assert 24 < read_frame_number(frames[0]) <= 36
    assert np.abs(frames - uncut[-len(frames) :].astype(float)).mean(axis=(1, 2, 3)).max() < 0.5


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_cut_with_intra_refresh_and_b_frames(tmp_path, name):
    options = {"x264-params": "intra-refresh=1:keyint=24:scenecut=0"}
    uncut = write(tmp_path / "uncut.mp4", audio=None, options=options)["video"]
    with av.open(uncut) as file:
        second = [n for n, packet in enumerate(file.demux()) if packet.is_keyframe][1]
    cut = remux(uncut, tmp_path / name, move=lambda _, n, time: time if n >= second else None)
    frames = assert_same_from_any_start(cut)
    assert 45 <= len(frames) < 76
    assert np.array_equal(frames, read(uncut)[-len(frames) :])
