"""Write the sample files that the manual's examples use: python examples/make_samples.py FOLDER

All of them are made from fixtures/talk.mp4, a drawn face that speaks for 7.7 s.
"""

import shutil
import sys
from pathlib import Path

import soundfile
import torch
from PIL import Image
from torch import Tensor

import avsync

TALK = Path(__file__).parents[1] / "fixtures/talk.mp4"
RATE = 16_000
MANIFESTS = {
    "train.csv": [
        "video,caption,control_file_path",
        *(f"videos/{name}.mp4,a face talks,control.mp4" for name in "abcd"),
    ],
    "mixed.csv": [
        "image_path,video_path,control_file_path",
        *["still.png,,still_control.png"] * 8,
        *(f",videos/{name}.mp4,control.mp4" for name in "abcd"),
    ],
    "faulty.csv": [
        "id,video,audio,control_file_path",
        "good,talk.mp4,,control.mp4",
        "late voice,faulty/late_voice.mp4,,",
        "late sidecar,videos/a.mp4,faulty/late.wav,",
        "late control,videos/b.mp4,,faulty/late_control.mp4",
        "cut off,faulty/cut_off.mp4,,",
        "mute,control.mp4,,",
    ],
}


def edges(frames: Tensor) -> Tensor:
    """Return the outlines of frames [T, 3, H, W], which stand in for a pose or an edge map."""
    red = frames[:, :1].short()
    change = (red - red.roll(1, -1)).abs() + (red - red.roll(1, -2)).abs()
    return (2 * change).clamp(max=255).byte().expand_as(frames)


def make_samples(folder: Path) -> None:
    for inner in ("videos", "uploads", "faulty"):
        (folder / inner).mkdir(parents=True, exist_ok=True)
    for name in ("talk", "uploads/talk", *(f"videos/{name}" for name in "abcd")):
        shutil.copyfile(TALK, folder / f"{name}.mp4")
    for name, rows in MANIFESTS.items():
        (folder / name).write_text("\n".join(rows) + "\n")

    clip = avsync.load_clip(TALK, avsync.ClipSpec(size=(180, 320), sample_rate=RATE))
    frames, voice, control = clip.video, clip.audio[0], edges(clip.video)

    def save(name: str, video: Tensor, audio: Tensor | None = None) -> None:
        rate = None if audio is None else RATE
        avsync.save_clip(folder / name, video, audio, fps=clip.fps, sample_rate=rate)

    save("control.mp4", control)
    Image.fromarray(frames[0].permute(1, 2, 0).numpy()).save(folder / "still.png")
    Image.fromarray(control[0].permute(1, 2, 0).numpy()).save(folder / "still_control.png")
    soundfile.write(folder / "talk.wav", voice, RATE)
    soundfile.write(folder / "new_voice.wav", voice[3 * RATE :], RATE)

    # An edited upload: the speaker between black bars, then a black shot, then a voice-over.
    barred = torch.nn.functional.pad(frames, (0, 0, 30, 30))
    pan = torch.stack([barred[0].flip(0, 1).roll(2 * step, -1) for step in range(90)])
    upload = torch.cat([barred, torch.zeros_like(barred[:30]), pan])
    save("uploads/edited.mp4", upload, voice.repeat(2)[: round(len(upload) / clip.fps * RATE)])

    late = torch.nn.functional.pad(voice, (RATE // 5, 0))[: len(voice)]  # by 200 ms
    save("faulty/late_voice.mp4", frames, late)
    soundfile.write(folder / "faulty/late.wav", late, RATE)
    save("faulty/late_control.mp4", torch.cat([control[[0, 0, 0]], control[:-3]]))
    whole = (folder / "faulty/late_voice.mp4").read_bytes()
    (folder / "faulty/cut_off.mp4").write_bytes(whole[: len(whole) // 2])


if __name__ == "__main__":
    make_samples(Path(sys.argv[1]))
