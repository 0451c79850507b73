"""The base page, charts and previews that all HTML reports share.

A report is one file, with nothing to fetch. Its template extends `report/base.html` and draws with
the macros in `report/charts.html`.
"""

from avsync.report.charts import Bars, Histogram, most_common
from avsync.report.previews import Outline, Preview, Still, look_at, preview
from avsync.report.rendering import duration_text, render, to_jpeg, write_page

__all__ = [
    "Bars",
    "Histogram",
    "Outline",
    "Preview",
    "Still",
    "duration_text",
    "look_at",
    "most_common",
    "preview",
    "render",
    "to_jpeg",
    "write_page",
]
