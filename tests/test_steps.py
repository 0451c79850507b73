"""Whatever steps a record goes through, each frame keeps its own tracks and sound.

`AVSYNC_TEST_CHAINS=0:2000` runs that range of seeds. A failure's message tells its whole chain.
"""

import os
import shutil
from collections import Counter

import pytest

from tests.support.faults import run_jobs_in_this_process
from tests.support.steps.chains import CROPPED_OUT, REFUSED, Chain
from tests.support.steps.records import Studio

SEEDS = range(*map(int, os.environ.get("AVSYNC_TEST_CHAINS", "0:40").split(":")))
ENOUGH_FOR_SHARES = 40


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*loads failed")
def test_every_part_stays_with_its_frame_or_the_step_is_refused(tmp_path_factory, monkeypatch):
    run_jobs_in_this_process(monkeypatch)
    for step in ("auditing", "curating"):  # their reports take longer than their work
        monkeypatch.setattr(f"avsync.{step}.run.write_report", lambda *_: None)
    studio, outcomes, faults = Studio(tmp_path_factory.mktemp("media")), Counter(), []
    for seed in SEEDS:
        folder = tmp_path_factory.mktemp("chain")
        chain = Chain(seed, studio, folder)
        try:
            outcomes[chain.run()] += 1
            shutil.rmtree(folder)
        except Exception as error:
            faults.append("\n  ".join(map(str, [*chain.story, f"FAULT {error!r}"])))
    print(dict(outcomes))
    assert not faults, f"{len(faults)} chains failed:\n" + "\n".join(faults[:10])
    if len(SEEDS) >= ENOUGH_FOR_SHARES:
        assert outcomes[REFUSED] <= len(SEEDS) / 3 and outcomes[CROPPED_OUT] <= len(SEEDS) / 20
