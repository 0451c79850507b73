"""Run a job on every record: in killable workers, here or on Ray, resuming where it stopped."""

from avsync.corpus.running.job import Job, Row
from avsync.corpus.running.ledger import Ledger
from avsync.corpus.running.run import Progress, Results, Runner, run_job

__all__ = ["Job", "Ledger", "Progress", "Results", "Row", "Runner", "run_job"]
