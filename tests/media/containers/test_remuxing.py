"""The same packets, through every container and muxer option that bears on their time.

PyAV lists its muxers but not their options, so those are named here. Each stream is also given a
seeded offset. The result is in sync or refused by name, unless the muxer itself loses the timing.
"""

import io
import zlib
from fractions import Fraction

import av
import numpy as np
import pytest

import avsync
from tests.support.media import heard_at, load, numbers, write
from tests.support.remuxing import remux

SOURCES = {
    "h264.mp4": {},
    "hevc.mp4": {"codec": "libx265", "audio": "ac3"},
    "mpeg2.mov": {"codec": "mpeg2video", "options": {"bf": "2"}, "audio": "mp2"},
    "pcm.mov": {"codec": "mpeg2video", "audio": "pcm_s16le"},
    "mpeg4.mov": {"codec": "mpeg4", "audio": "pcm_s16le"},
    "vp8.webm": {"codec": "libvpx", "audio": "libopus"},
}
MUXERS = {
    "h264.mp4": "mp4 mov 3gp 3g2 f4v ipod psp ismv matroska mpegts flv nut asf",
    "hevc.mp4": "mp4 matroska mpegts flv",
    "mpeg2.mov": "mpeg vcd svcd dvd vob mpegts mov matroska nut wtv",
    "pcm.mov": "mxf mov nut",
    "mpeg4.mov": "avi asf asf_stream",
    "vp8.webm": "webm ogg ogv nut",
}
# These hold only codecs or picture sizes of their own, hold no picture, or write no media file.
OTHER_MUXERS = """aiff amv avm2 crc dv film_cpk flac framecrc framehash framemd5 gxf hash md5 mp3
mxf_d10 mxf_opatom rm roq rtp rtp_mpegts smjpeg streamhash swf uncodedframecrc"""

FRAGMENTING = """frag_keyframe frag_every_frame empty_moov+frag_keyframe dash cmaf
frag_keyframe+isml frag_keyframe+separate_moof frag_keyframe+omit_tfhd_offset
frag_keyframe+default_base_moof frag_keyframe+frag_discont frag_keyframe+skip_trailer
frag_keyframe+hybrid_fragmented dash+frag_keyframe+global_sidx dash+frag_keyframe+skip_sidx
cmaf+frag_every_frame+global_sidx frag_keyframe+negative_cts_offsets
frag_every_frame+negative_cts_offsets"""
EVERYWHERE = "output_ts_offset=3.3 avoid_negative_ts=make_zero max_interleave_delta=1"
OPTIONS = {
    "mp4": " ".join(
        f"movflags={flags} movflags={flags}+delay_moov" for flags in FRAGMENTING.split()
    )
    + f""" movflags=faststart movflags=negative_cts_offsets use_editlist=0 moov_size=9000
        use_editlist=1,movflags=frag_keyframe use_editlist=0,movflags=negative_cts_offsets
        use_editlist=1,movflags=frag_keyframe+negative_cts_offsets
        frag_duration=300000,movflags=delay_moov frag_size=5000,movflags=delay_moov
        frag_interleave=3,movflags=frag_keyframe+delay_moov
        min_frag_duration=1500000,movflags=frag_keyframe+delay_moov
        write_prft=pts,movflags=frag_keyframe+delay_moov
        movie_timescale=600 movie_timescale=48000 movie_timescale=10000000
        video_track_timescale=25 video_track_timescale=600 video_track_timescale=10000000
        use_stream_ids_as_track_ids=1 write_tmcd=1
        encryption_scheme=cenc-aes-ctr,encryption_key={"1" * 32},encryption_kid={"2" * 32}""",
    "matroska": """live=1 cues_to_front=1 reserve_index_space=2000 cluster_time_limit=100
        cluster_size_limit=1000 write_crc32=0""",
    "mpegts": """mpegts_m2ts_mode=1 mpegts_copyts=1 pes_payload_size=0 muxrate=1000000
        omit_video_pes_length=0 max_delay=700000 mpegts_flags=latm mpegts_flags=system_b
        mpegts_flags=initial_discontinuity mpegts_flags=pat_pmt_at_frames
        output_ts_offset=95441""",  # at which the 33-bit clock wraps around
    "flv": """flvflags=no_metadata flvflags=no_duration_filesize flvflags=add_keyframe_index
        flvflags=no_sequence_end""",
    "nut": "write_index=0 syncpoints=timestamped,strict=-2",
}
CASES = [(source, muxer, "") for source, muxers in MUXERS.items() for muxer in muxers.split()]
CASES += [
    ("h264.mp4", muxer, options)
    for muxer, choices in OPTIONS.items()
    for options in f"{choices} {EVERYWHERE}".split()
]
CASES += [("mpeg2.mov", "vob", options) for options in ("preload=100000", "muxrate=10080000")]


