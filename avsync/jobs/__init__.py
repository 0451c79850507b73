"""Run a job on every record: in killable workers, here or on Ray, resuming where it stopped."""

from avsync.jobs.job import Job, Part, Row, SplittingJob
from avsync.jobs.ledger import Ledger
from avsync.jobs.run import Progress, Results, Runner, run_job

__all__ = [
    "Job",
    "Ledger",
    "Part",
    "Progress",
    "Results",
    "Row",
    "Runner",
    "SplittingJob",
    "run_job",
]
