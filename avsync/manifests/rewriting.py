"""Write a manifest: the user's columns, with changed fields and what was measured."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from avsync.errors import ManifestError, SpecError
from avsync.manifests import columns, roots
from avsync.manifests.columns import OWN, ROOT_COLUMN, TRACK, TRACK_OFFSET
from avsync.manifests.contents import Selection
from avsync.manifests.formats import formulas
from avsync.manifests.rows import is_json
from avsync.manifests.shards.embedded import split_locator, unsigned
from avsync.record import Record, history_cell, source_cell
from avsync.redaction import redact
from avsync.storage import places, tables
from avsync.storage.output import atomically
from avsync.storage.parquet.writer import WritePiece, piece_writer
from avsync.storage.tables import TEXT, rows_of, with_column

MEASURES = ("width", "height", "fps", "duration")
FORMATS = ("parquet", "csv", "jsonl")
_NOTES = {"avsync.format": "manifest", "avsync.version": "2"}
_OWNER_ONLY = 0o600
_MAY_BE_SECRET = r"://[^/]*@|\?[^?]*="


class _HasSelection(Protocol):
    selection: Selection


def as_table(selection: Selection) -> pa.Table:
    """Return the rows as `manifest_writer` takes them. `Manifest.to_arrow` describes them."""
    contents, rows = selection.contents, selection.rows
    if any(columns.is_source(f) and c in contents.objects for f, c in contents.chosen.items()):
        raise ManifestError(
            "its media is held in memory, so a manifest file cannot point to it. "
            "Write the rows to Parquet, and read that.",
            contents.name,
        )
    table = tables.take(contents.cells, rows)
    table = table.drop_columns(columns.find([columns.FOLDER_COLUMN], table.column_names))
    present = [*contents.cells.column_names, ROOT_COLUMN]
    for field in dict.fromkeys([*columns.NAMES, *contents.fields]):
        found = columns.candidates(field, present)
        chosen = {origin.chosen.get(field) for origin in contents.origins}
        is_found = not found[1:] and chosen - {None} == set(found)
        if not is_found or (field == "video" and contents.has_untidy_names):
            table = with_column(table, OWN + field, _written(selection, field))
        elif found and columns.is_time(field):
            # Decimal commas and clock times would not mean the same in every format.
            table = with_column(table, found[0], _written(selection, field))
    if contents.signed:
        table = _without_signatures(table, contents.signed)
    all_roots = (origin.roots or (places.absolute("."),) for origin in contents.origins)
    cells = pa.array([roots.as_cell(list(map(redact, own))) for own in all_roots], TEXT)
    return with_column(table, ROOT_COLUMN, cells.take(contents.origin_of[rows]))


def _written(selection: Selection, field: str) -> Any:
    if field not in selection.contents.fields:
        return pa.nulls(len(selection.rows), pa.string())
    if field != "references":
        return selection.field(field)
    lists = (json.loads(text or "[]") for text in selection.field(field).to_pylist())
    return pa.array(map(_references_cell, lists), pa.string())


def _references_cell(references: Sequence[Sequence[str]]) -> str:
    return json.dumps([{"type": kind, "path": path} for kind, path in references])


def _without_signatures(table: pa.Table, signed: frozenset[str]) -> pa.Table:
    """Return `table` with the cells that cite one of the `signed` files citing it unsigned."""

    def cleaned(cell: str | None) -> str | None:
        file = cell and split_locator(cell)[0]
        return unsigned(file) + cell.removeprefix(file) if cell and file in signed else cell

    for at, field in enumerate(table.schema):
        if field.type in (TEXT, pa.string()):
            cells = pa.array(map(cleaned, table[at].to_pylist()), field.type)
            table = table.set_column(at, field, cells)
    return table


def located_references(manifest: _HasSelection) -> pa.Array:
    """Return each record's references with full paths, for a manifest that has other roots."""
    selection, cells = manifest.selection, []
    for row, text in zip(selection.rows, selection.field("references").to_pylist(), strict=True):
        located = []
        for kind, path in json.loads(text or "[]"):
            place = source_cell(selection.contents.located(path, row))
            # Only what the row itself holds may be written, and not the root's signature.
            located.append((kind, redact(place) if unsigned(path) == path else place))
        cells.append(_references_cell(located))
    return pa.array(cells, pa.string())


def with_own_folder(table: pa.Table) -> pa.Table:
    """Return `table` with the manifest's own folder as one more root, for files kept beside it."""
    return roots.changed(table, lambda own: roots.with_root(own, "."))


