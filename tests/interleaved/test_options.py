"""What interleaved rows can hold and ask for beyond the default tasks."""

import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import avsync
from avsync import ClipLoader, ClipSpec, InterleavedDataset, TokenBudget
from avsync.features.layout import encode
from fixtures.synckit.signals import render_frame
from tests.support.media import CASES, heard_at, numbers, png, video
from tests.support.servers import http_server

SPEC = ClipSpec(num_frames=4, size=(48, 80), sample_rate=None)
BUDGET = TokenBudget(200, (4, 16, 16))
CLIP, STILL = Path(video("mp4_25")).read_bytes(), png(render_frame(7))
QUESTION = {"caption_q": "what?", "caption_a": "that"}


def columns(sample):
    return " ".join(element.column + "*" * element.is_target for element in sample.elements)


def shard(folder, rows):
    names = dict.fromkeys(name for row in rows for name in row)
    pq.write_table(pa.table({n: [row.get(n) for row in rows] for n in names}), folder / "a.parquet")
    return folder / "a.parquet"


@pytest.mark.parametrize("stored", [True, False], ids=["parquet", "in memory"])
@pytest.mark.parametrize("others", [[], [QUESTION | {"image_bytes": STILL}]], ids=["all", "some"])
def test_questions_without_a_picture(tmp_path, stored, others):
    rows = [QUESTION, *others]
    dataset = InterleavedDataset(shard(tmp_path, rows) if stored else rows, SPEC)
    loader = ClipLoader(dataset, BUDGET, sizes=[(48, 80), (80, 48)])
    seen = {sample.index: columns(sample) for batch in loader for sample in batch}
    expected = ["caption_q caption_a*", "image_bytes caption_q caption_a*"]
    assert seen == dict(enumerate(expected[: len(rows)])) and not loader.failures


def test_a_question_is_not_asked_without_its_picture():
    with pytest.raises(avsync.SpecError, match="fit none"):
        InterleavedDataset([QUESTION | {"video_latents": encode(np.zeros((4, 1, 6, 10)))}], SPEC)


@pytest.mark.parametrize("instruction_first", [False, True])
def test_edit_rows_of_urls(tmp_path, instruction_first):
    for number in (1, 2):
        (tmp_path / f"{number}.png").write_bytes(png(render_frame(number)))
    row = {"input_image_url": "1.png", "output_image_url": (tmp_path / "2.png").as_uri()}
    tasks = {"edit": {"instruction_first": instruction_first}}
    sample = InterleavedDataset(shard(tmp_path, [row | {"caption": "add"}]), SPEC, tasks=tasks)[0]
    conditions = "caption input_image_url" if instruction_first else "input_image_url caption"
    assert columns(sample) == f"{conditions} output_image_url*"
    assert [numbers(e.clip.video) for e in sample.elements if e.clip] == [[1], [2]]


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        (1, {"a*", "a b*", "a b c*"}),
        (2, {"a* b*", "a b* c*"}),
        ("random", {"a*", "a b*", "a* b*", "a b c*", "a b* c*", "a* b* c*"}),
    ],
)
def test_targets_end_at_a_random_element(targets, expected):
    task = {"elements": ["a", "b", "c"], "targets": targets, "end": "random"}
    rows = [{"image_bytes": STILL, "a": "1", "b": "2", "c": "3"}] * 90
    batches = ClipLoader(InterleavedDataset(rows, SPEC, tasks={"story": task}), 30)
    assert Counter(columns(sample) for batch in batches for sample in batch).keys() == expected


def test_storage_options_reach_the_shard_and_the_urls_in_it(tmp_path):
    (tmp_path / "a.png").write_bytes(STILL)
    with http_server(tmp_path) as server:
        server.allows = lambda request: request.headers.get("X-Key") == "dummy"
        row = {"input_image_url": f"{server.url}/a.png", "output_image_url": "a.png"}
        shard(tmp_path, [row | {"caption": "keep"}])
        options = {"headers": {"X-Key": "dummy"}}
        sample = InterleavedDataset(f"{server.url}/a.parquet", SPEC, storage_options=options)[0]
    assert [numbers(e.clip.video) for e in sample.elements if e.clip] == [[7], [7]]


def test_conditions_come_at_a_vits_size_too():
    rows = [{"input_video_bytes": CLIP, "output_video_bytes": CLIP, "caption": "edit"}] * 6
    rows += [{"input_image_bytes": STILL, "output_image_bytes": STILL, "caption": "edit"}] * 3
    dataset = InterleavedDataset(rows, SPEC, vit_size=(84, 140), vit_patch=(2, 28, 28))
    batches = list(ClipLoader(dataset, BUDGET))
    for sample in (sample for batch in batches for sample in batch):
        before, _, after = sample.elements
        frames = len(before.clip.video)
        assert before.vit_video.shape == (frames, 3, 84, 140) and after.vit_video is None
        assert numbers(before.vit_video) == numbers(before.clip.video)
        assert sample.tokens(BUDGET) == (30 + 30 + 30 if frames == 4 else 15 + 15 + 15)
    assert max(batch.tokens(BUDGET) for batch in batches) == 180


def test_stored_vit_features_stand_in_for_pixels(tmp_path):
    features = np.random.default_rng(0).random((70, 5)).astype(np.float16)
    arrays = [features, features, features.repeat(2, 0), features[None]]
    path = shard(tmp_path, [QUESTION | {"video_features": encode(array)} for array in arrays])
    loader = ClipLoader(InterleavedDataset(path, SPEC, max_feature_tokens=100), BUDGET)
    batches = list(loader)
    assert [batch.tokens(BUDGET) for batch in batches] == [140, 140]
    assert torch.equal(batches[0][0].elements[0].features, torch.from_numpy(features))
    assert loader.failures.keys() == {"over_limit", "invalid_record"}


