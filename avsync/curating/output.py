"""Write the manifest, the face tracks and the results, a few records at a time."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from avsync.curating.bundles import Bundles
from avsync.curating.columns import FACE_MEASURES, LIP_MEASURES, SHOT_MEASURES, STRETCH
from avsync.curating.criteria import Keep
from avsync.curating.curation import MANIFEST, RESULT, RESULTS
from avsync.curating.job import CurateJob
from avsync.framing.face_track import TRACK_NAME
from avsync.jobs import Results, Row
from avsync.jobs.stored import format_note
from avsync.manifests import Manifest, columns, rewriting
from avsync.storage.parquet.writer import table_writer
from avsync.storage.tables import with_column
from avsync.storage.urls import is_url

_RECORDS_AT_ONCE = 16  # their rows hold face tracks
_PIECE_STRETCHES, _PIECE_BYTES = 8192, 256 << 20  # of one row group, and of its bundle

_ORIGIN = pa.schema([("source_row", pa.int64()), ("source_id", pa.string()), ("shot", pa.int64())])
_SEGMENT = pa.schema(
    [
        *STRETCH,
        *_ORIGIN,
        ("id", pa.string()),
        *((name, pa.int64()) for name in ("width", "height")),
        *((name, pa.float64()) for name in ("fps", "duration")),
    ]
)


def write_outputs(folder: Path, manifest: Manifest, results: Results, keep: Keep) -> None:
    with (
        Bundles(folder) as bundles,
        table_writer(folder / RESULTS, format_note(CurateJob)) as write_results,
        rewriting.manifest_writer(folder / MANIFEST) as write_manifest,
    ):
        for rows, segments in _pieces(results, bundles):
            write_results(pa.Table.from_pylist(rows, RESULT))
            table = _manifest_rows(manifest, pa.Table.from_pylist(segments, _SEGMENT), keep)
            if keep != "shots":
                tracks = pa.array(bundles.finish_file(), pa.string())
                table = with_column(table, columns.OWN + columns.TRACK + TRACK_NAME, tracks)
            write_manifest(_with_roots(table, folder, has_tracks=keep != "shots"))
    bundles.remove_earlier_files()


def _pieces(results: Results, bundles: Bundles) -> Iterator[tuple[list[Row], list[Row]]]:
    """Rows of results with their kept segments, whose face tracks have gone into `bundles`."""
    rows: list[Row] = []
    segments: list[Row] = []
    held = 0
    for position, row in enumerate(_records(results)):
        if held >= _PIECE_STRETCHES or bundles.size >= _PIECE_BYTES:
            yield rows, segments
            rows, segments, held = [], [], 0
        parts = results.part_rows(position) if row["parts"] else [dict(row)]
        stretches: list[Row] = []
        for stretch in _joined(row, parts):
            if track := stretch.pop("face_track", None):
                bundles.add(f"{position}-{len(stretches)}.npy", track)
            stretches.append(stretch)
        rows.append(row | {"stretches": stretches})
        segments += _segments(position, row, stretches)
        held += 1 + len(stretches)
    yield rows, segments


def _records(results: Results) -> Iterator[Row]:
    for first in range(0, len(results.addresses), _RECORDS_AT_ONCE):
        yield from results.rows(slice(first, first + _RECORDS_AT_ONCE)).to_pylist()


def _joined(record: Row, parts: Iterable[Row]) -> Iterator[Row]:
    """The stretches of all parts. A part that failed is one stretch, and its error the record's."""
    reached, failure = record["start"], None
    for part in parts:
        if part["code"]:
            failure = part["code"]
            if not record["code"]:
                record["code"], record["message"] = part["code"], part["message"]
        elif stretches := part["stretches"]:
            if failure:
                yield {"start": reached, "end": stretches[0]["start"], "cause": failure}
                stretches[0]["begins_shot"] = True
            yield from stretches
            reached, failure = stretches[-1]["end"], None
    if failure and reached is not None:
        yield {"start": reached, "end": record["end"], "cause": failure}


def _segments(position: int, record: Row, stretches: Sequence[Row]) -> Iterator[Row]:
    shared = {name: record[name] for name in ("width", "height", "fps")}
    shared |= {"source_row": position, "source_id": record["id"]}
    shot = number = 0
    for index, stretch in enumerate(stretches):
        shot += bool(index and stretch.get("begins_shot"))
        if stretch["cause"] is None:
            own = {"id": f"{record['id']}-{position}-{number:03}", "shot": shot}
            yield stretch | shared | own | {"duration": round(stretch["end"] - stretch["start"], 6)}
            number += 1


def _manifest_rows(manifest: Manifest, segments: pa.Table, keep: Keep) -> pa.Table:
    """Each segment's row of the input, with the segment's own fields and measures."""
    table = manifest[np.asarray(segments["source_row"], np.int64)].to_arrow()
    for field in ("id", "start", "end", "crop", "audio_offset"):
        if not columns.candidates(field, table.column_names):
            table = table.append_column(columns.NAMES[field][0], segments[field])
        table = rewriting.with_field(table, field, segments[field])

    measured = [*SHOT_MEASURES.names]
    measured += LIP_MEASURES.names if keep == "speaking" else []
    measured += FACE_MEASURES.names if keep != "shots" else []
    added = [*_ORIGIN.names, *rewriting.MEASURES, *measured]
    if {*_ORIGIN.names, *SHOT_MEASURES.names} <= set(table.column_names):  # curated before
        table = table.drop_columns([name for name in added if name in table.column_names])
    return rewriting.with_measures(table, segments, added)


def _with_roots(table: pa.Table, folder: Path, *, has_tracks: bool) -> pa.Table:
    """Let paths resolve after `folder` has moved, whether alone or together with the uploads.

    Roots are tried in order, and a relative one starts at the manifest's folder.
    """

    @cache
    def extended(cell: str) -> str:
        roots = json.loads(cell) if cell.startswith('["') else [cell]
        local, remote = ([root for root in roots if is_url(root) == far] for far in (False, True))
        relative = []
        for root in local:
            with suppress(ValueError):  # on another drive
                path = os.path.relpath(os.path.realpath(root), os.path.realpath(folder))
                relative.append(path.replace(os.sep, "/"))
        return json.dumps(list(dict.fromkeys([*local, *relative, *["."] * has_tracks, *remote])))

    cells = list(map(extended, table[columns.ROOT_COLUMN].to_pylist()))
    return with_column(table, columns.ROOT_COLUMN, pa.array(cells, pa.string()))
