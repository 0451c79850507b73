"""Draw docs/images/speed.svg from the JSON of `python -m benchmarks.clips --save FILE`."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

COLOURS = ("#2f6fb5", "#c9ced4", "#d97706", "#22804a", "#8e5bb5", "#c0392b")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument(
        "--out", type=Path, default=Path(__file__).parents[1] / "docs/images/speed.svg"
    )
    options = parser.parse_args()
    results = json.loads(options.results.read_text())
    peers = list(next(iter(results.values())))

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "avsync", "font.size": 9})
    figure, axes = plt.subplots(figsize=(9, 3.6), layout="constrained")
    for number, (peer, colour) in enumerate(zip(peers, COLOURS, strict=False)):
        places = [at + (number - (len(peers) - 1) / 2) * 0.14 for at in range(len(results))]
        ratios = [spent[peer] / spent["avsync"] for spent in results.values()]
        axes.bar(places, ratios, 0.13, label=peer, color=colour)
    labels = [name.replace(" of ", "\n").replace("frames, ", "frames,\n") for name in results]
    axes.set_xticks(range(len(results)), labels)
    axes.set_ylabel("CPU time per clip, avsync = 1")
    axes.axhline(1, color=COLOURS[0], linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(ncols=len(peers), frameon=False, loc="outside upper center")
    figure.savefig(options.out, metadata={"Date": None})


if __name__ == "__main__":
    main()
