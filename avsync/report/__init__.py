"""What all HTML reports share. Each report is one file, with nothing to fetch.

A report's template extends `report/base.html` and draws with the macros in `report/charts.html`.
"""

from avsync.report.charts import Bars, Histogram, most_common
from avsync.report.rendering import duration_text, render, to_jpeg, write_page

__all__ = ["Bars", "Histogram", "duration_text", "most_common", "render", "to_jpeg", "write_page"]
