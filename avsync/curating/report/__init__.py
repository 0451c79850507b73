"""The page that shows what `curate` kept and dropped."""

from avsync.curating.report.page import write_report

__all__ = ["write_report"]
