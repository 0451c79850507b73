"""The loaders, specs and records whose stored forms are in `tests/stored/release_0_1_0`.

Those samples are what release 0.1.0 (commit 8cd12b7) wrote when it ran this module, with
`python -m tests.support.release_0_1_0 FOLDER`. Never write them again with later code.
"""

import json
import pickle
import shutil
import sys
import tempfile
from contextlib import chdir
from dataclasses import replace
from fractions import Fraction
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import avsync
from avsync import (
    ArrayTrack,
    ClipDataset,
    ClipLoader,
    ClipSpec,
    ImageTrack,
    InterleavedDataset,
    MaskTrack,
    Mel,
    Record,
    Reference,
    References,
    TokenBudget,
    VideoTrack,
)
from fixtures.synckit.signals import render_frame
from tests.support.media import CORPUS, NTSC, png, video
from tests.support.shards import write_tar

# Loader states

BATCHES_BEFORE_THE_STATE = 2
BATCHES_AFTER_THE_STATE = 8  # enough to cross into the next epoch

_SPEC = ClipSpec(num_frames=4, fps=25, size=(48, 48), crop="random", flip=0.5)
_NAMES = ["mp4_25", "mono_8000", "rotated", "mp4_2997", "bt709"]


def _manifest(count, *, prefix="", broken=(), ends=(None,)):
    rows = [
        {
            "id": f"{prefix}{n}",
            "video": "not_media.mp4" if n in broken else f"{_NAMES[n % len(_NAMES)]}.mp4",
            "text": f"caption {n}",
            "end": ends[n % len(ends)],
        }
        for n in range(count)
    ]
    return avsync.read_manifest(rows, root=CORPUS)


def _training(manifest, batch_size=2, spec=_SPEC, **options):
    dataset = ClipDataset(manifest, spec, seed=5, text_dropout=0.3)
    loader = ClipLoader(dataset, batch_size, endless=True, **options)
    loader.set_epoch(3)
    return loader


def _bucketed(batch_size, **options):
    manifest = _manifest(14, ends=(0.3, 8.0, 8.0))
    spec = ClipSpec(fps=25, frame_rule="4n+1", crop="random")
    buckets = {"sizes": [(32, 48), (48, 32)], "frame_counts": [5, 9]}
    return _training(manifest, batch_size, spec, **buckets, **options)


def _mixture():
    sources = [_manifest(3, prefix="a"), _manifest(9, prefix="b")]
    return _training(avsync.mix(sources, [1, 2], epoch_size=9))


def _evaluation(**options):
    dataset = ClipDataset(_manifest(5, ends=(0.6, 0.4)), _SPEC)
    return ClipLoader(dataset, 2, evaluate=True, **options)


def _interleaved():
    kinds = [
        {"video": "mp4_25.mp4"},
        {"input_video": "mp4_50.mp4", "output_video": "mp4_25.mp4"},
        {"video": "bt709.mp4", "caption_i": "look", "caption_q": "what?", "caption_a": "bars"},
    ]
    blank = {column: None for kind in kinds for column in kind}
    rows = [blank | kinds[n % 3] | {"id": str(n), "caption": "a barcode"} for n in range(12)]
    for row in rows:
        for column in ("video", "input_video", "output_video"):
            name = row.pop(column)
            row[f"{column}_bytes"] = name and (CORPUS / name).read_bytes()
    dataset = InterleavedDataset(rows, _SPEC, seed=5)
    return ClipLoader(dataset, TokenBudget(60, (4, 16, 16)), endless=True)


LOADERS = {
    "plain": lambda: _training(_manifest(11)),
    "replacements": lambda: _training(_manifest(11, broken=(1, 4, 8))),
    "rank_0_of_2": lambda: _training(_manifest(19), rank=0, world_size=2),
    "rank_1_of_2": lambda: _training(_manifest(19), rank=1, world_size=2),
    "buckets": lambda: _bucketed(2),
    "buckets_by_tokens_on_a_rank": lambda: _bucketed(
        TokenBudget(40, (4, 16, 16)), rank=1, world_size=2
    ),
    "visits": lambda: _training(_manifest(5), clips_per_visit=3),
    "visits_with_replacements": lambda: _training(_manifest(5, broken=(2,)), clips_per_visit=3),
    "mixture": _mixture,
    "evaluation": _evaluation,
    "evaluation_on_a_rank": lambda: _evaluation(rank=1, world_size=2),
    "interleaved": _interleaved,
}


def _window(name, text, plan):
    geometry, crop = plan.geometry, plan.geometry.crop
    return (
        f"{name} {text!r}: {len(plan.frame_indices)} frames from {plan.frame_indices[0]} "
        f"at {plan.start} s, crop {crop.width}x{crop.height}+{crop.left}+{crop.top} "
        f"to {geometry.size[1]}x{geometry.size[0]}{', flipped' if geometry.flipped else ''}"
    )


