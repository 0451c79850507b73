"""Count failures in the parent, and stop a run that is mostly failing."""

from __future__ import annotations

from collections import Counter

from avsync.errors import FailureBudgetError
from avsync.loading.workers import Loaded

_FAIR_TRIAL = 50  # loads; a rate over fewer says little


class FailureBudget:
    def __init__(self, max_rate: float | None, *, replacing: bool) -> None:
        """Without a `max_rate`, the first failure is raised as it is."""
        self.counts: Counter[str] = Counter()
        self._max_rate, self._replacing = max_rate, replacing
        self._tried = 0
        self._examples: dict[str, str] = {}

    def charge(self, loaded: Loaded) -> None:
        self._tried += loaded.samples + len(loaded.failures)
        for failure in loaded.failures:
            self.counts[failure.code] += 1
            self._examples[failure.code] = failure.message
        if self._max_rate is None:
            if loaded.unfilled:
                raise loaded.unfilled[0].first_error
        elif self.counts.total() > self._max_rate * max(self._tried, _FAIR_TRIAL):
            raise self._error(f"which is over max_failure_rate={self._max_rate:g}")
        elif loaded.unfilled and self._replacing:
            raise self._error(f"{len(loaded.unfilled[0].failures)} of them in a row")

    def _error(self, why: str) -> FailureBudgetError:
        code, count = self.counts.most_common(1)[0]
        return FailureBudgetError(
            f"{self.counts.total()} of {self._tried} loads failed, {why}. The commonest cause is "
            f"{code} ({count}), as in {self._examples[code]}"
        )
