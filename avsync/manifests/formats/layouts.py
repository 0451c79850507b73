"""The metadata files of public datasets."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from avsync.errors import ManifestError
from avsync.manifests import cells, columns
from avsync.manifests.formats import text_files
from avsync.manifests.rows import Rows
from avsync.storage import places

Choices = dict[str, str | None]


@dataclass(frozen=True)
class Lines:
    """A text file that is no table.

    Attributes:
        pattern: Matches each line, and names its cells.
        example: Such a line, for messages.
        root_first: Whether the first line is the root of the paths.
    """

    pattern: str
    example: str
    root_first: bool = False


@dataclass(frozen=True)
class DatasetLayout:
    """How one dataset's metadata becomes records.

    Attributes:
        choices: Columns and templates for files as they were uploaded.
        when_cut: What changes if the files are cut already. None if rows carry no times.
        expand: Turns one row into any number of flat ones.
        header: The columns of a file that has no header line.
        lines: The form of a file that is no table.
        must_say_cut: Whether the files could be taken for cut ones by mistake, or the reverse.
    """

    choices: Choices = field(default_factory=dict)
    when_cut: Choices | None = None
    expand: Callable[[dict[str, Any]], Iterator[dict[str, Any]]] | None = None
    header: Sequence[str] = ()
    lines: Lines | None = None
    must_say_cut: bool = True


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


def _hdtf_clips(row: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for clip, span in enumerate(row.pop("spans").split()):
        start, end = span.split("-")
        yield row | {"clip": clip, "start": start, "end": end}


def _avhubert_counts(row: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield row | {count: int(row[count]) for count in ("frames", "samples")}


_SPAN = r"\d+(?::\d\d){1,2}-\d+(?::\d\d){1,2}"
_NO_SEGMENT: Choices = {"start": None, "end": None, "crop": None}
LAYOUTS = {
    "openvid": DatasetLayout(),
    "webvid": DatasetLayout({"video": "{videoid}.mp4", "id": "videoid", "text": "name"}),
    "panda70m": DatasetLayout(
        {"video": "{videoID}.mp4", "id": "{videoID}_{clip}"},
        _NO_SEGMENT | {"video": "{videoID}_{clip}.mp4"},
        _panda_clips,
    ),
    "avspeech": DatasetLayout(
        {"video": "{youtube_id}.mp4", "id": "{youtube_id}_{start}_{end}"},
        _NO_SEGMENT | {"video": "{youtube_id}_{start}_{end}.mp4"},
        header=("youtube_id", "start", "end", "face_x", "face_y"),
    ),
    "celebvhq": DatasetLayout(
        {"video": "{ytb_id}.mp4"}, _NO_SEGMENT | {"video": "{id}.mp4"}, _celebvhq_clip
    ),
    "talkvid": DatasetLayout({"video": "{id}.mp4", "text": "description"}, _NO_SEGMENT),
    **dict.fromkeys(
        ["musubi", "diffsynth", "ltx2", "videox_fun"], DatasetLayout()
    ),  # see trainers.py
    "avhubert": DatasetLayout(
        expand=_avhubert_counts,
        lines=Lines(
            r"(?P<id>[^\t]+)\t(?P<video>[^\t]+)\t(?P<audio>[^\t]+)"
            r"\t(?P<frames>\d+)\t(?P<samples>\d+)",
            "s1/001\tvideo/s1/001.mp4\taudio/s1/001.wav\t108\t69120",
            root_first=True,
        ),
    ),
    "hdtf": DatasetLayout(
        {"video": "{name}.mp4", "id": "{name}_{clip}"},
        _NO_SEGMENT | {"video": "{name}_{clip}.mp4"},
        _hdtf_clips,
        lines=Lines(
            rf"(?P<name>\S+?)(?:\.mp4)?(?P<spans>(?:\s+{_SPAN})+)",
            "Talk1.mp4 00:00-00:30 00:40-01:00",
        ),
        must_say_cut=False,  # its rows name the uploads, and cut files have other names
    ),
    "wav2lip": DatasetLayout(
        {"video": "{name}.mp4"},
        lines=Lines(r"(?P<name>[\w-]+(?:/[\w-]+)*)(?:\s+(?P<subset>[A-Z]+))?", "1001/00001"),
    ),
}
_LINES_TO_TELL = 20
_TELLTALES = {
    "webvid": {"videoid", "page_dir", "name"},
    "panda70m": {"videoID", "timestamp"},
    "celebvhq": {"ytb_id", "bbox"},
    "talkvid": {"start-time", "end-time", "description"},
}


def canonical(name: str | None) -> str | None:
    """Return the layout that `name` stands for, such as "ltx2" for "LTX-2"."""

    def bare(text: str) -> str:
        return re.sub(r"[\s_-]", "", text.lower())

    return name and next((known for known in LAYOUTS if bare(known) == bare(str(name))), name)


def layout_choices(name: str | None, cut: bool | None) -> tuple[DatasetLayout, Choices]:
    if name is None:
        return DatasetLayout(), dict(_NO_SEGMENT) if cut else {}
    if name not in LAYOUTS:
        raise ManifestError(f"There is no layout {name!r}. Choose from {', '.join(LAYOUTS)}.")
    layout = LAYOUTS[name]
    if layout.when_cut is not None and layout.must_say_cut and cut is None:
        raise ManifestError(
            f"{name} rows give times in the uploaded video. Pass cut=True (--cut) if your files "
            "are already cut and cropped, or cut=False (--uncut) if they are whole uploads."
        )
    return layout, layout.choices | ((layout.when_cut or _NO_SEGMENT) if cut else {})


def refuse_unnamed_layout(rows: Rows) -> None:
    """Raise if the rows are a known dataset's, whose times could be applied twice."""
    for name, telltale in _TELLTALES.items():
        if telltale <= set(rows.columns) and columns.ROOT_COLUMN not in rows.columns:
            raise ManifestError(
                f"it has the columns of {name}. Pass layout={name!r} (--layout {name}), or `cut` "
                "or `columns` to read it as it is.",
                rows.name,
            )


