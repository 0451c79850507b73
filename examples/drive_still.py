"""Drive a still with speech through a toy model, and save the result in sync.

python examples/drive_still.py portrait.png speech.wav result.mp4
"""

import argparse

import torch
from torch import Tensor

import avsync

FPS, SAMPLE_RATE, OVERLAP = 25, 16_000, 5
SAMPLES_PER_FRAME = SAMPLE_RATE // FPS


def toy_model(frames: Tensor, sound: Tensor) -> Tensor:
    """Opens a dark mouth as far as the sound is loud.

    `frames` are [T, 3, H, W] from -1 to 1, and `sound` has each frame's samples, [T, S, 1].
    """
    opening = (8 * sound.square().mean((1, 2)).sqrt()).clamp(0.05, 1)[:, None, None, None]
    y = torch.linspace(0, 1, frames.shape[2])[:, None] - 0.72
    x = torch.linspace(0, 1, frames.shape[3]) - 0.5
    mouth = (x / 0.12) ** 2 + (y / (0.08 * opening)) ** 2 < 1
    return frames.masked_fill(mouth, -0.8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("still", "speech", "out"):
        parser.add_argument(name)
    files = parser.parse_args()

    record = avsync.Record(files.still, audio=files.speech)
    spec = avsync.ClipSpec(
        num_frames=25, fps=FPS, size=(256, 256), sample_rate=SAMPLE_RATE, clock="audio"
    )
    with (
        avsync.open(record, spec) as source,
        avsync.ClipWriter(files.out, fps=FPS, sample_rate=SAMPLE_RATE, range=(-1, 1)) as writer,
    ):
        for number, plan in enumerate(source.sweep(OVERLAP)):
            clip = source.read(plan)
            windows, _ = clip.audio_windows()
            generated = toy_model(clip.as_float(), windows)
            # The overlap was written with the window before, and the last window is padded.
            new = slice(OVERLAP if number else 0, plan.real_frames)
            sound = clip.audio.unflatten(1, (-1, SAMPLES_PER_FRAME))[:, new].flatten(1)
            writer.write(generated[new], sound)
    print(f"Wrote {files.out}")


if __name__ == "__main__":
    main()
