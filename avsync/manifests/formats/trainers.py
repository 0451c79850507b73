"""The columns of other trainers, such as DiffSynth-Studio, LTX-2, musubi-tuner and VideoX-Fun.

Their names mean nothing else, so they become tracks and references with or without a `layout`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from avsync.manifests import cells, columns
from avsync.manifests.columns import OWN, TRACK
from avsync.manifests.rows import Rows
from avsync.storage.tables import TEXT, with_column

_TRACKS = {
    "control_path": "control",
    "s2v_pose_video": "control",
    "control_video": "control",
    "vace_video": "control",
    "vace_video_mask": "mask",
    "animate_pose_video": "control",
    "animate_face_video": "face",
    "animate_inpaint_video": "background",
    "animate_mask_video": "mask",
    "reference_path": "control",
}
_NUMBERED_CONTROL = re.compile(r"control_path_(\d+)")
_REFERENCES = ("reference_image", "vace_reference_image", "object_file_path")
_CAMERA_FILE = r"(?i)\.txt(\?.*)?$"


def choices(rows: Rows, named: Mapping[str, str | None], layout: str | None) -> dict[str, str]:
    """Return the field of each such column that `named` neither uses nor switches off.

    If a column's track is taken by another, the column's own name is the track's.
    """
    if rows.is_settled:
        return {}
    free = [column for column in rows.table.column_names if column not in named.values()]
    found: dict[str, str] = {}
    for name, track in _TRACKS.items():
        # Other manifests use this name for a reference picture or a reference voice.
        if name == "reference_path" and layout != "ltx2" and not columns.find(["media_path"], free):
            continue
        for column in filter(rows.is_text, columns.find([name], free)):
            field = TRACK + track
            if field in found or named.get(field) or columns.candidates(field, free):
                field = TRACK + name
            found[field] = column
    for column in filter(rows.is_text, free):
        if number := _NUMBERED_CONTROL.fullmatch(column):
            found[f"{TRACK}control_{number[1]}"] = column
    return {field: column for field, column in found.items() if field not in named}


def with_references(rows: Rows) -> Rows:
    """Return `rows` with the pictures of these trainers' columns added to its references."""
    found = columns.find(_REFERENCES, rows.table.column_names)
    found = [column for column in found if not rows.cites_itself(column)]
    if not found or rows.is_settled:
        return rows
    merged: list[list[dict[str, str]]] = [[] for _ in range(len(rows))]
    problems = dict(rows.problems)
    for column in (*columns.candidates("references", rows.columns), *found):
        for row, cell in enumerate(rows.values(column)):
            try:
                merged[row] += cells.reference_list(cell, "image" if column in found else None)
            except ValueError as problem:
                problems.setdefault(row, f"in {column!r}, {problem}.")
    texts = pa.array([json.dumps(one) if one else None for one in merged], TEXT)
    return replace(
        rows, table=with_column(rows.table, OWN + "references", texts), problems=problems
    )


def with_cameras(rows: Rows) -> Rows:
    """Return VideoX-Fun's rows with each control that is a .txt file as the track `camera`."""
    found = columns.candidates(TRACK + "control", rows.columns)
    if len(found) != 1 or not rows.is_text(found[0]) or rows.is_settled:
        return rows
    paths = pa.chunked_array(list(map(cells.paths, rows.table[found[0]].chunks)), TEXT)
    is_camera = pc.match_substring_regex(paths, _CAMERA_FILE)
    if not pc.any(is_camera).as_py():
        return rows
    table = with_column(rows.table, OWN + TRACK + "control", pc.if_else(is_camera, None, paths))
    table = with_column(table, OWN + TRACK + "camera", pc.if_else(is_camera, paths, None))
    return replace(rows, table=table)
