"""From one manifest file to its rows, by its format."""

from __future__ import annotations

import gzip
import io
import json
import zlib
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, replace

from avsync.errors import ManifestError, RecordError
from avsync.manifests.formats import (
    delimited,
    formulas,
    json_rows,
    layouts,
    tar_samples,
    text_files,
)
from avsync.manifests.formats.encoding import as_utf8
from avsync.manifests.formats.layouts import DatasetLayout
from avsync.manifests.rows import Rows
from avsync.manifests.shards import parquet
from avsync.storage import places
from avsync.storage.sources import open_input

SHARDS = {".parquet", ".tar"}
TEXT_FILES = {".csv", ".tsv", ".txt", ".lst", ".list", ".json", ".jsonl", ".ndjson"}
_SPREADSHEETS = {".xlsx", ".xls", ".ods"}
_GZIP_MARK = b"\x1f\x8b"
# A gzip may expand to the larger of these two.
MAX_UNZIPPED_BYTES, MAX_EXPANSION = 128 << 20, 100
_PIECE_BYTES = 1 << 22
_SNIFFED_BYTES = 1 << 12


@dataclass(frozen=True)
class Reading:
    """How the caller wants files to be read.

    Attributes:
        names: The column names that show a line to be the header.
        columns: The caller's own choice of columns.
        tolerant: Whether a bad row fails when it is loaded, instead of refusing the manifest.
    """

    names: Set[str]
    layout: DatasetLayout
    encoding: str | None
    columns: Mapping[str, str | None]
    tolerant: bool

    @property
    def video(self) -> str | None:
        return self.columns.get("video")


def kind_of(file: str) -> str:
    """Return the file's suffix in lower case, before any ".gz"."""
    return places.suffix(places.without_query(file).lower().removesuffix(".gz"))


def is_named_as_table(file: str) -> bool:
    return kind_of(file) in SHARDS | TEXT_FILES | _SPREADSHEETS | {".tgz"}


def looks_like_table(file: str, reading: Reading) -> bool:
    """Return whether a file with no telling name, such as `filelist`, lists media."""
    if kind_of(file) in places.MEDIA_SUFFIXES:
        return False
    try:
        with open_input(file) as data:
            head = data.read_at(0, min(data.size, _SNIFFED_BYTES))
    except RecordError:  # loading it will say what is wrong
        return False
    if head.startswith((b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff")):
        head = head.decode(json.detect_encoding(head), "ignore").encode()
    if b"\0" in head or head.startswith((b"#EXTM3U", b"<", b"ffconcat")):  # media, or a playlist
        return False
    listed = reading.layout.lines or layouts.recognised_lines(head)
    return bool(listed or text_files.NAMES_MEDIA.search(head.decode(errors="ignore")))


def read_file(file: str, cited: str, reading: Reading) -> Rows:
    """Return the file's rows. If it is a shard, they point into it by the name `cited`."""
    kind, folder = kind_of(file), places.parent(file)
    if kind in _SPREADSHEETS:
        raise ManifestError("spreadsheets are not read. Save the sheet as CSV.", file)
    if kind == ".parquet":
        table = parquet.read_table(file, cited, reading.video)
        note = (table.schema.metadata or {}).get(b"avsync.format", b"").decode(errors="replace")
        numbers = range(1, table.num_rows + 1)
        rows = Rows(file, table.replace_schema_metadata(), numbers, written_as=note or None)
    elif kind in (".tar", ".tgz"):
        rows = tar_samples.read_samples(file, cited, reading.encoding)
    else:
        content = places.read_bytes(file)
        if content.startswith(_GZIP_MARK):  # not by its name, as a server may have unzipped it
            content = _unzipped(content, file)
        content = as_utf8(content, file, reading.encoding)
        rows = _read_text(content, file, reading)
    return replace(rows, folder=rows.folder or folder, cited=cited)


def _read_text(content: bytes, file: str, reading: Reading) -> Rows:
    kind, layout = kind_of(file), reading.layout
    if "json" in kind or (kind not in TEXT_FILES and content.startswith((b"{", b"["))):
        return json_rows.read_json(content, file, lines=kind != ".json")
    # What `check` writes from a layout of lines is a table.
    is_table = kind == ".csv" or delimited.find_header(content, reading.names)
    if layout.lines and not is_table:
        return layouts.read_lines(layout.lines, content, file)
    if not (is_table or layout.header or reading.video):
        layouts.refuse_unnamed_lines(content, file)
    if is_table or layout.header or kind == ".tsv":
        rows = delimited.read_delimited(
            content, file, reading.names, layout.header, tolerant=reading.tolerant
        )
        return formulas.unguarded(rows)
    rows = text_files.read_paths(content, file)
    if b'\t"' in content and not content.startswith(b"#"):  # as a spreadsheet saves captions
        with suppress(ManifestError):
            rows = delimited.read_delimited(content, file, set(), ("video", "text"), tolerant=False)
    return text_files.with_other_lines_refused(rows) if len(rows) else rows


def _unzipped(content: bytes, file: str) -> bytes:
    limit = max(MAX_UNZIPPED_BYTES, MAX_EXPANSION * len(content))
    unzipped = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(content)) as stream:
            while unzipped.tell() <= limit and unzipped.write(stream.read(_PIECE_BYTES)):
                pass
    except (OSError, EOFError, zlib.error) as error:
        raise ManifestError(f"it does not unzip ({error}). Fetch it again.", file) from None
    if unzipped.tell() > limit:
        raise ManifestError(
            f"it expands to over {MAX_UNZIPPED_BYTES >> 20} MiB and over {MAX_EXPANSION} times its "
            "size, which is the limit. If that is meant, gunzip it first.",
            file,
        )
    return unzipped.getvalue()
