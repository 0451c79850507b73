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
    "utf32.csv": saved().encode("utf-32"),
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


# Files that are easy to misread. Their videos are empty.
AWKWARD = {
    "joined/s1/meta.csv": "video,caption\nclip.mp4,from s1\n",
    "joined/s2/meta.csv": "video,text\nclip.mp4,from s2\n",
    "joined/s3/meta.csv": "video,caption\nclip.mp4,from s3\n",
    "videofolder/metadata.jsonl": (
        '{"file_name": "b.mp4", "text": "second"}\n{"file_name": "a.mp4", "text": "first"}\n'
    ),
    "videofolder/a.mp4": "",
    "videofolder/b.mp4": "",
    "captions/a.mp4": "",
    "captions/a.txt": "someone talks\n",
    "ltx2.json": '[{"caption": "someone sings", "media_path": "videos/a.mp4"}]',
    "musubi.jsonl": '{"video_path": "a.mp4", "control_path": "pose/a.mp4", "caption": "a dance"}\n',
    "diffsynth.csv": "video,s2v_pose_video,input_audio,prompt\na.mp4,pose/a.mp4,a.MP3,sings\n",
    "avhubert.tsv": "/data\ns1/001\tv/001.mp4\ta/001.wav\t108\t69120\n",
    "hdtf.txt": "Talk1.mp4 00:00-01:33\nTalk2.mp4 00:00-00:30 00:40-01:00\n",
    "wav2lip.txt": "1001/00001\n1002/00011 NF\n",
    "commented.txt": "# training split\na.mp4\n",
    "filelist": "a.mp4\nb.mp4\n",
    "UPPER.CSV.GZ": gzip.compress(b"video\na.mp4\n"),
    "tabbed.txt": "a.mp4\tsomeone talks\nb.mp4\tsomeone sings\n",
    "lone_quotes.tsv": 'video\tcaption\na.mp4\t"Hello\nb.mp4\tfine\nc.mp4\tof 27"\nd.mp4\tlast\n',
    "seconds.csv": "video,start_seconds,end_seconds\na.mp4,10,20\n",
    "duration.csv": "video,start,duration\na.mp4,10,3\n",
    "numbers.csv": "video,valid,start,end\na.mp4,0,0,4\nb.mp4,1,1.5,12\n",
    "cyrillic_1251.csv": "video,caption\na.mp4,Кто-то говорит\n".encode("cp1251"),
}


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


# How each is read today. `tests/stored/release_0_1_0/manifests.json` has the length and the
# fingerprint that release 0.1.0 gave it, read without options.
READ_BETTER = {
    "joined/s[13]/meta.csv": {},
    "videofolder": {},
    "captions": {},
    "musubi.jsonl": {"layout": "musubi"},
    "diffsynth.csv": {"layout": "diffsynth"},
    "hdtf.txt": {"layout": "hdtf"},
    "wav2lip.txt": {"layout": "wav2lip"},
    "commented.txt": {},
    "filelist": {},
    "UPPER.CSV.GZ": {},
    "tabbed.txt": {},
    "lone_quotes.tsv": {},
    "seconds.csv": {},
    "duration.csv": {"columns": {"duration": "duration"}},
    "numbers.csv": {},
    "cyrillic_1251.csv": {"encoding": "cp1251"},
}
