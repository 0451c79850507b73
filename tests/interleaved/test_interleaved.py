import io
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

import avsync
from avsync import ClipLoader, ClipSpec, InterleavedDataset, TokenBudget
from avsync.features.layout import encode
from tests.support.hub import letters, pretrained
from tests.support.media import CASES, heard_at, numbers, video

SPEC = ClipSpec(num_frames=4, frame_rule="2n", size=(48, 48), crop="random")
BUDGET = TokenBudget(90, (4, 16, 16))
CLIP, FAST = (Path(video(name)).read_bytes() for name in ("mp4_25", "mp4_50"))


def png(colour):
    buffer = io.BytesIO()
    Image.new("RGBA", (60, 50), colour).save(buffer, "PNG")
    return buffer.getvalue()


CLEAR = png((0, 0, 0, 0))
ROWS = [
    {"video_bytes": CLIP, "caption": "video"},
    {"image_bytes": CLEAR, "caption": "image"},
    {"input_video_bytes": FAST, "output_video_bytes": CLIP, "caption": "edit"},
    {"input_bytes": CLEAR, "output_bytes": png("red"), "caption": "redden"},
    {"video_bytes": CLIP, "caption_i": "look", "caption_q": "what?", "caption_a": "bars"},
]


def shard(path, rows):
    names = dict.fromkeys(name for row in rows for name in row)
    pq.write_table(pa.table({n: [row.get(n) for row in rows] for n in names}), path, 4)
    return path


def roles(sample):
    return " ".join(element.kind + "*" * element.is_target for element in sample.elements)


@pytest.mark.parametrize("stored", [True, False], ids=["parquet", "in memory"])
def test_each_kind_of_row(tmp_path, stored):
    dataset = InterleavedDataset(shard(tmp_path / "a.parquet", ROWS) if stored else ROWS, SPEC)
    samples = [dataset[n] for n in range(5)]
    assert [(sample.task, roles(sample), sample.tokens(BUDGET)) for sample in samples] == [
        ("generate", "text video*", 18),
        ("generate", "text image*", 9),
        ("edit", "video text video*", 36),
        ("edit", "image text image*", 18),
        ("answer", "text video text text*", 18),
    ]
    still = samples[1].targets[0].clip.video
    assert still.shape == (1, 3, 48, 48) and (still == 255).all()
    before, _, after = (element.clip for element in samples[2].elements)
    assert before.plan.geometry == after.plan.geometry
    first = round(25 * heard_at(after.audio, seed=CASES["mp4_25"]["seed"]))
    assert after.plan.frame_indices == tuple(range(first, first + 4))
    assert before.plan.frame_indices == tuple(2 * n for n in after.plan.frame_indices)
    assert [e.text for e in samples[4].elements] == ["look", None, "what?", "bars"]


def test_task_weights_and_random_targets():
    story = {"elements": ["caption", "image_bytes", "b_image", "c_image", "coda?"], "weight": 3}
    tasks = {"describe": 1, "story": story | {"target": "image", "targets": "random"}}
    row = ROWS[1] | {"b_image": CLEAR, "c_image": CLEAR, "coda": "unused"}
    batches = ClipLoader(InterleavedDataset([row] * 120, SPEC, tasks=tasks), 40)
    seen = Counter(roles(sample) for batch in batches for sample in batch)
    assert 15 < seen.pop("image text*") < 45
    stories = ["image image image*", "image image* image*", "image* image* image*"]
    assert seen.keys() == {f"text {one}" for one in stories}
    with pytest.raises(avsync.SpecError, match="fit none"):
        InterleavedDataset(ROWS, SPEC, tasks={"edit": 1})


def test_latents_stand_in_for_pixels(tmp_path):
    latents = np.random.default_rng(0).random((4, 2, 6, 6)).astype(np.float16)
    rows = [ROWS[0] | {"video_latents": encode(array)} for array in (latents, latents.repeat(2, 1))]
    path, spec = shard(tmp_path / "a.parquet", rows), ClipSpec(num_frames=5, size=(48, 48))
    sample = InterleavedDataset(path, spec, latent_stride=(4, 8, 8))[1]
    assert torch.equal(sample.targets[0].latents, torch.from_numpy(latents))
    assert (sample.tokens(BUDGET), [f.code for f in sample.failures]) == (18, ["over_limit"])
    assert None not in numbers(InterleavedDataset(path, spec)[0].targets[0].clip.video)


def test_a_budget_holds_over_ranks_replacements_and_a_resume(tmp_path):
    broken = {"image_bytes": b"not an image", "caption": "broken"}
    sources = [shard(tmp_path / "a.parquet", ROWS * 3), [ROWS[1]] * 4 + [broken]]

    def loader(rank, **options):
        dataset = InterleavedDataset(
            avsync.mix(sources), SPEC, tokenizer=letters, max_text_tokens=4
        )
        return ClipLoader(dataset, BUDGET, rank=rank, world_size=2, **options)

    def digest(batch):
        clips = [e.clip for sample in batch for e in sample.elements if e.clip]
        return batch.ids, [int(clip.video.sum()) for clip in clips]

    batches = [batch for rank in (0, 1) for batch in loader(rank, num_workers=2)]
    drawn = [s.failures[0].index if s.failures else s.index for batch in batches for s in batch]
    assert sorted(drawn) == list(range(20)) and any(batch.failures for batch in batches)
    assert 60 < max(batch.to("cpu").tokens(BUDGET) for batch in batches) <= 90
    original, resumed = loader(0, endless=True), loader(0, endless=True)
    next(running := iter(original))
    resumed.load_state_dict(original.state_dict())
    assert list(map(digest, islice(resumed, 6))) == list(map(digest, islice(running, 6)))


@pytest.mark.network
def test_a_real_tokenizer_counts_text():
    t5 = pretrained("AutoTokenizer")
    rows = [ROWS[1], ROWS[1] | {"caption": "word " * 50}]
    dataset = InterleavedDataset(rows, SPEC, tokenizer=t5, max_text_tokens=8)
    short, long = (dataset[n].conditions[0] for n in (0, 1))
    assert t5.decode(short.input_ids, skip_special_tokens=True) == "image" and not short.truncated
    assert long.truncated and dataset[1].tokens(BUDGET) == 8 + 9