def recognised_lines(head: bytes) -> str | None:
    """Return the layout whose lines a file begins with."""
    lines = [line for _, line in islice(text_files.numbered_lines(head), _LINES_TO_TELL)]
    for name, layout in LAYOUTS.items():
        if (form := layout.lines) and (rows := lines[form.root_first :]):
            # Any list of bare names has wav2lip's form, so only its numbered clips tell.
            pattern = r"[\w-]+/\d{5}(\s+[A-Z]+)?" if name == "wav2lip" else form.pattern
            if all(re.fullmatch(pattern, row) for row in rows):
                return name
    return None


def refuse_unnamed_lines(content: bytes, file: str) -> None:
    """Raise if the lines are a known dataset's, and would be mistaken for paths."""
    if name := recognised_lines(content):
        first = next(text_files.numbered_lines(content))[1]
        if name != "wav2lip" or not places.is_visible(places.join(places.parent(file), first)):
            raise ManifestError(
                f"it has the lines of {name}. Pass layout={name!r} (--layout {name}), or "
                "columns={'video': 'video'} if each line is a whole path.",
                file,
            )


def read_lines(form: Lines, content: bytes, file: str) -> Rows:
    lines, folder = dict(text_files.numbered_lines(content)), None
    pattern = re.compile(form.pattern)
    if form.root_first and lines and not pattern.fullmatch(lines[min(lines)]):
        root = lines.pop(min(lines))
        folder = places.absolute(
            places.join(places.parent(file), root) if places.is_relative(root) else root
        )
    items = []
    for number, line in lines.items():
        if not (found := pattern.fullmatch(line)):
            problem = f"{line!r:.60} is not like {form.example!r}. Correct it, or check `layout`."
            raise ManifestError(f"row {number}: {problem}", file)
        items.append(found.groupdict())
    rows = Rows.from_mappings(file, items, list(lines))
    return replace(rows, folder=folder)


def expand(layout: DatasetLayout, rows: Rows) -> Rows:
    if layout.expand is None:
        return rows
    rows.refuse_problems()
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
    expanded = Rows.from_mappings(rows.name, flat, numbers)
    return replace(expanded, folder=rows.folder, cited=rows.cited)


def files_on_disk(name: str | None, rows: Rows, roots: Sequence[str]) -> Mapping[str, str]:
    """Return the choices that depend on how the dataset was downloaded."""
    if name == "talkvid" and (found := columns.candidates("video", rows.columns)):
        return {"video": found[0]}
    if name == "webvid" and (found := columns.find(["page_dir"], rows.columns)):
        pages = rows.distinct(found[0])[:100]
        if any(
            map(places.is_visible, (places.join(root, page) for root in roots for page in pages))
        ):
            return {"video": "{page_dir}/{videoid}.mp4"}
    return {}
