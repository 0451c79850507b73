"""The check's report.html."""

from avsync.auditing.report.page import write_report

__all__ = ["write_report"]
