"""A pack's stored index gives what the general readers give, and damage never loads."""

import io
import random
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
import torch

import avsync
from avsync import ClipSpec, Follow, Record
from avsync.media.files import Files
from avsync.media.packs import readers as packed
from avsync.media.video.stream import VideoStream
from tests.support.media import CASES, STORED, heard_at, load, numbers, problems, video, write
from tests.support.packing import packed_one
from tests.support.servers import http_server

SPEC = ClipSpec(num_frames=5, fps=25, size=(96, 160))
INDEX_AT = 28  # after the `ftyp` box


def reader_of(content):
    with Files() as files:
        return type(files.video(content))


def flipped(content, at, bit=4):
    return content[:at] + bytes([content[at] ^ 1 << bit]) + content[at + 1 :]


def without_index(content):
    return content.replace(b"uuid", b"free", 1)


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    record = packed_one(tmp_path_factory.mktemp("index"), video("mp4_25"), SPEC)
    return Path(record.video).read_bytes()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mp4_2997", {"channels": 2, "sample_rate": 44_100}),
        ("mp4_25", {"size": (45, 75), "sample_rate": None}),
        ("audio_gap_mkv", {}),
        ("audio_late_mp4", {}),
        ("vfr_screen", {}),
    ],
)
def test_both_readers_give_the_same_clips(tmp_path, name, options):
    spec = replace(SPEC, fps=None, gaps="fill", **options)
    content = Path(packed_one(tmp_path, video(name), spec).video).read_bytes()
    pair = content, without_index(content)
    assert list(map(reader_of, pair)) == [packed.PackedVideo, VideoStream]
    with avsync.open(pair[0]) as fast, avsync.open(pair[1]) as general:
        assert fast.info == general.info
    strided = replace(spec, stride=7, motion_frames=2, reference_window=True)
    whole = replace(spec, num_frames=None)
    for seed, own in enumerate([whole, *[spec, strided] * 5]):
        start = ("random", "keyframe")[seed % 3 == 1]
        ours, theirs = (avsync.load_clip(one, own, start, seed=seed) for one in pair)
        assert ours.plan == theirs.plan
        for part in ("video", "frames_valid", "audio", "audio_valid", "motion", "reference_window"):
            torch.testing.assert_close(getattr(ours, part), getattr(theirs, part), atol=0, rtol=0)


def test_a_load_opens_no_demuxer_and_states_its_own_time(content, monkeypatch):
    monkeypatch.setattr(av, "open", None)
    clip = avsync.load_clip(content, SPEC, 2.04)
    assert numbers(clip.video) == list(range(51, 56))
    assert problems(CASES["mp4_25"], load(content, 2.04, num_frames=33)) == {}


def test_decoder_threads_change_nothing(tmp_path):
    spec = replace(SPEC, size=(384, 640), stride=3, fps=None)
    record = packed_one(tmp_path, Record(video("mp4_25"), end=2), spec)
    one, several = (avsync.load_clip(record, spec, 0.4, threads=n).video for n in (1, 3))
    assert torch.equal(one, several) and numbers(one[..., ::4, ::4]) == list(range(10, 25, 3))


def test_a_header_that_was_edited_in_place_is_refused_until_the_file_is_remuxed(content):
    upright = bytes.fromhex("00010000" + "00" * 12 + "00010000")
    upside_down = bytes.fromhex("ffff0000" + "00" * 12 + "ffff0000")
    at = content.index(upright, content.index(b"tkhd"))
    edited = content[:at] + upside_down + content[at + len(upright) :]
    with pytest.raises(avsync.CorruptMediaError, match="edited in place"):
        avsync.load_clip(edited, SPEC)
    assert numbers(avsync.load_clip(without_index(edited), SPEC).video.flip(-1, -2))[0] == 0


@pytest.mark.parametrize("container", ["mp4", "matroska"])
def test_a_remuxed_pack_loads_as_an_ordinary_file(content, container):
    with (
        av.open(io.BytesIO(content)) as source,
        av.open(copy := io.BytesIO(), "w", container) as out,
    ):
        streams = [out.add_stream_from_template(stream) for stream in source.streams]
        for packet in source.demux():
            if packet.size:
                packet.stream = streams[packet.stream_index]
                out.mux(packet)
    assert reader_of(copy.getvalue()) is VideoStream
    ours, theirs = (avsync.load_clip(one, SPEC, 1) for one in (content, copy.getvalue()))
    assert torch.equal(ours.video, theirs.video) and torch.equal(ours.audio, theirs.audio)


