import re
import runpy
import sys

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image

from fixtures.synckit.signals import render_audio, render_frame
from tests.support.faces import REAL, require_face_models, smallest_real_videos
from tests.support.media import ROOT, SEED, heard_at, load, png, video
from tests.support.training import torchrun


@pytest.mark.slow
def test_training_on_two_ranks_resumes_exactly(tmp_path):
    rows = [f"{n},{video('mp4_25')},{video('mp4_50')}" for n in range(8)]
    (tmp_path / "train.csv").write_text("\n".join(["id,video,control_file_path", *rows]))

    def train(checkpoint, steps, workers):
        flags = [f"--checkpoint={checkpoint}", f"--steps={steps}", f"--workers={workers}"]
        lines = torchrun(tmp_path, ROOT / "examples/train.py", "train.csv", *flags)
        return [line for line in lines if line.startswith("rank")]

    unbroken = train("whole.pt", 5, 0)
    assert sorted(train("parts.pt", 3, 1) + train("parts.pt", 5, 0)) == sorted(unbroken)
    first_epoch = "".join(line.partition("[")[2] for line in unbroken if int(line.split()[3]) <= 2)
    assert sorted(filter(str.isdigit, first_epoch)) == list("01234567")
    whole, parts = (torch.load(tmp_path / name)["model"] for name in ("whole.pt", "parts.pt"))
    torch.testing.assert_close(whole, parts, atol=0, rtol=0)


@pytest.mark.slow
def test_a_control_model_trains_on_images_and_videos_and_resumes_exactly(tmp_path):
    (tmp_path / "still.png").write_bytes(png(render_frame(1)))
    rows = [f"still{n},still.png,,still.png" for n in range(12)]
    rows += [f"video{n},,{video('mp4_25')},{video('mp4_50')}" for n in range(4)]
    header = "id,image_path,video_path,control_file_path"
    (tmp_path / "train.csv").write_text("\n".join([header, *rows]))

    def train(checkpoint, steps):
        flags = [f"--checkpoint={checkpoint}", f"--steps={steps}", "--workers=0"]
        lines = torchrun(tmp_path, ROOT / "examples/train_control.py", "train.csv", *flags)
        return [line for line in lines if line.startswith("rank")]

    unbroken = train("whole.pt", 6)
    assert sorted(train("parts.pt", 2) + train("parts.pt", 6)) == sorted(unbroken)
    shapes = {re.search(r" (\d+x\d+x\d+) \['([a-z]+)", line).groups() for line in unbroken}
    assert shapes == {("1x48x80", "still"), ("1x96x160", "still"), ("9x48x80", "video")}
    assert not any("still" in line and "video" in line for line in unbroken)
    whole, parts = (torch.load(tmp_path / name)["model"] for name in ("whole.pt", "parts.pt"))
    torch.testing.assert_close(whole, parts, atol=0, rtol=0)


def test_a_still_is_driven_by_speech(tmp_path, monkeypatch):
    Image.new("RGB", (300, 400), "white").save(tmp_path / "still.png")
    wave = render_audio(SEED, 16_000, 0, 36_000, 1)[0] * (np.arange(36_000) >= 16_000)
    soundfile.write(tmp_path / "speech.wav", wave, 16_000)
    files = [str(tmp_path / name) for name in ("still.png", "speech.wav", "out.mp4")]
    monkeypatch.setattr(sys, "argv", ["", *files])
    runpy.run_path(ROOT / "examples/drive_still.py", run_name="__main__")
    result = load(tmp_path / "out.mp4")
    assert heard_at(result.audio[:, 24_000:]) == pytest.approx(1.5, abs=1e-4)
    mouths = (result.video[:, 0] < 128).sum((1, 2))
    assert (mouths > 2 * mouths[0]).tolist() == [False] * 25 + [True] * 32


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.skipif(not REAL, reason="AVSYNC_TEST_REAL is not set")
def test_the_syncnet_learns_from_raw_videos(tmp_path, monkeypatch, capsys):
    require_face_models()
    (tmp_path / "uploads.txt").write_text("\n".join(map(str, smallest_real_videos(12))))
    flags = [f"--out={tmp_path / 'curated'}", "--steps=60", "--workers=0"]
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "uploads.txt"), *flags])
    runpy.run_path(str(ROOT / "examples/syncnet.py"), run_name="__main__")
    first, *_, last = map(float, re.findall(r"loss ([\d.]+)", capsys.readouterr().out))
    assert last < 0.9 * first
