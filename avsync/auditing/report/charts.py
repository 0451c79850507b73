"""Small inline SVG and HTML figures."""

from __future__ import annotations

import base64
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape
from itertools import pairwise

import numpy as np

from avsync.auditing.report.evidence import Evidence, Span
from avsync.content.lipsync import LipSync

_MOST_BARS = 7


def bars(title: str, counts: Iterable[tuple[str, int]]) -> str:
    rows = list(counts)
    largest = max((count for _, count in rows), default=0) or 1
    body = "".join(
        f'<span>{escape(label)}</span><i><b style="width:{100 * count / largest:.1f}%"></b></i>'
        f"<span>{count:,}</span>"
        for label, count in rows
    )
    return f'<figure><figcaption>{title}</figcaption><div class="bars">{body}</div></figure>'


def commonest(title: str, counts: Counter[str]) -> str:
    top = counts.most_common(_MOST_BARS)
    rest = counts.total() - sum(count for _, count in top)
    return bars(title, top + [("others", rest)] * bool(rest))


class Histogram:
    """Fixed edges, so that two reports can be compared."""

    def __init__(self, edges: Sequence[float]) -> None:
        self._edges, self.counts = edges, [0] * (len(edges) + 1)

    def add(self, value: float) -> None:
        self.counts[bisect_right(self._edges, value)] += 1

    def chart(self, title: str) -> str:
        between = (f"{low:g} to {high:g}" for low, high in pairwise(self._edges))
        labels = [f"under {self._edges[0]:g}", *between, f"{self._edges[-1]:g} or more"]
        return bars(title, zip(labels, self.counts, strict=True))


def filmstrip(evidence: Evidence) -> str:
    def cell(time: float, jpeg: bytes | None) -> str:
        if jpeg is None:
            return f'<div><div class="broken">damaged</div>{time:.2f} s</div>'
        source = "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()
        return f'<div><img alt="The frame at {time:.2f} s" src="{source}">{time:.2f} s</div>'

    return f'<div class="strip">{"".join(cell(*frame) for frame in evidence.frames)}</div>'


def _ticks(low: float, high: float) -> list[float]:
    rough = (high - low) / 8
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * n for n in (1, 2, 5, 10) if power * n >= rough)
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def timelines(evidence: Evidence) -> str:
    """Where each stream has data, on the video's clock."""
    spans = [span for lane in evidence.lanes.values() for span in lane]
    low, high = min(start for start, _ in spans), max(end for _, end in spans)
    bottom = 22 * len(evidence.lanes)

    def x(time: float) -> float:
        return 90 + 880 * (time - low) / (high - low)

    def box(span: Span, top: float, height: float, kind: str) -> str:
        return (
            f'<rect class="{kind}" x="{x(span[0]):.1f}" y="{top}" height="{height}" '
            f'width="{max(1, x(span[1]) - x(span[0])):.1f}">'
            f"<title>{kind}: {span[0]:.3f} to {span[1]:.3f} s</title></rect>"
        )

    parts = []
    for row, (name, lane) in enumerate(evidence.lanes.items()):
        parts.append(f'<text x="82" y="{22 * row + 14}" text-anchor="end">{escape(name)}</text>')
        parts.append(box((low, high), 22 * row + 2, 16, "missing"))
        parts += [box(span, 22 * row + 2, 16, "present") for span in lane]
    parts += [box(span, 2, 16, "stall") for span in evidence.stalls]
    parts += [box(evidence.segment, 1, bottom - 2, "segment")] if evidence.segment else []
    for tick in _ticks(low, high):
        parts.append(
            f'<text x="{x(tick):.1f}" y="{bottom + 13}" text-anchor="middle">{tick:g} s</text>'
        )
    return _svg("Stream timelines", 1000, bottom + 18, parts)


def _svg(label: str, width: int, height: int, parts: list[str]) -> str:
    frame = f'role="img" aria-label="{label}" viewBox="0 0 {width} {height}"'
    return f"<svg {frame}>{''.join(parts)}</svg>"


def _plot(
    title: str, first: float, last: float, unit: str, *lines: tuple[str, Sequence[float]]
) -> str:
    parts = []
    for tick in _ticks(first, last):
        x = 25 + 450 * (tick - first) / (last - first)
        parts.append(
            f'<line class="{"zero" if tick == 0 else "grid"}" x1="{x:.1f}" x2="{x:.1f}" y2="104"/>'
        )
        parts.append(f'<text x="{x:.1f}" y="118" text-anchor="middle">{tick:g}</text>')
    for kind, values in lines:
        ys = 100 - 96 * (np.array(values) - min(values)) / (np.ptp(values) or 1)
        xs = np.linspace(25, 475, len(values))
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
        parts.append(f'<polyline class="{kind}" points="{points}"/>')
    chart = _svg("Chart", 500, 124, parts)
    return f"<figure><figcaption>{title} ({unit})</figcaption>{chart}</figure>"


def lip_plots(result: LipSync) -> str:
    plots = []
    if len(result.lags_ms) > 1:
        lags, title = result.lags_ms, "Match against how late the sound is"
        plots.append(_plot(title, lags[0], lags[-1], "ms", ("sound", result.lag_scores)))
    if len(result.mouth_trace) > 1:
        end = result.trace_start_s + (len(result.mouth_trace) - 1) / result.trace_rate
        title = '<span class="mouth">Mouth opening</span> over <span class="sound">loudness</span>'
        lines = ("sound", result.audio_trace), ("mouth", result.mouth_trace)
        plots.append(_plot(title, result.trace_start_s, end, "s", *lines))
    return f'<div class="pair">{"".join(plots)}</div>'
