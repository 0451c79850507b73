from pathlib import Path

import pytest

from benchmarks import harness
from benchmarks.soak import soak


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="reads Linux's /proc")
def test_memory_descriptors_and_threads_level_off(tmp_path):
    usages, failures = harness.fresh(soak, tmp_path, 5000, {"num_workers": 1})
    assert failures.total() > 400
    assert {"missing_file", "truncated", "corrupt", "no_audio", "timeout"} <= set(failures)
    *_, before, _, last = usages
    assert last.megabytes - before.megabytes < 15
    assert last.descriptors <= before.descriptors + 2 and last.threads <= before.threads + 2
