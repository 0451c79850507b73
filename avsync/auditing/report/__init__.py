"""report.html: one file, with nothing to fetch."""

from avsync.auditing.report.page import write_report

__all__ = ["write_report"]
