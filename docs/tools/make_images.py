"""Draw the manual's pictures from the fixtures: python -m docs.tools.make_images

It needs the `bench` and `integration` extras, and Chromium.
"""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from playwright.sync_api import sync_playwright

import avsync
from examples.make_samples import TALK, make_samples

IMAGES = Path(__file__).parents[1] / "images"
BLUE, ORANGE, GREY = "#2563a8", "#c2570c", "#777777"
WIDTH = 1000  # of the browser, in pixels


def draw_time_model() -> None:
    plan = avsync.load_clip(TALK, avsync.ClipSpec(num_frames=5, fps=16), start=1.02).plan
    around = avsync.load_clip(TALK, avsync.ClipSpec(num_frames=13), start=0.94)
    start, end = float(plan.start), float(plan.end)
    plt.rcParams.update({"font.size": 11, "svg.hashsalt": "avsync"})
    figure, axes = plt.subplots(figsize=(9, 3.9), layout="constrained")

    for index, time in zip(around.plan.frame_indices, around.plan.frame_times, strict=True):
        colour = ORANGE if index in plan.frame_indices else GREY
        axes.plot(float(time), 3, "s", color=colour, markersize=9)
        axes.text(float(time), 3.2, index, color=colour, ha="center")
    for number, time in enumerate(plan.frame_times):
        tick = start + number / 16
        axes.plot(tick, 2, "o", color=ORANGE)
        axes.text(tick + 0.004, 1.75, f"tick {number}", color=ORANGE)
        arrow = {"arrowstyle": "->", "color": ORANGE, "shrinkB": 6}
        axes.annotate("", (float(time), 3), (tick, 2), arrowprops=arrow)

    wave = around.audio[0, ::4].numpy()
    times = float(around.plan.start) + np.arange(len(wave)) * 4 / around.sample_rate
    wave, inside = 0.8 + 0.5 * wave / abs(wave).max(), (times >= start) & (times < end)
    axes.plot(times, wave, color="#bbbbbb", linewidth=0.5)
    axes.plot(times[inside], wave[inside], color=BLUE, linewidth=0.6)
    axes.annotate("", (start, 0.15), (end, 0.15), arrowprops={"arrowstyle": "<->", "color": BLUE})
    axes.text((start + end) / 2, -0.12, f"{plan.audio.count:,} samples", color=BLUE, ha="center")
    for edge, label in ((start, "start"), (end, "end")):
        axes.vlines(edge, -0.2, 2.8, color=BLUE, linestyle="dashed", linewidth=0.8)
        axes.text(edge, -0.5, f"{label}: {edge:g} s", color=BLUE, ha="center")

    rows = ["source frames\n29.97 fps", "the clip's ticks\n16 fps", "sound\n16 kHz"]
    axes.set(yticks=[3, 2, 0.8], yticklabels=rows, ylim=(-0.65, 3.5))
    axes.set_xlabel("seconds from the video's first frame")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    figure.savefig(IMAGES / "time-model.svg", metadata={"Date": None})


def photograph_reports() -> None:
    spec = avsync.ClipSpec.preset("infinitetalk")
    checked = avsync.check("faulty.csv", "report", spec, lipsync=True).report
    curated = avsync.curate("uploads", "curated").report
    with sync_playwright() as driver:
        program = shutil.which("chromium")
        browser = driver.chromium.launch(executable_path=program, args=["--disable-quic"])
        page = browser.new_page(offline=True, viewport={"width": WIDTH, "height": 1200})

        def save_top(report: Path, next_heading: str, name: str) -> None:
            page.goto(report.absolute().as_uri())
            page.wait_for_timeout(3000)  # for the videos' first frames
            height = page.get_by_role("heading", name=next_heading).bounding_box()["y"] - 10
            page.screenshot(
                path=IMAGES / name, clip={"x": 0, "y": 0, "width": WIDTH, "height": height}
            )

        save_top(curated, "The kept segments", "curate-report.png")
        save_top(checked, "The corpus", "check-report.png")
        page.get_by_role("row").filter(has_text="late voice").screenshot(
            path=IMAGES / "check-record.png"
        )


def main() -> None:
    draw_time_model()
    clip = ["clip", TALK, "--num-frames=81", "--fps=25", "--start=1", "--size=256x256"]
    subprocess.run([sys.executable, "-m", "avsync", *clip, "-o", IMAGES / "clip.png"], check=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        make_samples(Path(folder))
        photograph_reports()


if __name__ == "__main__":
    main()
