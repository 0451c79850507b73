"""Train a toy control model on images and videos together.

    torchrun --nproc-per-node 2 examples/train_control.py MANIFEST --checkpoint run.pt --steps 6

Each row of the manifest has an `image_path` or a `video_path`, and a `control_file_path` of the
same kind. Run it again with more steps: it goes on from the checkpoint with exactly the batches
that an unbroken run would have had.
"""

from __future__ import annotations

import argparse
import gc
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import avsync

SPEC = avsync.ClipSpec(
    fps=25,
    frame_rule="4n+1",
    crop="random",
    flip=0.5,
    sample_rate=None,
    tracks={"control": avsync.VideoTrack()},
)
# (frames, height, width). Images take the buckets of one frame, at each size that they can fill.
BUCKETS = [(1, 48, 80), (1, 96, 160), (1, 80, 48), (5, 48, 80), (9, 48, 80), (9, 80, 48)]
# A batch holds as many clips as fit: eight small images, two large ones, or two of nine frames.
BUDGET = avsync.TokenBudget(120, patch=(4, 16, 16))


def train(options: argparse.Namespace) -> None:
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Conv3d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv3d(8, 3, 1))
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    dataset = avsync.ClipDataset(options.manifest, SPEC, seed=0)
    loader = avsync.ClipLoader(
        dataset, BUDGET, buckets=BUCKETS, num_workers=options.workers, endless=True
    )
    parts, step = {"model": model, "optimizer": optimizer, "loader": loader}, 0

    if options.checkpoint.exists():
        saved = torch.load(options.checkpoint, weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        step = saved["step"]

    for batch in islice(loader, max(0, options.steps - step)):
        # An image is a clip of one frame, so one model and one loss serve both.
        target = batch.as_float(layout="CTHW")
        loss = nn.functional.mse_loss(model(batch.as_float("control", layout="CTHW")), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1
        shape = "x".join(map(str, target.shape[2:]))
        print(f"rank {loader.rank} step {step} loss {loss:.4f} {shape} {batch.ids}\n", end="")

    if loader.rank == 0:  # the loader's state is the same on every rank
        state = {name: part.state_dict() for name, part in parts.items()}
        torch.save(state | {"step": step}, options.checkpoint)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("--checkpoint", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()

    dist.init_process_group("gloo")
    train(options)
    dist.barrier()
    gc.collect()  # gloo can abort at exit if the model still holds its process group
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
