"""Names for the formats that avsync leaves out, so that a good file is not called damaged."""

from __future__ import annotations

import re

from avsync.errors import NotMediaError, RecordError, UnsupportedMediaError

_MARK = rb"(\xef\xbb\xbf)?"  # of UTF-8
_XML = _MARK + rb"\s*(<[?!][^>]*>\s*)*"
_START_CODE = rb"\0?\0\0\x01"

# Each format's name and first bytes.
_IMAGES = {
    "a HEIF image": rb"....ftyp(....){0,12}(hei[cxms]|hev[cxms]|mif[12])",
    "a JPEG XL image": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "a JPEG 2000 image": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "an OpenEXR image": rb"\x76\x2f\x31\x01",
    "a DPX image": rb"SDPX|XPDS",
    "a Photoshop image": rb"8BPS",
    "a QOI image": rb"qoif",
    "a Netpbm image": rb"P[1-7]\s+[#\dW]",
    "an icon (ICO)": rb"\0\0\x01\0[\x01-\x20]\0...\0[\0\x01]\0",
    "an SVG drawing": _XML + rb"<svg",
}
_VIDEOS = {
    "raw H.264 with no timestamps": _START_CODE + rb"(\x09.\0|[\x27\x47\x67][BMXdnz\xf4])",
    "raw HEVC with no timestamps": _START_CODE + rb"[\x40\x46]\x01",
    "raw MPEG video with no timestamps": _START_CODE + rb"[\xb0\xb3]",
    "raw AV1 with no timestamps": rb"\x12\0\x0a",
    "a Flash movie (SWF)": rb"[FCZ]WS[\x01-\x32]",
    "a Windows TV recording (WTV)": rb"\xb7\xd8\x00\x20\x37\x49",
    "a GXF broadcast file": rb"\0\0\0\0\x01\xbc",
}
_SOUNDS = {
    "Monkey's Audio (APE)": rb"MAC ",
    "True Audio (TTA)": rb"TTA1",
    "Musepack audio": rb"MPCK|MP\+",
    "DSD audio": rb"DSD |FRM8",
    "raw DTS audio": rb"\x7f\xfe\x80\x01",
    "Shorten audio": rb"ajkg",
    "compressed NIST SPHERE": rb"NIST_1A",
    "Creative Voice audio (VOC)": rb"Creative Voice",
    "a MIDI score": rb"MThd",
}
_LISTS = {
    "an HLS or M3U playlist": _MARK + rb"#EXTM3U",
    "a DASH manifest": _XML + rb"<MPD",
    "an FFmpeg concat script": rb"ffconcat",
}
_BUNDLES = {"an archive": rb"PK\x03\x04|\x1f\x8b\x08|7z\xbc\xaf|Rar!", "a PDF document": rb"%PDF"}

_KINDS = [
    (_IMAGES, UnsupportedMediaError, "Convert it to PNG or JPEG."),
    (_VIDEOS, UnsupportedMediaError, "Remux or convert it to MP4."),
    (_SOUNDS, UnsupportedMediaError, "Convert it to FLAC or WAV."),
    (_LISTS, NotMediaError, "It is not self-contained: join the files that it names into one MP4."),
    (_BUNDLES, NotMediaError, "Take the media out of it."),
]


def refusal(head: bytes) -> RecordError | None:
    """Return the error for a file that begins with `head`, if it is one of these formats."""
    for formats, error, remedy in _KINDS:
        for name, signature in formats.items():
            if re.match(signature, head, re.DOTALL):
                return error(f"it is {name}, which avsync does not read. {remedy}")
    return None
