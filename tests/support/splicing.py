"""Encode packets apart, and put them into one stream as tools that join or cut files do."""

import re
from fractions import Fraction

import av
import numpy as np

from fixtures.synckit.signals import render_frame

_UNITS = re.compile(rb"\0?\0\0\x01.+?(?=\0?\0\0\x01|\Z)", re.DOTALL)
_IS_SETTINGS = {
    "libx264": lambda byte: byte & 31 in (7, 8),
    "libx265": lambda byte: 32 <= byte >> 1 <= 34,
    "mpeg2video": lambda byte: byte == 0xB3,
    "mpeg4": lambda byte: byte <= 0x2F or byte in (0xB0, 0xB2, 0xB5),
}


def video_packets(codec, numbered, size=(96, 160), **options):
    """Return (content, is keyframe) for the frames with these numbers, without B-frames."""
    encoder = av.CodecContext.create(codec, "w")
    encoder.height, encoder.width, encoder.pix_fmt = *size, "yuv420p"
    encoder.time_base, encoder.framerate, encoder.thread_count = Fraction(1, 25), Fraction(25), 1
    encoder.options = {"bf": "0", "g": "8"} | options
    packets = []
    for number in numbered:
        frame = av.VideoFrame.from_ndarray(render_frame(number, *size[::-1]), "rgb24")
        frame.pts = number
        packets += encoder.encode(frame.reformat(format="yuv420p"))
    return [(bytes(packet), packet.is_keyframe) for packet in packets + encoder.encode(None)]


def split_settings(codec, content):
    """Return the parameter sets of a packet with start codes, and the rest of it."""
    parts = [b"", b""]
    for unit in _UNITS.findall(content):
        parts[not _IS_SETTINGS[codec](unit[unit.index(b"\x01") + 1])] += unit
    return parts


def mux(path, codec, packets, *, extradata=None, options=None, **stream_facts):
    """Write (content, is keyframe, duration) of one stream, whose time base is 1 / `rate`."""
    rate = stream_facts.pop("rate", 25)
    with av.open(str(path), "w", options=dict(options or {})) as file:
        stream = file.add_stream(codec, rate, {"strict": "-2"})
        for name, value in stream_facts.items():
            setattr(stream.codec_context, name, value)
        if codec == "libx265":
            stream.codec_context.options = {"x265-params": "log-level=none"}
        stream.codec_context.open()
        if extradata:
            stream.codec_context.extradata = extradata
        stamp = 0
        for content, is_keyframe, duration in packets:
            packet = av.Packet(len(content))
            packet.update(content)
            packet.stream, packet.time_base = stream, Fraction(1, rate)
            packet.pts = packet.dts = stamp
            packet.duration, packet.is_keyframe = duration, is_keyframe
            file.mux(packet)
            stamp += duration
    return path


def audio_packets(codec, wave, layout, rate=48000, **options):
    """Return (content, True, samples) for each packet, and the encoder's extradata."""
    encoder = av.CodecContext.create(codec, "w")
    encoder.sample_rate, encoder.layout, encoder.time_base = rate, layout, Fraction(1, rate)
    encoder.format = encoder.codec.audio_formats[0]
    clean = {"aac_pns": "0", "aac_coder": "fast"} if codec == "aac" else {}
    encoder.options = clean | options
    interleaved = np.ascontiguousarray(wave.T, np.float32).reshape(1, -1)
    frame = av.AudioFrame.from_ndarray(interleaved, "flt", layout)
    frame.sample_rate, frame.pts = rate, 0
    packets = [packet for packet in encoder.encode(frame) + encoder.encode(None) if packet.size]
    return [(bytes(packet), True, encoder.frame_size) for packet in packets], encoder.extradata
