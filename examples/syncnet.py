"""From a folder of raw uploads to a small SyncNet, on a CPU and with no video rewritten.

    python examples/syncnet.py UPLOADS --out curated --steps 200

The network sees five frames of a mouth, and learns to pick their 0.2 s of sound from among the
other moments of the same second. It needs the `lipsync` and `mel` extras.
"""

from __future__ import annotations

import argparse
import math
from itertools import islice

import torch
from torch import Tensor, nn

import avsync

FRAMES, WINDOW, COLUMNS = 25, 5, 16  # 16 mel columns span 5 frames
MOMENTS = FRAMES - WINDOW + 1
SPEC = avsync.ClipSpec(
    num_frames=FRAMES,
    fps=25,
    size=(48, 48),
    follow=avsync.Follow(scale=1.1, level=True),
    mel=avsync.Mel.preset("wav2lip"),
    flip=0.5,
)


class SyncNet(nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.see = nn.Sequential(
            nn.Conv3d(3, width, (WINDOW, 5, 5), stride=(1, 3, 3)),
            nn.BatchNorm3d(width),
            nn.ReLU(),
            nn.Conv3d(width, width, (1, 7, 15)),
            nn.BatchNorm3d(width),
            nn.Flatten(2),
        )
        self.hear = nn.Sequential(
            nn.Conv1d(80, width, COLUMNS),
            nn.BatchNorm1d(width),
            nn.ReLU(),
            nn.Conv1d(width, width, 1),
            nn.BatchNorm1d(width),
        )

    def forward(self, faces: Tensor, mel: Tensor) -> Tensor:
        """Logits [B, moment heard, moment seen], from [B, 3, T, H, W] and [B, 80, columns]."""
        mouths = faces[..., faces.shape[-2] // 2 :, :]
        # Less each clip's mean, so that only the motion is left, and not who speaks.
        seen = self.see(mouths - mouths.mean(2, keepdim=True))
        heard = self.hear(mel - mel.mean(2, keepdim=True))
        heard = heard[..., torch.arange(MOMENTS) * COLUMNS // WINDOW]
        return 5 * torch.cosine_similarity(heard[..., None], seen[:, :, None], dim=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("uploads")
    parser.add_argument("--out", default="curated")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()

    curated = avsync.curate(options.uploads, options.out, min_length=1.5)
    print(f"{curated}. Look at {curated.report}.")
    dataset = avsync.ClipDataset(curated.manifest, SPEC, seed=0)
    loader = avsync.ClipLoader(dataset, batch_size=4, num_workers=options.workers, endless=True)

    torch.manual_seed(0)
    model, losses = SyncNet(), []
    optimizer = torch.optim.Adam(model.parameters(), 0.002)
    for step, batch in enumerate(islice(loader, options.steps), 1):
        logits = model(batch.as_float(layout="CTHW"), batch.mel[:, 0])
        loss = nn.functional.cross_entropy(logits, torch.arange(MOMENTS).expand(len(batch), -1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if step % 10 == 0:
            print(f"step {step} loss {sum(losses[-10:]) / 10:.2f} (chance {math.log(MOMENTS):.2f})")


if __name__ == "__main__":
    main()
