"""The roots that a manifest holds itself, and how they follow it when it is moved.

A manifest that avsync writes notes its own folder and the sizes of its videos. Read from another
folder, it looks for the videos both where they were and at the same place relative to itself,
and takes the place whose files have the noted sizes.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avsync.arrays import Ints
from avsync.errors import ManifestError
from avsync.manifests import cells, columns
from avsync.manifests.columns import FOLDER_COLUMN, ROOT_COLUMN, SIZE_COLUMN
from avsync.manifests.rows import Rows
from avsync.manifests.shards.embedded import split_locator
from avsync.storage import places
from avsync.storage.tables import TEXT, first_match, take_cells, with_column
from avsync.storage.urls import is_http, is_url

Roots = tuple[str, ...]

_SIZES_NOTED = 4096  # in one piece of a manifest; each costs a call to the file system
_SIZES_COMPARED = 8  # for each set of roots
_ABSOLUTE = r"""(^|["'])(/|\\|[A-Za-z]:)"""  # a path in a cell, or in a list in a cell


def as_cell(roots: Sequence[str]) -> str:
    """Return the cell of `avsync_root` for `roots`: the only one, or a JSON list."""
    return str.__str__(roots[0]) if len(roots) == 1 else json.dumps(list(roots))


def _in_cell(text: str | None) -> list[str]:
    if text and text.startswith('["'):
        with suppress(ValueError, RecursionError):
            return list(map(str, json.loads(text)))
    return [text] if text else []


def with_root(roots: Sequence[str], root: str) -> list[str]:
    """Return `roots` and `root`, which goes before the remote ones since they are slow to try."""
    return sorted([*roots, root], key=is_url)


def changed(table: pa.Table, change: Callable[[list[str]], Sequence[str]]) -> pa.Table:
    """Return `table` with `change` applied to each row's roots."""
    texts = table[ROOT_COLUMN].cast(TEXT)
    distinct = texts.drop_null().unique()
    new = [as_cell(list(dict.fromkeys(change(_in_cell(text))))) for text in distinct.to_pylist()]
    return with_column(table, ROOT_COLUMN, pa.array(new, TEXT).take(pc.index_in(texts, distinct)))


def written(rows: Rows) -> tuple[list[Roots], NDArray[np.int32]]:
    """Return the different sets of roots in `avsync_root`, and which of them each row has."""
    texts = _as_text(rows, ROOT_COLUMN)
    distinct, folder = texts.unique(), rows.folder or places.absolute(".")
    # Curations of format 1 list each root twice: as it was, and relative to their folder.
    relative_first = {"source_id", "shot"} <= set(rows.columns) and SIZE_COLUMN not in rows.columns
    found = []
    for roots in map(_in_cell, distinct.to_pylist()):
        roots = sorted(roots, key=lambda root: relative_first and not places.is_relative(root))
        found.append(tuple(dict.fromkeys(_resolved(root, folder) for root in roots)))
    return found, np.asarray(pc.index_in(texts, distinct), np.int32)


def _as_text(rows: Rows, column: str) -> pa.ChunkedArray:
    texts = rows.table[column]
    if not rows.is_plain(column) or pa.types.is_nested(texts.type):
        values = rows.values(column)
        lines = (json.dumps(one) if isinstance(one, list) else str(one or "") for one in values)
        texts = pa.chunked_array([[line.encode(errors="replace") for line in lines]], TEXT)
    return texts.cast(TEXT).fill_null("")


def _resolved(root: str, folder: str) -> str:
    joined = places.join(folder, root) if places.is_relative(root) else root
    return places.absolute(joined.removesuffix("/."))


def _tries(cell: Any, roots: Sequence[str]) -> list[str]:
    """Return the absolute local paths at which a cell's file may be."""
    if not isinstance(cell, str):
        return []
    file = split_locator(cell)[0]
    tries = [places.join(root, file) for root in roots] if places.is_relative(file) else [file]
    return [os.path.normpath(path) for path in tries if os.path.isabs(path)]


def _spread(rows: Ints, most: int) -> Ints:
    return rows[:: -(-len(rows) // most) or 1]


def movable(table: pa.Table, folder: str) -> pa.Table:
    """Return `table` as it is written into `folder`, with what `after_moving` needs."""
    videos = columns.candidates("video", table.column_names)
    if ROOT_COLUMN not in table.column_names or not videos:
        return table
    sizes, size_of = np.full(len(table), -1), cache(places.size_of)
    noted = _spread(np.arange(len(table)), _SIZES_NOTED)
    paths, roots = (take_cells(table[name], noted).to_pylist() for name in (videos[0], ROOT_COLUMN))
    for row, path, own in zip(noted, paths, roots, strict=True):
        found = (size for size in map(size_of, _tries(path, _in_cell(own))) if size is not None)
        sizes[row] = next(found, -1)
    here = pc.if_else(table[ROOT_COLUMN].is_valid(), pa.scalar(folder, TEXT), None)
    table = table.drop_columns(columns.find([FOLDER_COLUMN, SIZE_COLUMN], table.column_names))
    table = table.append_column(FOLDER_COLUMN, here)
    return table.append_column(SIZE_COLUMN, pa.array(sizes, mask=sizes < 0))


@dataclass(frozen=True)
class _Move:
    """The folder `old`, with all that it held, is now `new`."""

    old: str
    new: str
    _is_folder: Callable[[str], bool] = field(default_factory=lambda: cache(os.path.isdir))

    @classmethod
    def along_with(cls, file: str, was: str, now: str) -> _Move | None:
        """Return the least move that takes `file` along when the folder `was` becomes `now`."""
        while not places.is_within(was, file):
            if was == places.parent(was) or places.parent(now).endswith(":/"):
                return None
            was, now = places.parent(was), places.parent(now)
        return cls(was, now)

    def took(self, folder: str) -> bool:
        """Return whether `folder` was moved too. One on another disk, say, was not."""
        return is_url(self.new) or self._is_folder(self.of(folder))

    def of(self, path: str) -> str:
        if not places.is_within(self.old, path):
            return path
        below = places.relative_to(self.old, path)
        return places.join(self.new, below) if below else self.new


def after_moving(rows: Rows) -> Rows:
    """Return `rows` with new roots and paths, if their videos were moved along with their file."""
    videos = columns.candidates("video", rows.table.column_names)
    if not (rows.folder and videos and {*columns.BOOKKEEPING} <= {*rows.table.column_names}):
        return rows
    moves = []
    for was, roots, members in _moved_groups(rows, rows.folder):
        if move := _move_of(rows, videos[0], members, roots, was):
            moves.append((members, move))
    if not moves:
        return rows
    table, present = rows.table, rows.table.column_names
    changes: dict[str, Callable[[Any, _Move], Any]] = {ROOT_COLUMN: _moved_roots}
    changes |= dict.fromkeys(columns.sources(present).values(), _moved_path)
    changes |= dict.fromkeys(columns.candidates("references", present), _moved_references)
    for name, change in changes.items():
        if rows.is_text(name) and first_match(table[name], _ABSOLUTE) is None:
            continue
        values = rows.values(name)
        for members, move in moves:
            once = cache(change) if rows.is_text(name) else change
            for row in members.tolist():
                values[row] = values[row] and once(values[row], move)
        texts = [one if isinstance(one, str | None) else json.dumps(one) for one in values]
        table = with_column(table, name, pa.array(texts, TEXT))
    return replace(rows, table=table)


def with_names_unescaped(rows: Rows) -> Rows:
    """Return a manifest of format 1 with real names. Under an HTTP root, it holds them escaped."""
    if rows.written_as != "manifest" or SIZE_COLUMN in rows.columns or not rows.is_settled:
        return rows
    all_roots, numbers = written(rows)
    over_http = np.array([bool(roots) and is_http(roots[0]) for roots in all_roots])[numbers]
    if not over_http.any():
        return rows

    def real_name(cell: str | None, is_escaped: bool) -> str | None:
        if not (cell and is_escaped and places.is_relative(cell)):
            return cell
        return re.sub(r"^[^?#]*", lambda path: unquote(path[0]), cell)

    table = rows.table
    for name in filter(rows.is_text, columns.sources(rows.columns).values()):
        names = pa.array(map(real_name, rows.values(name), over_http), TEXT)
        table = with_column(table, name, names)
    return replace(rows, table=table)


def _moved_groups(rows: Rows, folder: str) -> Iterator[tuple[str, list[str], Ints]]:
    """Yield the old folder, the roots and the positions of rows that were written elsewhere."""
    folders = _as_text(rows, FOLDER_COLUMN)
    here = os.path.realpath(folder)
    others = [was for was in folders.unique().to_pylist() if was and os.path.realpath(was) != here]
    if not others:
        return
    table = pa.table({"was": folders, "roots": _as_text(rows, ROOT_COLUMN)})
    table = table.append_column("row", [np.arange(len(rows))])
    groups = table.group_by(["was", "roots"], use_threads=False).aggregate([("row", "list")])
    for was, roots, members in zip(groups["was"], groups["roots"], groups["row_list"], strict=True):
        if was.as_py() in others:
            yield was.as_py(), _in_cell(roots.as_py()), np.asarray(members.values)


def _move_of(rows: Rows, video: str, members: Ints, roots: list[str], was: str) -> _Move | None:
    """Return the move that the videos of `members` have made, or None if they have stayed."""
    sizes = take_cells(_as_text(rows, SIZE_COLUMN), members)
    noted = np.flatnonzero(pc.not_equal(sizes, ""))
    compared = _spread(noted if len(noted) else np.arange(len(members)), _SIZES_COMPARED)
    paths = take_cells(rows.table[video], members[compared]).to_pylist()
    now = rows.folder or ""
    moved, stayed, other_files = list[_Move](), 0, []
    for path, size in zip(paths, take_cells(sizes, compared).to_pylist(), strict=True):
        for old in _tries(path, roots):
            move = _Move.along_with(old, was, now)
            for place in dict.fromkeys([move.of(old) if move else old, old]):
                if (found := places.size_of(place)) is None:
                    continue
                if size.removesuffix(".0") not in ("", str(found)):
                    other_files.append(place)
                elif move and place != old:
                    moved.append(move)
                else:
                    stayed += 1
    if other_files and not (moved or stayed):
        raise ManifestError(
            f"it was written in {was} and has been moved, and {other_files[0]} is not the video "
            "that it was made from: its size differs. Give the videos' folder as root= (--root).",
            rows.name,
        )
    return min(moved, key=lambda move: len(move.old)) if len(moved) >= max(stayed, 1) else None


def _moved_roots(cell: Any, move: _Move) -> str:
    roots = cell if isinstance(cell, list) else _in_cell(cell)
    return as_cell([move.of(root) if move.took(root) else root for root in roots])


def _moved_path(cell: Any, move: _Move) -> Any:
    is_moved = isinstance(cell, str) and move.took(os.path.dirname(split_locator(cell)[0]))
    return move.of(cell) if is_moved else cell


def _moved_references(cell: Any, move: _Move) -> Any:
    with suppress(ValueError, TypeError, KeyError):  # parsing the field will name the row
        return [one | {"path": _moved_path(one["path"], move)} for one in cells.literal(cell)]
    return cell
