"""The charts of the whole corpus, counted piece by piece."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from avsync.auditing.audit import Audit
from avsync.auditing.report import charts

_OFFSET_EDGES = (-300, -100, -40, 40, 100, 300)


def distributions(audit: Audit) -> Iterator[str]:
    rates: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    durations = charts.Histogram((2, 5, 10, 30, 120, 600))
    starts = charts.Histogram(_OFFSET_EDGES)
    for row in audit._rows(["fps", "width", "height", "duration", "audio_start"]):
        if row["fps"] is not None:
            rates[f"{row['fps']:.5g}"] += 1
            sizes[f"{row['width']} × {row['height']}"] += 1
        if row["duration"] is not None:
            durations.add(row["duration"])
        if row["audio_start"] is not None:
            starts.add(1000 * row["audio_start"])
    yield charts.commonest("Frame rate (fps)", rates)
    yield charts.commonest("Size (width × height)", sizes)
    yield durations.chart("Duration (s)")
    if any(starts.counts):
        yield starts.chart("Sound starts after the picture (ms)")
    if audit.lipsync:
        yield from _lip_distributions(audit)


def _lip_distributions(audit: Audit) -> Iterator[str]:
    verdicts: Counter[str] = Counter()
    offsets = charts.Histogram(_OFFSET_EDGES)
    for result in (line["lipsync"] for line in audit):
        verdicts[result["verdict"]] += 1
        if result["verdict"] != "undetermined":
            offsets.add(result["offset_ms"])
    yield charts.commonest("Lip sync", verdicts)
    yield offsets.chart("Voice is later than the lips (ms)")