def latents_dataset(array, spec, **options):
    rows = [{"video_latents": encode(array), "caption": "a"}]
    return InterleavedDataset(rows, spec, latent_stride=(4, 8, 8), **options)


@pytest.mark.parametrize("shape", [(3, 6, 10, 16), (6, 10, 16)])
def test_latents_with_their_channels_last(shape):
    array = np.random.default_rng(0).random(shape, np.float32)
    spec = ClipSpec(num_frames=9, size=(48, 80))
    (target,) = latents_dataset(array, spec, latent_layout="THWC")[0].targets
    assert np.array_equal(target.latents, np.moveaxis(array.reshape(-1, 6, 10, 16), 3, 0))
    assert target.shape == (9 if len(shape) == 4 else 1, 48, 80)


def test_latents_with_their_channels_last_are_never_misread_in_silence():
    rng = np.random.default_rng(0)
    for _ in range(80):
        steps, height = int(rng.choice([1, 2, 4, 5, 16, 21])), int(rng.choice([4, 8, 16, 30]))
        width, channels = int(height * rng.choice([0.5, 1, 2])), int(rng.choice([3, 4, 16, 48]))
        frames = [None, 4 * steps - 3, 129][rng.integers(3)]
        size = [None, 256, (8 * height, 8 * width), (512, 512)][rng.integers(4)]
        array = np.zeros((steps, height, width, channels), np.int8)
        dataset = latents_dataset(array, ClipSpec(num_frames=frames, size=size))
        with pytest.raises(avsync.AVSyncError, match="latent_layout"):
            dataset[0]


def test_latents_that_could_be_either_stop_the_run_until_the_layout_is_given():
    array, spec = np.zeros((16, 16, 16, 16), np.int8), ClipSpec(num_frames=61, size=(128, 128))
    with pytest.raises(avsync.SpecError, match="first or last. Pass latent_layout"):
        list(ClipLoader(latents_dataset(array, spec)))
    assert len(list(ClipLoader(latents_dataset(array, spec, latent_layout="CTHW")))) == 1


@pytest.mark.parametrize(
    "shape", [(16, 21, 32, 32), (16, 1, 60, 104), (48, 5, 16, 16), (4, 32, 32)]
)
def test_latents_with_their_channels_first_need_no_layout(shape):
    spec = ClipSpec(num_frames=81, size=(8 * shape[-2], 8 * shape[-1]))
    with warnings.catch_warnings(action="error"):
        (target,) = latents_dataset(np.zeros(shape, np.int8), spec)[0].targets
    assert len(target.latents) == shape[0]


@pytest.mark.parametrize(("fps", "count"), [(1, 8), (0.9, 6), (4, 12), (0.01, 2)])
def test_frames_are_spread_over_the_whole_video(fps, count):
    spec = ClipSpec(num_frames=12, frame_rule="2n", fps=24, size=(48, 80))
    rows = [{"input_video_bytes": video("mp4_50"), "output_video_bytes": CLIP, "caption": "a"}]
    before, _, after = InterleavedDataset(rows, spec, tasks={"edit": {"spread_fps": fps}})[
        0
    ].elements
    assert np.abs(numbers(after.clip.video) - np.linspace(0, 199, count)).max() <= 0.5
    assert np.abs(numbers(before.clip.video) - np.linspace(0, 398, count)).max() <= 0.5
    assert heard_at(after.clip.audio, seed=CASES["mp4_25"]["seed"]) == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize(
    "option",
    [
        {"vit_size": 28},
        {"max_feature_tokens": 9},
        {"latent_layout": "THWC"},
        {"tasks": {"edit": {"end": "random"}}},
        {"tasks": {"edit": {"spread_fps": 2}}},
        {"tasks": {"edit": {"instruction_first": True}}},
    ],
)
def test_a_state_is_refused_under_another_option(option):
    def loader(**options):
        rows = [{"input_bytes": STILL, "output_bytes": STILL, "caption": "a"}]
        usual = {"tasks": {"edit": 1}, "latent_stride": (4, 8, 8)}
        return ClipLoader(InterleavedDataset(rows, SPEC, **usual | options), 1)

    state = loader().state_dict()
    loader(latent_layout="CTHW").load_state_dict(state)
    with pytest.raises(avsync.StateError):
        loader(**option).load_state_dict(state)


def test_a_batch_passes_through_lightnings_conversion_of_tensors():
    apply = pytest.importorskip("lightning_utilities").apply_to_collection
    (batch,) = ClipLoader(InterleavedDataset([{"image_bytes": STILL, "caption": "a"}], SPEC), 1)
    converted = apply(batch, torch.Tensor, torch.Tensor.bfloat16)
    assert numbers(converted.to("cpu")[0].targets[0].clip.video) == [7]


def test_buckets_keep_stills_and_videos_apart_at_several_resolutions():
    rows = [{"image_bytes": STILL, "caption": "a"}, {"video_bytes": CLIP, "caption": "b"}] * 2
    buckets = [(1, 24, 40), (1, 48, 80), (4, 24, 40)]
    batches = ClipLoader(InterleavedDataset(rows, SPEC), 2, buckets=buckets)
    shapes = [[sample.targets[0].shape for sample in batch] for batch in batches]
    assert sorted(shapes) == [[(1, 24, 40)], [(1, 48, 80)], [(4, 24, 40)] * 2]
