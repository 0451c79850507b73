"""Batches under the real Lightning and FSDP, which convert their inputs to half precision."""

import copy
import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.distributed import fsdp
from torch.overrides import TorchFunctionMode

import avsync
from avsync import ArrayTrack, ClipSpec, DepthTrack, Follow, Record, References
from avsync.clips.clip import Failure
from avsync.framing.face_track import TRACK_NAME, encode_face_track
from tests.support.media import npy, video

pytestmark = pytest.mark.filterwarnings("ignore")

EXACT = {
    "points": ArrayTrack(rate=25, holds="points"),
    "depth": DepthTrack(),
    "camera": ArrayTrack(rate=25),
    "poses": ArrayTrack(rate=25),
}


@pytest.fixture(scope="module")
def batch():
    rng, rows = np.random.default_rng(0), 200
    boxes, points = (
        np.tile([41.3, 20.7, 101.3, 80.7], (rows, 1)),
        rng.uniform(41, 80, (rows, 16, 2)),
    )
    face = encode_face_track(np.arange(rows) / 25, boxes, np.zeros(rows), points, np.ones(rows))
    tracks = {"points": npy(points), "features": npy(rng.random((rows, 4), np.float32))}
    tracks["depth"] = npy(rng.uniform(1000, 5000, (rows, 6, 10)).astype(np.float32))
    tracks["camera"] = "\n".join(["title", *[" ".join(["1.2345"] * 19)] * rows]).encode()
    tracks["poses"] = npy(rng.random((rows, 4, 4), np.float32))
    references = [{"type": "video", "path": video("mp4_25")}]
    record = Record(video("mp4_25"), tracks=tracks | {TRACK_NAME: face}, references=references)
    spec = ClipSpec(
        num_frames=2,
        size=(48, 48),
        follow=Follow(),
        face=True,
        tracks=EXACT | {"features": ArrayTrack(rate=25)},
        references=References(max_seconds=0.1),
    )
    clip = avsync.load_clip(record, spec)
    return avsync.collate([clip, replace(clip, failures=(Failure(3, "x", "missing", "gone"),))])


def coordinates(batch):
    return [
        batch.follow_transforms,
        batch.face_points,
        batch.face_boxes,
        *map(batch.tracks.get, EXACT),
    ]


def assert_converted_but_whole(got, batch, dtype):
    assert got.audio.dtype == got.tracks["features"].dtype == dtype
    torch.testing.assert_close(coordinates(got), coordinates(batch), atol=0, rtol=0)
    assert torch.equal(got.video, batch.video)
    assert got.plans == batch.plans and got.failures == batch.failures and len(got.failures) == 1
    assert [one.video.shape for (one,) in got.references] == [
        batch.references[0][0].video.shape
    ] * 2


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.inputs = torch.nn.Linear(4, 1), []

    def forward(self, batch=None, **parts):
        self.inputs.append(batch or parts)
        return self.layer(self.inputs[-1]["tracks"]["features"]).sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("precision", "dtype"), [("bf16-true", torch.bfloat16), ("16-true", torch.float16)]
)
def test_lightning(batch, precision, dtype):
    lightning = pytest.importorskip("lightning")

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.recorder = Recorder()

        def training_step(self, batch, number):
            return self.recorder(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = dict.fromkeys(
        ["logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"], False
    )
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, precision=precision, **quiet)
    trainer.fit(model := Model(), torch.utils.data.DataLoader([batch], None, collate_fn=copy.copy))
    assert_converted_but_whole(model.recorder.inputs[0], batch, dtype)


@pytest.fixture
def one_rank(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def wrapped(model):
    policy = fsdp.MixedPrecision(param_dtype=torch.bfloat16)
    cpu = torch.device("cpu")
    return fsdp.FullyShardedDataParallel(model, mixed_precision=policy, device_id=cpu)


def fully_sharded(model):
    mesh = dist.device_mesh.init_device_mesh("cpu", (1,))
    return fsdp.fully_shard(model, mesh=mesh, mp_policy=fsdp.MixedPrecisionPolicy(torch.bfloat16))


@pytest.mark.slow
@pytest.mark.parametrize("shard", [wrapped, fully_sharded])
def test_fsdp(batch, one_rank, shard):
    model, batch = shard(recorder := Recorder()), batch.to("cpu")
    model(batch).backward()
    assert_converted_but_whole(recorder.inputs[0], batch, torch.bfloat16)
    model(**batch).backward()
    assert batch["tracks"] is batch.tracks
    parts = SimpleNamespace(**recorder.inputs[1])
    assert_converted_but_whole(parts, batch, torch.bfloat16)
    assert parts.face_points.to(torch.bfloat16).dtype == torch.bfloat16  # the model's own cast


@pytest.mark.slow
def test_keyword_coordinates_compile(batch, one_rank):
    double = torch.compile(lambda x: 2 * x.to(torch.float64), backend="aot_eager", fullgraph=True)
    assert torch.equal(double(batch["face_points"]), 2 * batch.face_points.double())


def test_a_users_own_conversion_stands(batch):
    halved = replace(batch, face_points=batch.face_points.half(), tracks={})
    for kept in (halved, halved.to("cpu"), pickle.loads(pickle.dumps(halved))):
        assert kept.face_points.dtype == torch.float16 and not kept.tracks
        assert kept.plans == batch.plans and kept.keys() == batch.keys()
    assert not {"precision_guard", "coordinate_tracks"} & set(batch.keys())


class Copies(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.non_blocking = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.to:
            self.non_blocking.add(kwargs["non_blocking"])
        return function(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("device", "options", "non_blocking"),
    [("meta", {}, True), ("cpu", {}, False), ("meta", {"non_blocking": False}, False)],
)
def test_copies_to_an_accelerator_do_not_block(batch, device, options, non_blocking):
    with Copies() as copies:
        moved = batch.to(device, **options)
    assert copies.non_blocking == {non_blocking}
    assert moved.references[0][0].video.device.type == moved.face_points.device.type == device


@pytest.mark.slow
def test_lightning_copies_a_batch_without_blocking(batch):
    utilities = pytest.importorskip("lightning.fabric.utilities")
    with Copies() as copies:
        utilities.move_data_to_device(batch, "meta")
    assert copies.non_blocking == {True}


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*ambiguous collection")
def test_lightning_finds_the_batch_size(batch):
    data = pytest.importorskip("lightning.pytorch.utilities.data")
    data.warning_cache.clear()
    assert data.extract_batch_size(replace(batch, references=[])) == 2
