"""Write the manifest, the face tracks and the results, a few records at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from avsync.curating.bundles import Bundles
from avsync.curating.columns import (
    FACE_MEASURES,
    LIP_MEASURES,
    SHOT_MEASURES,
    STRETCH,
    segment_record,
)
from avsync.curating.criteria import DropCause, Keep
from avsync.curating.curation import MANIFEST, RESULT, RESULTS
from avsync.curating.job import CurateJob
from avsync.framing.face_track import TRACK_NAME
from avsync.jobs import Results, Row
from avsync.jobs.stored import format_note
from avsync.manifests import Manifest, columns, rewriting
from avsync.record import Record
from avsync.storage.parquet.writer import table_writer
from avsync.storage.tables import with_column

_RECORDS_AT_ONCE = 16  # their rows hold face tracks
_PIECE_STRETCHES, _PIECE_BYTES = 8192, 256 << 20  # of one row group, and of its bundle
_NEGLIGIBLE_SECONDS = 0.25  # less than a word
_SOURCE_TEXT = "source_text"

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
            table = _manifest_rows(manifest, segments, keep)
            if keep != "shots":
                tracks = pa.array(bundles.finish_file(), pa.string())
                table = with_column(table, columns.OWN + columns.TRACK + TRACK_NAME, tracks)
                table = rewriting.with_own_folder(table)
            write_manifest(table)
    bundles.remove_unused_files()


def _pieces(results: Results, bundles: Bundles) -> Iterator[tuple[list[Row], list[Row]]]:
    """Yield rows of results with their kept segments, and put the face tracks into `bundles`."""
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
    """Yield the stretches of all parts. A failed part is one, and gives the record its error."""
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
    shared["is_whole"] = _is_kept_whole(stretches)
    shot = number = 0
    for index, stretch in enumerate(stretches):
        shot += bool(index and stretch.get("begins_shot"))
        if stretch["cause"] is None:
            own = {"id": f"{record['id']}-{position}-{number:03}", "shot": shot}
            yield stretch | shared | own | {"duration": round(stretch["end"] - stretch["start"], 6)}
            number += 1


def _is_kept_whole(stretches: Sequence[Row]) -> bool:
    """Return whether one segment holds all that the record's text can be about."""
    # The frames that a lip correction trims take none of the sound with them.
    dropped = (s for s in stretches if s["cause"] not in (None, DropCause.SOUND_OUTSIDE_SHOT))
    seconds = sum(stretch["end"] - stretch["start"] for stretch in dropped)
    return seconds <= _NEGLIGIBLE_SECONDS and sum(not s["cause"] for s in stretches) == 1


def _manifest_rows(manifest: Manifest, segments: Sequence[Row], keep: Keep) -> pa.Table:
    """Return each segment's row of the input, with the segment's own fields and measures."""
    measures = pa.Table.from_pylist(segments, _SEGMENT)
    sources = manifest[np.asarray(measures["source_row"], np.int64)]
    records = list(map(segment_record, sources, segments))
    table = sources.to_arrow()
    fields = {"id": measures["id"], "crop": measures["crop"]}
    for edge in "start", "end":
        times = (getattr(record, edge) for record in records)
        fields[edge] = pa.array([time and float(time) for time in times], pa.float64())
    for field in ("id", "start", "end", "crop"):
        if not columns.candidates(field, table.column_names):
            table = table.append_column(columns.NAMES[field][0], fields[field])
        table = rewriting.with_field(table, field, fields[field])
    table = rewriting.with_offsets(table, records)

    added = [*_ORIGIN.names, *rewriting.MEASURES, *SHOT_MEASURES.names]
    added += LIP_MEASURES.names if keep == "speaking" else []
    added += FACE_MEASURES.names if keep != "shots" else []
    curated_before = {*_ORIGIN.names, *SHOT_MEASURES.names} <= set(table.column_names)
    if columns.candidates("text", table.column_names):
        texts, source_texts = _texts(records, segments, curated_before)
        table = rewriting.with_field(table, "text", texts)
        measures = measures.append_column(_SOURCE_TEXT, source_texts)
        added.append(_SOURCE_TEXT)
    if curated_before:
        own = (name for name in added if columns.OWN + name not in table.column_names)
        table = table.drop_columns([name for name in own if name in table.column_names])
    return rewriting.with_measures(table, measures, added)


def _texts(
    records: Sequence[Record], segments: Sequence[Row], curated_before: bool
) -> tuple[pa.Array, pa.Array]:
    """Return the text that is about each segment alone, and the text that is about more."""
    texts, source_texts = [], []
    for record, segment in zip(records, segments, strict=True):
        moved = record.extra.get(columns.OWN + _SOURCE_TEXT, record.extra.get(_SOURCE_TEXT))
        moved = moved if curated_before and isinstance(moved, str) else None
        texts.append(record.text if segment["is_whole"] else None)
        source_texts.append(moved if segment["is_whole"] else record.text or moved)
    return pa.array(texts, pa.string()), pa.array(source_texts, pa.string())