def test_a_file_that_an_editor_rewrote_around_the_box_loads_as_an_ordinary_file(content):
    retagged = (
        content.replace(b"VideoHandler", b"OtherHandler") + bytes.fromhex("00000008") + b"free"
    )
    assert reader_of(retagged) is VideoStream
    assert numbers(avsync.load_clip(retagged, SPEC, 1).video)[0] == 25


def test_a_damaged_index_or_header_is_an_error(content):
    end = content.index(b"moov") - 4
    end += int.from_bytes(content[end : end + 4])
    every_bit = [(at, bit) for at in range(INDEX_AT + 48) for bit in range(8)]
    for at, bit in [*every_bit, *((at, at % 8) for at in range(INDEX_AT + 48, end, 7))]:
        with pytest.raises(avsync.RecordError):
            reader_of(flipped(content, at, bit))


def test_a_damaged_index_of_version_1_is_an_error():
    content = next((STORED / "pack_v2_followed").rglob("*.mp4")).read_bytes()
    assert reader_of(content) is packed.PackedVideo
    with pytest.raises(avsync.CorruptMediaError, match="its index is damaged"):
        reader_of(flipped(content, INDEX_AT + 200))


def test_the_index_is_small_and_a_window_lies_together(content):
    assert int.from_bytes(content[INDEX_AT : INDEX_AT + 4]) < 600 + 10 * 200  # for 200 frames
    with av.open(io.BytesIO(content)) as file:
        packets = sorted((p.pos, float(p.pts * p.time_base)) for p in file.demux() if p.size)
    times = np.array([time for _, time in packets])
    assert (np.maximum.accumulate(times) - times).max() < 0.2


def test_a_truncated_file_is_named_as_such(content):
    with pytest.raises(avsync.TruncatedMediaError):
        avsync.load_clip(content[:-100], SPEC)


def test_damaged_media_is_reported_and_leaves_later_loads_alone(content):
    clean, rng, refusals = avsync.load_clip(content, SPEC), random.Random(0), set()
    media = content.index(b"mdat")
    for _ in range(40):
        at = rng.randrange(media + 4, media + 60_000)
        try:
            load(content[:at] + b"\xff" * 300 + content[at + 300 :], 0, num_frames=25)
        except avsync.CorruptMediaError as error:
            refusals.add(error.message.split(" near ")[0])
        assert torch.equal(avsync.load_clip(content, SPEC).video, clean.video)
    assert refusals == {"the audio", "the video"}


def test_the_stored_pack_is_read_by_its_index_and_keeps_its_baked_windows():
    (record,) = avsync.read_manifest(STORED / "pack_v2_followed/manifest.parquet")
    assert reader_of(record.video) is packed.PackedVideo
    spec = {"size": (48, 80), "follow": Follow(scale=0.6)}
    clip = load(record, **spec)
    assert heard_at(clip.audio) == pytest.approx(1, abs=1e-4)
    assert numbers(load(record, size=(96, 160)).video) == list(range(25, 35))
    corners = clip.follow_transforms[:, :, 2]  # the barcode moved 4 across and 2 down a frame
    expected = torch.tensor([[20.0 + 4 * n, 10.0 + 2 * n] for n in range(25, 35)])
    torch.testing.assert_close(corners, expected, atol=0.5, rtol=0)


@pytest.mark.parametrize("start", [0, 4, 7])
def test_a_clip_from_a_server_takes_at_most_two_requests(content, tmp_path, start):
    (tmp_path / "packed.mp4").write_bytes(content)
    spec = replace(SPEC, num_frames=16)
    with http_server(tmp_path) as server:
        clip = avsync.load_clip(f"{server.url}/packed.mp4", spec, start)
    assert numbers(clip.video)[0] == 25 * start
    assert server.requests <= 2 and server.sent_bytes < len(content) / 3


@pytest.mark.slow
def test_a_clip_from_a_long_file_takes_three_requests(tmp_path):
    quick = {"options": {"preset": "ultrafast"}, "audio": "flac", "rate": 16_000}
    source = write(tmp_path / "long.mp4", seconds=300, size=(16, 16), **quick)["video"]
    spec = replace(SPEC, num_frames=16, size=(16, 16))
    name = Path(packed_one(tmp_path, source, spec).video).relative_to(tmp_path)
    with http_server(tmp_path) as server:
        clip = avsync.load_clip(f"{server.url}/{name}", spec, 192)
    assert heard_at(clip.audio) == pytest.approx(0, abs=1e-4)  # the noise repeats every 16 s
    assert server.requests <= 3 and server.sent_bytes < 300_000
