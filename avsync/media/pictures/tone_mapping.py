"""Map HDR pictures (BT.2100 PQ and HLG) and wide-gamut SDR pictures to BT.709.

The mapping is computed once, as a colour table, which FFmpeg applies after the picture is scaled.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import av
import numpy as np
from numpy.typing import NDArray

from avsync.errors import UnsupportedMediaError
from avsync.media.containers.packets import side_data
from avsync.media.pictures.colour_tags import BT709, FULL_RANGE
from avsync.media.pictures.filters import FilterChain, Step, plane_arrays

Colours: TypeAlias = NDArray[np.float32]  # [3, count]: red, green and blue

_REFERENCE_WHITE = 203  # nits, from BT.2408
_KNEE = 0.6  # the share of reference white's light up to which nothing is compressed
_DISPLAY_GAMMA = 2.4  # BT.1886
_HLG_PEAK, _HLG_SYSTEM_GAMMA = 1000, 1.2  # BT.2100's reference display
_TABLE_LEVEL = 7  # a Hald table of level n has n * n points a side, and is n ** 3 pixels square
_STRIP_PIXELS = 65_536  # few enough to stay in the processor's cache

HDR_TRANSFERS = {16: "PQ", 18: "HLG"}
_WIDE_PRIMARIES = {9, 11, 12}
_SDR_TRANSFERS = {13: "sRGB"}  # any other is taken as BT.1886
_IPT_MATRIX = 15
_BT709_LUMA = (0.2126, 0.7152, 0.0722)
_BT2020_LUMA = (0.2627, 0.6780, 0.0593)
_FROM_BT2020 = ((1.6605, -0.5876, -0.0729), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1188))
_FROM_OTHER_PRIMARIES = {
    1: ((1, 0, 0), (0, 1, 0), (0, 0, 1)),  # BT.709
    11: ((1.1575, -0.155, -0.0025), (-0.0415, 1.0456, -0.0041), (-0.018, -0.0786, 1.0966)),  # DCI
    12: ((1.2249, -0.2249, 0), (-0.0421, 1.0421, 0), (-0.0196, -0.0786, 1.0982)),  # Display P3
}


def hdr_kind(frame: av.VideoFrame) -> str | None:
    return HDR_TRANSFERS.get(frame.color_trc)


def is_wide_gamut(frame: av.VideoFrame) -> bool:
    """Return whether `frame` is SDR with the primaries of BT.2020 or P3."""
    return frame.color_primaries in _WIDE_PRIMARIES and not hdr_kind(frame)


def check_base_layer(frame: av.VideoFrame) -> None:
    """Refuse Dolby Vision that is coded in Dolby's own colour space, and looks green and purple."""
    own_colours = frame.colorspace == _IPT_MATRIX
    if metadata := side_data(frame, "DOVI_METADATA"):
        # FFmpeg's AVDOVIMetadata begins with the offset of an AVDOVIRpuDataHeader.
        (header,) = struct.unpack_from("N", metadata)
        rpu_profile, full_range = struct.unpack_from("4xB5xB", metadata, header)
        own_colours |= rpu_profile == 0 and bool(full_range)
    if own_colours:
        raise UnsupportedMediaError(
            "it is Dolby Vision without a compatible base layer (profile 5, 10.0 or 20), whose "
            "colours avsync cannot restore. Convert it first, as with FFmpeg's libplacebo filter."
        )


@dataclass(frozen=True)
class ToneMap:
    """The mapping to BT.709 from one transfer and one set of primaries."""

    transfer: str  # "PQ", "HLG", "sRGB" or "BT.1886"
    primaries: int  # the code from H.273

    @classmethod
    def of(cls, frame: av.VideoFrame, convert_gamut: bool) -> ToneMap | None:
        """Return the mapping that `frame` needs, if any. SDR needs one only to `convert_gamut`."""
        if hdr := hdr_kind(frame):
            return cls(hdr, frame.color_primaries)
        if convert_gamut and is_wide_gamut(frame):
            return cls(_SDR_TRANSFERS.get(frame.color_trc, "BT.1886"), frame.color_primaries)
        return None

    def apply(self, signal: Colours) -> Colours:
        """Return the BT.709 signal for `signal`, both from 0 to 1."""
        if self.transfer == "sRGB":
            return _srgb_signal(self._in_bt709(_srgb_light(signal)).clip(max=1))
        if self.transfer == "BT.1886":
            light = self._in_bt709(signal**_DISPLAY_GAMMA).clip(max=1)
        else:
            nits = _pq_nits(signal) if self.transfer == "PQ" else _hlg_nits(signal)
            light = _roll_off(self._in_bt709(nits) / np.float32(_REFERENCE_WHITE))
        return np.asarray(light ** (1 / _DISPLAY_GAMMA))

    def _in_bt709(self, light: Colours) -> Colours:
        matrix = _FROM_OTHER_PRIMARIES.get(self.primaries, _FROM_BT2020)
        return np.stack([_mix(row, light) for row in matrix]).clip(0)

    def rgb_steps(self) -> list[Step]:
        """Return the filters to follow a "scale". They give floats, to be cut to levels."""
        return _look_up(_ColourTable(self, in_yuv=False))


