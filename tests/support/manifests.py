"""Two records, saved in every form that a manifest can take."""

import csv
import gzip
import io
import json

from avsync import Record, read_manifest

HEADER = ["id", "video", "audio", "caption", "start", "end", "score"]
ROWS = [
    ["00123", "clips/a b.mp4", "a.wav", 'She said "hi", then\nleft; café', "1.5", "4.25", "0.5"],
    ["7", "-dash:colon.mp4", "", "plain", "", "", "2"],
]


def saved(rows=(HEADER, *ROWS), **dialect):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def changed(change):
    return [HEADER, *([change(n, cell) for n, cell in enumerate(row)] for row in ROWS)]


def read(folder, name, content, **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_manifest(folder / name, **options)


def expected(folder):
    return [
        Record(
            folder / "clips/a b.mp4",
            folder / "a.wav",
            id="00123",
            text='She said "hi", then\nleft; café',
            start=1.5,
            end=4.25,
            extra={"score": 0.5},
        ),
        Record(folder / "-dash:colon.mp4", id="7", text="plain", extra={"score": 2}),
    ]


OBJECTS = [
    {k: float(v) if n > 3 else v for n, (k, v) in enumerate(zip(HEADER, row, strict=True)) if v}
    for row in ROWS
]
LINES = "\n".join(map(json.dumps, OBJECTS))
FORMS = {
    "clean.csv": saved(),
    "bom.csv": saved().encode("utf-8-sig"),
    "utf16.csv": saved().encode("utf-16"),
    "utf16_no_bom.csv": saved().encode("utf-16-le"),
    "windows.csv": saved().encode("cp1252"),
    "crlf.csv": saved().replace("\n", "\r\n"),
    "cr.csv": saved().replace("\n", "\r"),
    "semicolons.csv": saved(
        changed(lambda n, c: c.replace(".", ",") if n > 3 else c), delimiter=";"
    ),
    "sep_line.csv": "sep=;\n" + saved(delimiter=";"),
    "tabs.tsv": saved(delimiter="\t"),
    "unicode_text.txt": saved(delimiter="\t").encode("utf-16"),
    "blank_rows.csv": saved([[], HEADER, [""] * 7, ROWS[0], [], ROWS[1], [" "]]),
    "title.csv": saved([["Video", " list of March"], [], HEADER, *ROWS]),
    "joined.csv": saved([HEADER, ROWS[0], HEADER, ROWS[1]]),
    "trailing_commas.csv": saved([[*row, "", ""] for row in (HEADER, *ROWS)]),
    "all_quoted.csv": saved(quoting=csv.QUOTE_ALL),
    "names.csv": saved(
        [["ID", " File-Path ", "WAV path", "Prompt", "start_sec", "End Time", "score"], *ROWS]
    ),
    "backslashes.csv": saved(changed(lambda n, c: c.replace("/", "\\"))),
    "clock.csv": saved(changed(lambda n, c: {"1.5": "00:01.500", "4.25": "0:00:04.25"}.get(c, c))),
    "zipped.csv.gz": gzip.compress(saved().encode()),
    "array.json": json.dumps(OBJECTS),
    "map.json": json.dumps(
        {row["id"]: {k: v for k, v in row.items() if k != "id"} for row in OBJECTS}
    ),
    "lines.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "lines.json": LINES,
}