def with_field(table: pa.Table, field: str, values: Any) -> pa.Table:
    """Return `table` with a record field set, in the column that `read_manifest` takes it from."""
    found = columns.candidates(field, table.column_names)
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = pa.array(values, pa.float64() if columns.is_time(field) else None)
    values = values.cast(pa.string()) if values.type == pa.null() else values
    # These may be empty in one piece of a manifest and not in the next, which needs the column.
    is_sparse = field == "history" or field.startswith(TRACK_OFFSET)
    if not (found or is_sparse) and values.null_count == len(values):
        return table
    plain = len(found) == 1 or (not found and field in ("audio_offset", "id"))
    return with_column(table, next(iter(found), field) if plain else OWN + field, values)


def with_offsets(table: pa.Table, records: Sequence[Record]) -> pa.Table:
    """Return `table` with the sound's and the tracks' offsets and the history of each record."""
    table = with_field(table, "audio_offset", [float(record.audio_offset) for record in records])
    for field in columns.sources(table.column_names):
        if (track := field.removeprefix(TRACK)) != field:
            offsets = (record.track_offsets.get(track) for record in records)
            table = with_field(table, TRACK_OFFSET + track, [by and float(by) for by in offsets])
    return with_field(table, "history", pa.array(map(history_cell, records), pa.string()))


def with_measures(table: pa.Table, measured: pa.Table, names: Sequence[str] = MEASURES) -> pa.Table:
    """Return `table` with the measures. One whose name the user has taken is `avsync_NAME`."""
    for name in names:
        taken = columns.find([name], table.column_names)
        table = with_column(table, columns.OWN + name if taken else name, measured[name])
    return table


@contextmanager
def manifest_writer(path: Path) -> Iterator[WritePiece]:
    """Yield a function that writes pieces of a manifest, in the format of the path's suffix.

    The file notes where it was written, so that it can be moved. If a row holds a password or a
    signature, only the file's owner can read it.
    """
    kind, folder = path.suffix.lower().removeprefix("."), places.absolute(path.parent)
    if kind not in FORMATS:
        raise SpecError(f"{path} must end in one of .{', .'.join(FORMATS)}.")
    with atomically(path) as partial:
        mode = partial.stat().st_mode
        partial.chmod(_OWNER_ONLY)
        writer = piece_writer(partial, _NOTES) if kind == "parquet" else _text_writer(partial, kind)
        with writer as write_piece:

            def write(piece: pa.Table) -> None:
                nonlocal mode
                mode = _OWNER_ONLY if holds_secrets(piece) else mode
                write_piece(roots.movable(piece, folder))

            yield write
        partial.chmod(mode)


def holds_secrets(table: pa.Table) -> bool:
    """Return whether any cell has a URL with a password or a signature."""
    return any(map(_holds_secrets, table.columns))


def _holds_secrets(cells: pa.ChunkedArray) -> bool:
    if pa.types.is_struct(cells.type):
        return any(map(_holds_secrets, cells.flatten()))
    if pa.types.is_nested(cells.type):
        return any(_is_secret(str(cell)) for cell in cells.to_pylist())
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if kind not in (TEXT, pa.string(), pa.string_view()):
        return False
    texts = cells.cast(TEXT)
    doubtful = texts.filter(pc.match_substring_regex(texts, _MAY_BE_SECRET))
    return any(map(_is_secret, doubtful.to_pylist()))


def _is_secret(text: str) -> bool:
    return bool(re.search(_MAY_BE_SECRET, text)) and unsigned(text) != text


@contextmanager
def _text_writer(path: Path, kind: str) -> Iterator[WritePiece]:
    with path.open("w", encoding="utf-8", newline="") as file:

        def write_jsonl(piece: pa.Table) -> None:
            file.writelines(_json(row) + "\n" for row in _plain_rows(piece))

        def write_csv(piece: pa.Table) -> None:
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            if not file.tell():
                writer.writerow(map(_csv_cell, piece.column_names))
            writer.writerows(map(_csv_cell, row.values()) for row in _plain_rows(piece))

        yield write_jsonl if kind == "jsonl" else write_csv


def _plain_rows(table: pa.Table) -> Iterator[dict[str, Any]]:
    nested = [field.name for field in table.schema if is_json(field)]
    for row in rows_of(table):
        yield row | {name: json.loads(row[name] or "null") for name in nested}


def _csv_cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return _json(value)
    return formulas.guarded(value) if isinstance(value, str) else value


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
