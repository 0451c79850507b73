"""Describe a stretch: its place, and for a kept one its crop, measures and face track."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from avsync.arrays import Floats
from avsync.content.bars import inside_bars
from avsync.content.voice.alignment import with_sidecar_shift
from avsync.curating.faces import Face, centres
from avsync.curating.samples import picture_measures
from avsync.curating.selection import Stretch, face_size
from avsync.curating.shown import SHOWN, shown
from avsync.curating.watching import Observations
from avsync.framing.face_track import KEY_POINTS, MOST_ROWS_A_SECOND, encode_face_track
from avsync.framing.geometry import Box, Geometry
from avsync.jobs import Row
from avsync.record import CropBox, Record, narrowed, with_sound_corrected

SHOT_MEASURES = pa.schema(
    [(name, pa.float64()) for name in ("sharpness", "brightness", "motion", "speech_share")]
)
LIP_MEASURES = pa.schema([(name, pa.float64()) for name in ("lip_offset_ms", "lip_confidence")])
FACE_MEASURES = pa.schema(
    [
        *((name, pa.float64()) for name in ("face_size", "face_x", "face_y", "head_turn")),
        ("face_count", pa.int64()),
    ]
)
STRETCH = pa.schema(
    [
        ("start", pa.float64()),
        ("end", pa.float64()),
        ("cause", pa.string()),  # null if it is kept
        ("reason", pa.string()),
        ("begins_shot", pa.bool_()),
        ("is_still", pa.bool_()),
        *SHOWN,
        ("crop", pa.list_(pa.float64())),
        ("sound_delay", pa.float64()),
        ("sidecar_shift", pa.float64()),  # against the video's own sound, where there is a delay
        *SHOT_MEASURES,
        *LIP_MEASURES,
        *FACE_MEASURES,
    ]
)

_POINT = {name: number for number, name in enumerate(KEY_POINTS)}
_NOSE_DEPTH = 0.65  # how far its tip is in front of the line between the ears, in face widths
_EDGE_FRAMES = 2  # of a shot, which may still show a trace of a dissolve
_DIGITS = 4


def describe(seen: Observations, stretch: Stretch, record: Record) -> Row:
    """Return the fields of `STRETCH`, and the encoded "face_track" of a kept face."""
    frames, (start, end) = stretch.frames, seen.span(stretch.frames)
    row: Row = {"start": start, "end": end, "cause": stretch.cause, "reason": stretch.reason}
    row |= {"is_still": seen.is_still} | shown(seen, stretch)
    after_break = {change.stop for change in seen.transitions}
    row["begins_shot"] = frames.start in after_break
    if stretch.cause:
        return row

    samples, of_shot = (
        seen.samples_in(own[_EDGE_FRAMES:-_EDGE_FRAMES]) or seen.samples_in(own)
        for own in (frames, stretch.shot)
    )
    geometry, whole = seen.geometry, Box(0, 0, *seen.geometry.size)
    content = (of_shot and inside_bars([sample.lines for sample in of_shot])) or whole
    source_box = content.rescaled(geometry.size, geometry.crop)
    row["crop"] = record.crop if content == whole else _shares(source_box, geometry.source_size)
    row["sound_delay"] = -stretch.lag

    measures, areas = {}, [_shares(content, geometry.size)] * len(samples)
    if speech := seen.speech:
        heard = speech.between(start + stretch.lag, end + stretch.lag)
        measures["speech_share"] = float(speech.spoken[heard].mean())
    if turn := stretch.turn:
        measures |= {"lip_offset_ms": round(turn.offset_ms), "lip_confidence": turn.confidence}
    if face := stretch.face:
        measures |= _face_measures(seen, stretch, face)
        boxes = face.boxes_at(seen.edges[[sample.index for sample in samples]])
        areas = [_area_in_crop(box, geometry) for box in boxes]
        row["face_track"] = _face_track(face, seen.times(frames))
    measures |= picture_measures(samples, areas)
    return row | {name: round(value, _DIGITS) for name, value in measures.items()}


def segment_record(record: Record, stretch: Row) -> Record:
    """Return the record of a kept stretch, with its times, crop and corrected sound."""
    if not stretch["is_still"]:  # a still's `start` and `end` are those of its sound
        record = narrowed(record, stretch["start"], stretch["end"])
    record = replace(record, crop=stretch["crop"])
    if delay := stretch["sound_delay"]:
        record = with_sidecar_shift(with_sound_corrected(record, delay), stretch["sidecar_shift"])
    return record


def _face_measures(seen: Observations, stretch: Stretch, face: Face) -> dict[str, float]:
    times = seen.times(stretch.frames)
    x, y = centres(face.boxes_at(times)).mean(0) / seen.geometry.source_size[::-1]
    return {
        "face_size": round(face_size(seen, face, stretch.frames), 1),
        "face_x": float(np.clip(x, 0, 1)),
        "face_y": float(np.clip(y, 0, 1)),
        "head_turn": round(float(np.abs(_yaw_degrees(face.points_at(times))).mean()), 1),
        "face_count": _face_count(stretch.faces, times),
    }


def _face_count(faces: Sequence[Face], times: Floats) -> int:
    """Return the most faces that are in view together for at least a tenth of the time."""
    return int(np.quantile(sum(face.in_view_at(times) for face in faces), 0.9, method="lower"))


def _yaw_degrees(points: Floats) -> Floats:
    """Estimate the head's turn from how far the nose is off the middle between the ears."""
    left, right = points[:, _POINT["jaw_far_left"]], points[:, _POINT["jaw_far_right"]]
    across, nose = right - left, points[:, _POINT["nose_tip"]] - (left + right) / 2
    angles = np.arctan2((nose * across).sum(1), _NOSE_DEPTH * (across**2).sum(1))
    return np.asarray(np.degrees(angles))


def _face_track(face: Face, times: Floats) -> bytes:
    if len(times) > 1:  # rounding lets 60 fps keep every frame when its stamps are uneven
        rate = round((len(times) - 1) / (times[-1] - times[0]))
        times = np.union1d(times[:: max(1, -(-rate // MOST_ROWS_A_SECOND))], times[-1:])
    points = face.points_at(times)
    across, drop = (points[:, _POINT["right_eye_outer"]] - points[:, _POINT["left_eye_outer"]]).T
    roll = np.arctan2(drop, across)
    return encode_face_track(times, face.boxes_at(times), roll, points, face.found_at(times))


def _shares(box: Box, size: tuple[int, int]) -> CropBox:
    (top, left, height, width), (rows, columns) = box, size
    return left / columns, top / rows, (left + width) / columns, (top + height) / rows


def _area_in_crop(box: Floats, geometry: Geometry) -> CropBox:
    """Return a box of the whole picture in shares of the record's crop."""
    left, top, right, bottom = geometry.map_boxes(box) / np.tile(geometry.size[::-1], 2)
    return left, top, right, bottom