def _mix(weights: tuple[float, float, float], colours: Colours) -> NDArray[np.float32]:
    return np.asarray(weights[0] * colours[0] + weights[1] * colours[1] + weights[2] * colours[2])


def _srgb_light(signal: Colours) -> Colours:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _srgb_signal(light: Colours) -> Colours:
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def _pq_nits(signal: Colours) -> Colours:
    power = signal ** (32 / 2523)
    share = (128 * power - 107).clip(0) / (2413 - 2392 * power)
    return np.asarray(10_000 * share ** (16384 / 2610))


def _hlg_nits(signal: Colours) -> Colours:
    upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, upper)
    return np.asarray(_HLG_PEAK * _mix(_BT2020_LUMA, scene) ** (_HLG_SYSTEM_GAMMA - 1) * scene)


def _roll_off(light: Colours) -> Colours:
    """Bend light above the knee towards 1. All channels get the same gain, which keeps the hue."""
    brightest = light.max(axis=0).clip(_KNEE)
    excess = (brightest - _KNEE) / (1 - _KNEE)
    return np.asarray(light * (_KNEE + (1 - _KNEE) * excess / (1 + excess)) / brightest)


@dataclass(frozen=True)
class _ColourTable:
    """Makes the table for FFmpeg's "haldclut". `BlockToneMapper` describes the one `in_yuv`."""

    tone_map: ToneMap
    in_yuv: bool

    def __call__(self) -> av.VideoFrame:
        frame = av.VideoFrame.from_ndarray(_table_pixels(self), "gbrpf32le")
        frame.pts = 0
        return frame


@cache
def _table_pixels(table: _ColourTable) -> NDArray[np.float32]:
    points = np.linspace(0, 1, _TABLE_LEVEL**2, dtype=np.float32)
    signal = np.stack(np.meshgrid(points, points, points, indexing="ij")[::-1]).reshape(3, -1)
    mapped = table.tone_map.apply(signal)
    if table.in_yuv:
        luma = _mix(_BT709_LUMA, mapped)
        as_grey = np.interp(_mix(_BT2020_LUMA, signal), *_grey_curve(table.tone_map))
        blue, red = ((mapped[c] - luma) / (2 - 2 * _BT709_LUMA[c]) for c in (2, 0))
        levels = 128 + 255 * np.stack([red, luma - as_grey, blue])
    else:
        levels = 255 * mapped
    pixels = (levels + 0.5).clip(0, 255.5)  # so that cutting off the fraction rounds
    return np.ascontiguousarray(pixels.T, np.float32).reshape(_TABLE_LEVEL**3, -1, 3)


@cache
def _grey_curve(tone_map: ToneMap) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the signal of each 10-bit luma code, and what that grey is mapped to."""
    signal = ((np.arange(1024, dtype=np.float32) - 64) / 876).clip(0, 1)
    return signal, tone_map.apply(np.stack([signal] * 3))[1]


def _look_up(table: _ColourTable) -> list[Step]:
    # In floats, because "haldclut" mixes up the channels of planar integers (PyAV 18 and 19).
    # A frame stamped before the table would pass unchanged, so frames are counted from 0.
    floats = ("format", "gbrpf32le")
    return [floats, ("setpts", "N"), ("haldclut", table), floats]


class BlockToneMapper:
    """Maps limited-range yuv420p10le of an even size to full-range yuv420p, at under half the cost.

    Each block of 2x2 pixels has one colour, so the table is consulted once for it. That gives the
    block's chroma, and how much its luma differs from that of a grey. Each pixel's luma is then
    mapped as a grey's would be, and corrected by that difference.
    """

    def __init__(self, tone_map: ToneMap) -> None:
        halve = ("scale", "iw/2:ih/2:flags=area+full_chroma_int:in_h_chr_pos=128:in_v_chr_pos=128")
        self._blocks = FilterChain([halve, *_look_up(_ColourTable(tone_map, in_yuv=True))])
        # The table's differences are centred on 128.
        self._grey = np.rint(255 * _grey_curve(tone_map)[1] - 128).astype(np.int16)

    def __call__(self, frame: av.VideoFrame) -> av.VideoFrame:
        differences, blue, red = plane_arrays(self._blocks(frame))
        result = blank_result(frame.width, frame.height)
        luma_in = plane_arrays(frame)[0]
        luma_out, blue_out, red_out = plane_arrays(result)
        blue_out[:], red_out[:] = blue, red

        rows = 2 * max(1, _STRIP_PIXELS // (2 * frame.width))
        for top in range(0, frame.height, rows):
            luma = self._grey.take(luma_in[top : top + rows], mode="clip")
            difference = differences[top // 2 : (top + rows) // 2].astype(np.int32)
            # A value in both halves of 32 bits is that value twice, much sooner than by `repeat`.
            difference *= 0x10001
            row_pairs = luma.reshape(-1, 2, frame.width)
            row_pairs += difference.view(np.int16)[:, None]
            luma_out[top : top + rows] = luma.clip(np.int16(0), np.int16(255), out=luma)
        return result


def blank_result(width: int, height: int) -> av.VideoFrame:
    """Return an empty frame of the kind that `BlockToneMapper` gives."""
    frame = av.VideoFrame(width, height, "yuv420p")
    frame.colorspace, frame.color_range = BT709, FULL_RANGE
    return frame
