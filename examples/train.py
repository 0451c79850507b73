"""Train a toy model that paints frames from a control video and the sound.

    torchrun --nproc-per-node 2 examples/train.py MANIFEST --checkpoint run.pt --steps 6

Run it again with more steps: it goes on from the checkpoint with exactly the batches that an
unbroken run would have had. The manifest needs `video` and `control_file_path` columns.
"""

from __future__ import annotations

import argparse
import gc
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn

import avsync

SPEC = avsync.ClipSpec(
    num_frames=9,
    fps=25,
    size=(64, 64),
    crop="random",
    flip=0.5,
    tracks={"control": avsync.VideoTrack()},
)
SAMPLES_PER_FRAME = 16_000 // 25


class Painter(nn.Module):
    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.see = nn.Conv3d(3, width, 3, padding=1)
        self.hear = nn.Conv1d(1, width, SAMPLES_PER_FRAME, stride=SAMPLES_PER_FRAME)
        self.paint = nn.Conv3d(width, 3, 1)

    def forward(self, control: Tensor, audio: Tensor) -> Tensor:
        return self.paint((self.see(control) + self.hear(audio)[..., None, None]).relu())


def train(options: argparse.Namespace) -> None:
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Painter())
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    dataset = avsync.ClipDataset(options.manifest, SPEC, seed=0)
    # The loader takes its rank and the world's size from torch.distributed.
    loader = avsync.ClipLoader(dataset, batch_size=2, num_workers=options.workers, endless=True)
    parts, step = {"model": model, "optimizer": optimizer, "loader": loader}, 0

    if options.checkpoint.exists():
        saved = torch.load(options.checkpoint, weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        step = saved["step"]

    for batch in islice(loader, max(0, options.steps - step)):
        painted = model(batch.as_float("control", layout="CTHW"), batch.audio)
        loss = nn.functional.mse_loss(painted, batch.as_float(layout="CTHW"))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1
        print(f"rank {loader.rank} step {step} loss {loss.item():.4f} {batch.ids}\n", end="")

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
