"""The bar charts of the whole corpus, each with its title."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from avsync.auditing.audit import Audit
from avsync.jobs.stored import StoredTable
from avsync.report import Bars, Histogram, most_common

_OFFSET_EDGES = (-300, -100, -40, 40, 100, 300)


def distributions(audit: Audit, results: StoredTable) -> Iterator[tuple[str, Bars]]:
    """Yield the title and the bars of each chart."""
    rates: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    durations = Histogram((2, 5, 10, 30, 120, 600))
    starts = Histogram(_OFFSET_EDGES)
    for row in results.rows(["fps", "width", "height", "duration", "audio_start"]):
        if row["fps"] is not None:
            rates[f"{row['fps']:.5g}"] += 1
            sizes[f"{row['width']} × {row['height']}"] += 1
        if row["duration"] is not None:
            durations.add(row["duration"])
        if row["audio_start"] is not None:
            starts.add(1000 * row["audio_start"])
    yield "Frame rate (fps)", most_common(rates)
    yield "Size (width × height)", most_common(sizes)
    yield "Duration (s)", durations.bars()
    if any(starts.counts):
        yield "Sound starts after the picture (ms)", starts.bars()
    if audit.lipsync:
        yield from _lip_distributions(results)


def _lip_distributions(results: StoredTable) -> Iterator[tuple[str, Bars]]:
    verdicts: Counter[str] = Counter()
    offsets = Histogram(_OFFSET_EDGES)
    for row in results.rows(["lip_verdict", "lip_offset_ms"]):
        verdicts[(row["lip_verdict"] or "not measured").replace("_", " ")] += 1
        if row["lip_offset_ms"] is not None:
            offsets.add(row["lip_offset_ms"])
    yield "Lips, before correction (records)", most_common(verdicts)
    yield "Voice is later than the lips (ms)", offsets.bars()
