"""Barcode H.264 that is coded as fields, as AVCHD cameras write it and no encoder in PyAV does.

Every macroblock holds its samples uncompressed (I_PCM), so only the headers need coding.
"""

import io
import re
from fractions import Fraction

import av
import numpy as np

from fixtures.synckit.signals import render_frame

WIDTH, HEIGHT, GOP = 96, 96, 6


def _bits(value, count):
    return f"{value:0{count}b}"


def _golomb(*values):
    return "".join(_bits(value + 1, 2 * (value + 1).bit_length() - 1) for value in values)


def _aligned(bits):
    bits += "0" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8)


def _unit(kind, payload):
    return b"\0\0\0\1" + bytes([0x60 | kind]) + re.sub(b"\0\0(?=[\0-\3])", b"\0\0\3", payload)


def _parameter_sets(states_rate):
    sequence = _bits(77, 8) + _bits(0, 8) + _bits(30, 8)  # main profile, level 3
    sequence += _golomb(0, 4, 0, 4, 2) + "0"  # counters of 8 bits, and two reference frames
    sequence += _golomb(WIDTH // 16 - 1, HEIGHT // 32 - 1) + "0010"  # fields are allowed
    timing = "10000" + "1" + _bits(1, 32) + _bits(50, 32) + "1" + "0000"
    sequence += timing if states_rate else "0"
    picture = _golomb(0, 0) + "00" + _golomb(0, 0, 0) + "000" + _golomb(0, 0, 0) + "000"
    return _unit(7, _aligned(sequence + "1")) + _unit(8, _aligned(picture + "1"))


def _picture(number, luma, field):
    """`field` is 0 for the top one, 1 for the bottom one, and None for a whole frame."""
    count, is_idr = number % GOP, number % GOP == 0 and not field
    header = _golomb(0, 7, 0) + _bits(count, 8) + ("0" if field is None else f"1{field}")
    header += (_golomb(number // GOP) if is_idr else "") + _bits(2 * count + (field or 0), 8)
    header += ("00" if is_idr else "0") + _golomb(0)
    lines = luma if field is None else luma[field::2]
    blocks = lines.reshape(-1, 16, WIDTH // 16, 16).swapaxes(1, 2).reshape(-1, 256)
    payload = b""
    for block in blocks:
        payload += _aligned(header + _golomb(25)) + block.tobytes() + b"\x80" * 128
        header = ""
    return _unit(5 if is_idr else 1, payload + b"\x80")


def write_fields(path, frames, *, whole=(), states_rate=True, stamp_both=True):
    """Write `frames` at 25 fps, each as two fields unless its number is in `whole`."""
    coded, stamps = b"", []
    for number in range(frames):
        luma = np.clip(render_frame(number, WIDTH, HEIGHT)[..., 1], 16, 235)
        coded += _parameter_sets(states_rate) if number % GOP == 0 else b""
        for field in [None] if number in whole else [0, 1]:
            coded += _picture(number, luma, field)
            stamps.append(None if field and not stamp_both else 2 * number + (field or 0))
    with av.open(io.BytesIO(coded), format="h264") as raw, av.open(str(path), "w") as file:
        stream = file.add_stream_from_template(raw.streams[0])
        packets = [bytes(packet) for packet in raw.demux() if packet.size]
        assert len(packets) == len(stamps)
        for at, stamp in enumerate(stamps):
            if stamp is not None:
                second = packets[at + 1] if stamps[at + 1 : at + 2] == [None] else b""
                packet = av.Packet(packets[at] + second)
                packet.stream, packet.time_base = stream, Fraction(1, 50)
                packet.pts, packet.dts, packet.is_keyframe = stamp, stamp, stamp % (2 * GOP) == 0
                packet.duration = 2 if second or stamp // 2 in whole else 1
                file.mux(packet)
    return path
