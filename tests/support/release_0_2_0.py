"""The specs, records, clips and loaders whose stored forms are in `tests/stored/release_0_2_0`.

Those samples are what release 0.2.0 (commit bdb0921) wrote when it ran this module, with
`python -m tests.support.release_0_2_0 FOLDER`. Never write them again with later code.
"""

import json
import pickle
import shutil
import sys
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import avsync
from avsync import ArrayTrack, ClipSpec, Follow, Record, VideoTrack
from avsync.manifests.contents import BadRow
from tests.support import release_0_1_0 as release
from tests.support.media import STORED

_SMALL = {"num_frames": 3, "size": (24, 24)}

SPECS = release.SPECS | {
    "rendering": ClipSpec(**_SMALL, deinterlace=True, untagged_matrix="bt709"),
    "filled": ClipSpec(**_SMALL, gaps="fill", clock="audio", short_video="loop"),
    "following_a_box": ClipSpec(
        **_SMALL,
        follow=Follow(scale=1.2, smoothing=0.2),
        tracks={"box": ArrayTrack(align="frame", holds="boxes"), "control": VideoTrack()},
    ),
    "following_a_face": ClipSpec(**_SMALL, follow=Follow(level=True)),
    "following_in_a_pack": ClipSpec(num_frames=3, size=(24, 40), follow=Follow(scale=0.6)),
}

BAD_ROW = Record(BadRow("train.csv, row 2", "it has 3 cells, and the header has 2."))

# Each saved clip's record and spec.
CLIPS = {
    "tracks": ("tracks_and_references", "tracks"),
    "mel": ("plain", "mel"),
    "references": ("tracks_and_references", "references"),
    "following_a_box": ("box", "following_a_box"),
    "following_a_face": ("curated", "following_a_face"),
    "following_in_a_pack": ("packed", "following_in_a_pack"),
}


def write_sources(folder):
    """Write the files that the stored records name."""
    release.write_sources(folder)
    np.save(folder / "box.npy", np.array([40, 20, 100, 80]) + np.arange(200)[:, None] / 20)
    for name in ("curate_v1", "pack_v2_followed"):
        shutil.copytree(STORED / name, folder / name)


def _relative(source):
    """The source without the working directory, so that a sample names no machine's folders."""
    here = f"{Path.cwd()}/"
    if isinstance(source, str):
        return source.removeprefix(here)
    return replace(source, container=source.container.removeprefix(here))


def records():
    """Their paths are relative to the working directory, which `write_sources` has filled."""

    def only_record(folder):
        (record,) = avsync.read_manifest(f"{folder}/manifest.parquet")
        tracks = {name: _relative(source) for name, source in record.tracks.items()}
        return replace(record, video=_relative(record.video), tracks=tracks, id=folder, extra={})

    return release.RECORDS | {
        "box": Record("a.mp4", tracks={"box": "box.npy", "control": "b.mp4"}),
        "curated": only_record("curate_v1"),
        "packed": only_record("pack_v2_followed"),
    }


def load(name, known_records):
    record, spec = CLIPS[name]
    return avsync.load_clip(known_records[record], SPECS[spec], "first", seed=0)


def _write_pickles(folder, values):
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in values.items():
        # Protocol 2 is the one that `torch.save` puts into checkpoints.
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value, protocol=2))


def write_samples(folder):
    release.write_samples(folder)
    _write_pickles(folder / "specs", SPECS)
    texts = {name: {"json": s.to_json(), "fingerprint": s.fingerprint} for name, s in SPECS.items()}
    (folder / "specs.json").write_text(json.dumps(texts, indent=1) + "\n")
    with tempfile.TemporaryDirectory() as sources, chdir(sources):
        write_sources(Path(sources))
        known = records()
        clips = {name: load(name, known) for name in CLIPS}
    _write_pickles(folder / "records", known | {"bad_row": BAD_ROW})
    _write_pickles(folder / "plans", {name: clip.plan for name, clip in clips.items()})
    (folder / "clips").mkdir()
    for name, clip in clips.items():
        torch.save(clip, folder / f"clips/{name}.pt")
    torch.save(avsync.collate([clips["tracks"]] * 2), folder / "batch.pt")


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]).resolve())
