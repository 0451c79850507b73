"""The metadata files of public datasets."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from avsync.errors import ManifestError
from avsync.manifests import cells, columns
from avsync.manifests.rows import Rows
from avsync.storage import places

Choices = dict[str, str | None]


@dataclass(frozen=True)
class Layout:
    """
    Attributes:
        choices: Columns and templates for files as they were uploaded.
        when_cut: What changes if the files are cut already. None if rows carry no times.
        expand: Turns one row into any number of flat ones.
        header: The columns of a file that has no header line.
    """

    choices: Choices = field(default_factory=dict)
    when_cut: Choices | None = None
    expand: Callable[[dict[str, Any]], Iterator[dict[str, Any]]] | None = None
    header: Sequence[str] = ()


def _panda_clips(row: dict[str, Any]) -> Iterator[dict[str, Any]]:
    spans = cells.literal(row.pop("timestamp"))
    lists = {"caption": cells.literal(row.pop("caption"))}
    lists |= {k: cells.literal(v) for k, v in row.items() if isinstance(v, str) and v[:1] == "["}
    for name, values in lists.items():
        if not isinstance(values, list) or len(values) != len(spans):
            raise ValueError(
                f"{name!r} does not have one entry for each of {len(spans)} timestamps"
            )
    for clip, (start, end) in enumerate(spans):
        own = {name: values[clip] for name, values in lists.items()}
        yield row | own | {"clip": clip, "start": start, "end": end}


def _celebvhq_clip(row: dict[str, Any]) -> Iterator[dict[str, Any]]:
    span, box = row.pop("duration"), row.pop("bbox")
    # The published boxes can reach a little outside the picture.
    edges = [min(1.0, max(0.0, box[edge])) for edge in ("left", "top", "right", "bottom")]
    yield row | {"start": span["start_sec"], "end": span["end_sec"], "crop_box": edges}


_NO_SEGMENT: Choices = {"start": None, "end": None, "crop": None}
LAYOUTS = {
    "openvid": Layout(),
    "webvid": Layout({"video": "{videoid}.mp4", "id": "videoid", "text": "name"}),
    "panda70m": Layout(
        {"video": "{videoID}.mp4", "id": "{videoID}_{clip}"},
        _NO_SEGMENT | {"video": "{videoID}_{clip}.mp4"},
        _panda_clips,
    ),
    "avspeech": Layout(
        {"video": "{youtube_id}.mp4", "id": "{youtube_id}_{start}_{end}"},
        _NO_SEGMENT | {"video": "{youtube_id}_{start}_{end}.mp4"},
        header=("youtube_id", "start", "end", "face_x", "face_y"),
    ),
    "celebvhq": Layout(
        {"video": "{ytb_id}.mp4"}, _NO_SEGMENT | {"video": "{id}.mp4"}, _celebvhq_clip
    ),
    "talkvid": Layout({"video": "{id}.mp4", "text": "description"}, _NO_SEGMENT),
}
_TELLTALES = {
    "webvid": {"videoid", "page_dir", "name"},
    "panda70m": {"videoID", "timestamp"},
    "celebvhq": {"ytb_id", "bbox"},
    "talkvid": {"start-time", "end-time", "description"},
}


def layout_choices(name: str | None, cut: bool | None) -> tuple[Layout, Choices]:
    if name is None:
        return Layout(), dict(_NO_SEGMENT) if cut else {}
    if name not in LAYOUTS:
        raise ManifestError(f"There is no layout {name!r}. Choose from {', '.join(LAYOUTS)}.")
    layout = LAYOUTS[name]
    if layout.when_cut is not None and cut is None:
        raise ManifestError(
            f"{name} rows give times in the uploaded video. Pass cut=True (--cut) if your files "
            "are already cut and cropped, or cut=False (--uncut) if they are whole uploads."
        )
    return layout, layout.choices | ((layout.when_cut or {}) if cut else {})


def refuse_unnamed_layout(rows: Rows) -> None:
    """Reading one of these as a plain manifest could apply its times twice."""
    for name, telltale in _TELLTALES.items():
        if telltale <= set(rows.columns) and columns.ROOT_COLUMN not in rows.columns:
            raise ManifestError(
                f"it has the columns of {name}. Pass layout={name!r} (--layout {name}), or `cut` "
                "or `columns` to read it as it is.",
                rows.name,
            )


def expand(layout: Layout, rows: Rows) -> Rows:
    if layout.expand is None:
        return rows
    flat: list[dict[str, Any]] = []
    numbers: list[int] = []
    for at, values in enumerate(zip(*map(rows.values, rows.columns), strict=True)):
        try:
            flat += layout.expand(dict(zip(rows.columns, values, strict=True)))
        except KeyError as missing:
            raise rows.error(at, f"it has no {missing}. Check `layout`.") from None
        except (ValueError, TypeError) as problem:
            raise rows.error(at, f"{problem}. Correct the row, or check `layout`.") from None
        numbers += [int(rows.numbers[at])] * (len(flat) - len(numbers))
    return Rows.from_mappings(rows.name, flat, numbers)


def files_on_disk(name: str | None, rows: Rows, roots: Sequence[str]) -> Mapping[str, str]:
    """Choices that depend on how the dataset was downloaded."""
    if name == "talkvid" and (found := columns.candidates("video", rows.columns)):
        return {"video": found[0]}
    if name == "webvid" and (found := columns.find(["page_dir"], rows.columns)):
        pages = rows.distinct(found[0])[:100]
        if any(
            map(places.is_visible, (places.join(root, page) for root in roots for page in pages))
        ):
            return {"video": "{page_dir}/{videoid}.mp4"}
    return {}
