"""How a set of samples uses a codebook."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avsync.clips.clip import Failure
from avsync.errors import CorruptMediaError, ManifestError, RecordError, UnsupportedMediaError
from avsync.features.store import FeatureStore
from avsync.fields import checked, whole


class CodeReport:
    """Grows sample by sample.

    Attributes:
        samples, codes: How many were counted.
        least, greatest: The range of all codes. None until there is one.
        usage: How often each entry of the codebook occurs.
        outside: For each sample with codes that are not in the codebook, how many it has.
        failures: The samples that could not be counted.
        unwritten: The samples that a store planned and does not hold.
    """

    def __init__(self, codebook_size: int) -> None:
        self.codebook_size: int = checked("codebook_size", codebook_size, whole(1))
        self.samples = self.codes = self.unwritten = 0
        self.least: int | None = None
        self.greatest: int | None = None
        self.usage = np.zeros(self.codebook_size, np.int64)
        self.outside: dict[int, int] = {}
        self.failures: list[Failure] = []

    def add(self, index: int, codes: NDArray[Any], name: str) -> None:
        values, counts = np.unique(as_codes(codes, name), return_counts=True)
        inside = (values >= 0) & (values < self.codebook_size)
        self.usage[values[inside]] += counts[inside]
        if not inside.all():
            self.outside[index] = int(counts[~inside].sum())
        seen = [int(values[0]), int(values[-1]), self.least, self.greatest]
        ends = [code for code in seen if code is not None]
        self.least, self.greatest = min(ends), max(ends)
        self.samples, self.codes = self.samples + 1, self.codes + codes.size

    @property
    def used(self) -> int:
        """The entries of the codebook that occur."""
        return int(np.count_nonzero(self.usage))

    @property
    def perplexity(self) -> float:
        """The size of an evenly used codebook that would carry as much information."""
        shares = self.usage[self.usage > 0] / max(1, self.usage.sum())
        return float(np.exp(-(shares * np.log(shares)).sum())) if len(shares) else 0.0

    @property
    def passed(self) -> bool:
        return bool(self.samples) and not (self.outside or self.failures or self.unwritten)

    def as_json(self) -> dict[str, Any]:
        names = ("passed", "samples", "codes", "least", "greatest", "codebook_size", "used")
        return {name: getattr(self, name) for name in names} | {
            "perplexity": self.perplexity,
            "codes_outside": sum(self.outside.values()),
            "samples_outside": list(self.outside),
            "unwritten": self.unwritten,
            "failures": list(map(asdict, self.failures)),
        }

    def __repr__(self) -> str:
        return (
            f"CodeReport({self.samples:,} samples, codes {self.least} to {self.greatest}, "
            f"{self.used:,} of {self.codebook_size:,} used, {sum(self.outside.values()):,} "
            f"outside, {len(self.failures):,} failed)"
        )


def as_codes(array: NDArray[Any], name: str) -> NDArray[np.int64]:
    """Some tools save their codes as floats, which is harmless while they are whole."""
    if array.size and array.dtype.kind in "iuf":
        with np.errstate(invalid="ignore"):
            codes = array.astype(np.int64)
        if (codes == array).all():
            return codes
    raise UnsupportedMediaError(
        f"it holds {array.dtype} {list(array.shape)}, which is not whole-number codes. "
        "Check the feature's name, and the encoder.",
        name,
    )


def check_store(
    store: FeatureStore,
    codebook_size: int,
    feature: str = "video_codes",
    max_samples: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> CodeReport:
    """Count the codes in `feature`, and read every other feature too."""
    if feature not in store.features:
        raise ManifestError(
            f"it has no feature {feature!r}. Name the one that holds the codes (--feature): "
            f"{', '.join(store.features)}.",
            store.folder,
        )
    report = CodeReport(codebook_size)
    report.unwritten = store.unwritten
    indices = store.indices[:max_samples].tolist()
    for done, index in enumerate(indices, 1):
        try:
            arrays, _ = store.read(index)
            for name, array in arrays.items():
                if array.dtype.kind == "f" and not np.isfinite(array).all():
                    raise CorruptMediaError(
                        "it holds NaN or infinity. Check the encoder's precision.",
                        store.path(name, index),
                    )
            report.add(index, arrays[feature], store.path(feature, index))
        except RecordError as error:
            report.failures.append(Failure.of(index, error.source or "", error))
        progress(done, len(indices))
    return report