def _windows(batch):
    if isinstance(batch, avsync.Batch):
        return list(map(_window, batch.ids, batch.texts, batch.plans))
    return [
        _window(name, sample.task, element.clip.plan)
        for name, sample in zip(batch.ids, batch, strict=True)
        for element in sample.elements
        if element.clip
    ]


def next_windows(batches):
    """For each of the next batches, a line about each clip's record, window and crop."""
    return list(map(_windows, islice(batches, BATCHES_AFTER_THE_STATE)))


# Specs

SPECS = {
    "default": ClipSpec(),
    "fraction_rates": ClipSpec(num_frames=5, fps=NTSC, max_frame_error=Fraction(1, 8), size=32),
    "strided": ClipSpec(
        num_frames=5,
        stride=2,
        max_fps=Fraction(24000, 1001),
        frame_rule="4n+1",
        short_clip="hold",
        trim_head=0.1,
        size=(32, 48),
        portrait_size=(48, 32),
        crop="pad",
        flip=0.5,
        sample_rate=None,
    ),
    "tracks": ClipSpec(
        num_frames=4,
        fps=25,
        size=(32, 32),
        tracks={
            "control": VideoTrack(size="native", align="frame"),
            "mask": MaskTrack(fill=255),
            "portrait": ImageTrack(size=(16, 16)),
            "times": ArrayTrack(rate=Fraction(200, 2)),
            "points": ArrayTrack(
                align="frame", holds="points", normalized=True, fill=-1.0, shape=(3, 2)
            ),
        },
    ),
    "mel": ClipSpec(
        num_frames=4,
        fps=25,
        size=32,
        channels=2,
        audio_context=2,
        mismatch_gap=0.5,
        mel=Mel(bands=40, n_fft=512, fmin=55.0, fmax=7600.0),
    ),
    "references": ClipSpec(
        num_frames=4,
        size=32,
        motion_frames=2,
        reference_window=True,
        references=References(size=(16, 16), max_seconds=Fraction(1, 5)),
    ),
}

# Records. Their paths are relative to a folder that `write_sources` has filled.

RECORDS = {
    "plain": Record("a.mp4"),
    "tracks_and_references": Record(
        "a.mp4",
        "b.mp4",
        id="full",
        text="café",
        start=Fraction(1, 25),
        end=6.5,
        audio_offset=0.04,
        audio_stream=0,
        crop=(0, 0.25, 1, 1),
        tracks={"control": "b.mp4", "portrait": "portrait.png", "times": "times.npy"},
        references=[Reference("image", "portrait.png"), Reference("video", "b.mp4")],
        extra={"tags": ["a"], "score": 0.5},
    ),
}
DECODED_FRAME_NUMBERS = [7, 8, 9]


def write_sources(folder):
    """Write the files that the stored records name. Each video is the corpus's `mp4_25`."""
    for name in ("a.mp4", "b.mp4"):
        shutil.copyfile(video("mp4_25"), folder / name)
    (folder / "portrait.png").write_bytes(png(render_frame(999)))
    np.save(folder / "times.npy", np.arange(800) / 100)
    content = (folder / "a.mp4").read_bytes()
    write_tar(folder / "shard.tar", [("000.txt", b"in a tar"), ("000.mp4", content)])
    pq.write_table(pa.table({"video": [b"other", content]}), folder / "shard.parquet")


def _embedded_records():
    def last_record(shard):
        record = avsync.read_manifest(shard)[-1]
        return replace(record, id=shard, video=replace(record.video, container=shard))

    frames = [png(render_frame(number)) for number in DECODED_FRAME_NUMBERS]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_sources(Path(folder))
        return {
            "tar_member": last_record("shard.tar"),
            "parquet_cell": last_record("shard.parquet"),
            "decoded_cell": avsync.read_manifest([{"video": frames}])[0],
        }


def write_samples(folder):
    for kind in ("loaders", "specs", "records"):
        (folder / kind).mkdir(parents=True)
    for name, make_loader in LOADERS.items():
        batches = iter(loader := make_loader())
        for _ in range(BATCHES_BEFORE_THE_STATE):
            next(batches)
        sample = {"state": loader.state_dict(), "windows": next_windows(batches)}
        (folder / f"loaders/{name}.json").write_text(json.dumps(sample, indent=1) + "\n")
    texts = {name: {"json": s.to_json(), "fingerprint": s.fingerprint} for name, s in SPECS.items()}
    (folder / "specs.json").write_text(json.dumps(texts, indent=1) + "\n")
    for kind, values in (("specs", SPECS), ("records", RECORDS | _embedded_records())):
        for name, value in values.items():
            # Protocol 2 is the one that `torch.save` puts into checkpoints.
            (folder / kind / f"{name}.pickle").write_bytes(pickle.dumps(value, protocol=2))


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]).resolve())