REFUSED = {"wtv": "Windows TV", "asf_stream": "its format"}


def has_edit_list(muxer, options):
    """Or needs none, since it is no MP4."""
    if muxer == "ismv" or "use_editlist=0" in options:
        return False
    fragmented = muxer == "mp4" and any(word in options for word in ("frag", "dash", "cmaf"))
    return not fragmented or "delay_moov" in options or "use_editlist=1" in options


def how_the_muxer_loses_the_timing(muxer, options):
    """None if the file states when each stream begins."""
    negative = muxer == "ismv" or "negative_cts" in options or "cmaf" in options
    if negative and not has_edit_list(muxer, options):
        return "with negative offsets and no edit list, it begins both streams at zero"
    if muxer in ("avi", "mxf"):
        return "it counts packets, and has no stamps"
    return None


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    return {name: write(folder / name, seconds=3, **how)["video"] for name, how in SOURCES.items()}


@pytest.mark.parametrize(("source", "muxer", "options"), CASES)
def test_a_remuxed_file_is_in_sync_or_refused_by_name(tmp_path, sources, source, muxer, options):
    rng = np.random.default_rng(zlib.crc32(f"{source} {muxer} {options}".encode()))
    start = Fraction(int(rng.choice([0, rng.integers(1, 200)])), 25)
    late = str(rng.choice(["audio", "video"]))
    offsets = {"video": start, "audio": start}
    offsets[late] += Fraction(int(rng.integers(0, 10)), 25)
    offsets["audio"] += Fraction(int(rng.integers(0, 40)), 1000)
    if muxer == "avi":  # it would hold the first frame until the picture's offset
        offsets["video"] = 0
    delay = offsets["audio"] - offsets["video"]
    path = remux(
        sources[source],
        tmp_path / "remuxed",
        muxer,
        [option.split("=") for option in options.split(",") if option],
        move=lambda kind, _, time: time + offsets[kind],
    )
    if name := "encrypted" if "encryption" in options else REFUSED.get(muxer):
        with pytest.raises(avsync.UnsupportedMediaError, match=name):
            load(path)
        return
    lateness = []
    for first in (int(rng.integers(15, 30)), int(rng.integers(40, 55))):
        clip = load(path, first / 25, num_frames=5, fps=25)
        shown = numbers(clip.video)
        # Without an edit list, an MP4 can begin late only by showing its first frame for longer.
        first = first if has_edit_list(muxer, options) else shown[0]
        assert shown == list(range(first, first + 5))
        lateness.append(first / 25 - heard_at(clip.audio))
    if (source, muxer) == ("h264.mp4", "asf"):
        # The muxer stores only decoding times, which B-frames put two frames before the picture.
        assert 0.002 < lateness[0] - delay < 0.082 and np.ptp(lateness) < 1e-4
    elif how_the_muxer_loses_the_timing(muxer, options):
        priming = 1024 / 48000 if source == "h264.mp4" else 0
        assert lateness == pytest.approx([priming] * 2, abs=1e-4)
    else:  # most of these state a stream's start to the millisecond, or to 1/600 s
        assert lateness == pytest.approx([float(delay)] * 2, abs=1.7e-3)


def test_no_muxer_is_forgotten():
    offered = set()
    for name in av.formats_available:
        muxer = av.ContainerFormat(name)
        if muxer.is_output and not muxer.output.no_file:
            with av.open(io.BytesIO(), "w", name) as file:
                if "none" not in (file.default_video_codec, file.default_audio_codec):
                    offered.add(name)
    assert "mp4" in offered
    assert offered <= {*" ".join(MUXERS.values()).split(), *OTHER_MUXERS.split()}
