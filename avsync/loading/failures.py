"""Count a run's failed loads, report them, and stop the run when too many fail."""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from avsync.clips.clip import Failure
from avsync.errors import FailureBudgetError, FrameRateError, ShortClipError
from avsync.loading.fetcher import Fetched
from avsync.loading.source import Loaded

_log = logging.getLogger("avsync")

DEFAULT_FAILURE_RATE = 0.5
LEAST_LOADS = 50  # a failure rate over fewer says little
# These records are sound, and the spec leaves them out.
_FILTERED = {FrameRateError.code, ShortClipError.code}
_MOST_BROKEN = 0.1
_BY_CHANCE = 1e-3  # a corpus at the limit would seem so broken at most this often
_UNSEEN, _SOUND, _BROKEN = range(3)


class FailureBudget:
    """Counts failures in the parent process, and raises once their rate is over `max_rate`.

    The rate is that of the records that were drawn. Their replacements are left out of it: they
    come from the same bucket, so a few bad records there would be counted again and again.

    Args:
        max_rate: None raises the first failure as it is.
        planned: Judge the rate over at least this many loads.
    """

    def __init__(self, max_rate: float | None, *, replacing: bool, planned: int = 0) -> None:
        self.counts: Counter[str] = Counter()
        self._max_rate, self._replacing = max_rate, replacing
        self._drawn, self._failed, self._least = 0, 0, max(planned, LEAST_LOADS)
        self._examples: dict[str, str] = {}
        self._unreported: Counter[str] = Counter()
        self._reported_draws = 0

    def charge(self, fetched: Fetched) -> None:
        """Count a batch's loads, and raise if the run cannot go on."""
        lost = [] if self._replacing else fetched.failures
        lost = lost or [place.failures[0] for place in fetched.unfilled]
        self._drawn += len(fetched.keys) + len(lost)
        self._failed += len(fetched.replaced) + len(lost)
        self._unreported.update(failure.code for failure in (*fetched.replaced, *lost))
        for failure in fetched.failures:
            self.counts[failure.code] += 1
            self._examples[failure.code] = failure.message
        if self._max_rate is None:
            if fetched.unfilled:
                raise fetched.unfilled[0].first_error
        elif self._failed > self._max_rate * max(self._drawn, self._least):
            raise self._error(f"which is over max_failure_rate={self._max_rate:g}")
        elif fetched.unfilled and self._replacing:
            others = len(fetched.unfilled[0].failures) - 1
            raise self._error(f"and so did the {others} records that were tried in place of one")
        elif fetched.only_record:
            raise self._error(f"and only {fetched.only_record} was left to fill a batch")

    def report(self, epoch: int) -> None:
        """Log what has failed since the last report, if anything has."""
        failed, drawn = self._unreported, self._drawn - self._reported_draws
        self._unreported, self._reported_draws = Counter(), self._drawn
        if failed:
            causes = "".join(
                f"\n  {count:,} {code}, such as {self._examples[code]}"
                for code, count in failed.most_common()
            )
            outcome = "replaced" if self._replacing else "left out"
            summary = f"{failed.total():,} of {drawn:,} loads failed and were {outcome}"
            _log.warning("In epoch %d, %s:%s", epoch, summary, causes)

    def _error(self, why: str) -> FailureBudgetError:
        code, count = self.counts.most_common(1)[0]
        return FailureBudgetError(
            f"{self._failed} of {self._drawn} loads failed, {why}. The commonest cause is "
            f"{code} ({count}), as in {self._examples[code]}"
        )


class BrokenRecords:
    """Raises once clearly more than `most` of a manifest's records are broken.

    Each record counts once, by its latest load. So later epochs add no evidence against a small
    corpus, and passing faults do not add up over a long run.

    Args:
        most: A share. None is a tenth.
    """

    def __init__(self, records: int, most: float | None = None) -> None:
        self._most = _MOST_BROKEN if most is None else most
        self._latest = np.zeros(records, np.uint8)
        self._tally = [records, 0, 0]  # of each outcome
        self._causes: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._logged: set[str] = set()

    def charge(self, loaded: Iterable[int], failures: Sequence[Failure], least: int) -> None:
        """Note which records were loaded and which failed, and raise if too many are broken.

        Args:
            least: Judge the share as if at least this many records had been seen.
        """
        broken = [failure for failure in failures if failure.code not in _FILTERED]
        outcomes = dict.fromkeys(chain(loaded, (failure.index for failure in failures)), _SOUND)
        for failure in broken:
            outcomes[failure.index] = _BROKEN
            self._causes[failure.code] += 1
            self._examples[failure.code] = failure.message
        for index, outcome in outcomes.items():
            self._tally[self._latest[index]] -= 1
            self._tally[outcome] += 1
            self._latest[index] = outcome
        count, seen = self._tally[_BROKEN], self._tally[_BROKEN] + self._tally[_SOUND]
        if broken and _chance_of(count, max(seen, least), self._most) < _BY_CHANCE:
            code, _ = self._causes.most_common(1)[0]
            raise FailureBudgetError(
                f"{count:,} of the {seen:,} records tried so far are broken, which is clearly more "
                f"than {self._most:.0%}. Mend them or leave them out, as `avsync check` does, or "
                f"raise max_failure_rate to train on the others. The commonest cause is {code}, "
                f"as in {self._examples[code]}"
            )

    def charge_sample(self, sample: Loaded) -> None:
        """Note a sample that was asked for by its index, and log the first failure of each cause.

        The caller's order is unknown, so only the replacements count: they are drawn at random.
        """
        for failure in sample.failures:
            if failure.code not in self._logged:
                self._logged.add(failure.code)
                _log.warning("Records that fail like this one are replaced: %s", failure.message)
        if sample.failures and sample.index is not None:
            self.charge([sample.index], sample.failures[1:], min(len(self._latest), LEAST_LOADS))


def _chance_of(broken: int, seen: int, share: float) -> float:
    """Return Chernoff's bound on the chance of so many broken records, if `share` of all are."""
    if broken <= share * seen or not share:
        return float(broken <= share * seen)
    outcomes = (broken, share), (seen - broken, 1 - share)
    return math.exp(-sum(n * math.log(n / (chance * seen)) for n, chance in outcomes if n))
