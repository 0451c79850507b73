"""Run a job on every record: in killable workers, here or on Ray, resuming where it stopped."""

from avsync.jobs.job import Job, Row
from avsync.jobs.ledger import Ledger
from avsync.jobs.run import Progress, Results, Runner, run_job

__all__ = ["Job", "Ledger", "Progress", "Results", "Row", "Runner", "run_job"]
