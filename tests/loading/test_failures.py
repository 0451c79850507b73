"""When a run with failing records stops, and what it says if it goes on."""

import logging
from dataclasses import replace
from itertools import islice

import pytest
import torch

import avsync
from avsync import ClipDataset, ClipLoader, Record
from avsync.clips.clip import Failure
from avsync.loading.failures import BrokenRecords
from tests.support.media import video
from tests.support.training import SPEC, loader, records


def charge(counter, index, is_broken):
    counter.charge([index], [Failure(index, "a", "timeout", "slow")] * is_broken, 50)


@pytest.mark.parametrize("options", [{}, {"shuffle": False}, {"rank": 3, "world_size": 4}], ids=str)
def test_nearly_half_missing_stops_the_first_epoch(options):
    missing = [n for n in range(200) if n * 7 % 20 < 9]
    with pytest.raises(
        avsync.FailureBudgetError, match="more than 10%.*max_failure_rate.*missing_file"
    ):
        list(loader(records(200, missing), 4, **options))


def test_a_few_missing_files_at_the_start_of_an_ordered_run_do_not():
    ordered = loader(records(2000, missing=range(20)), 4, shuffle=False)
    assert len(list(islice(ordered, 6))) == 6


def test_a_rate_of_ones_own_replaces_the_default():
    assert len(list(loader(records(20, missing=range(9)), 4, max_failure_rate=0.5))) == 5
    with pytest.raises(avsync.FailureBudgetError, match="more than 10%"):
        list(loader(records(20, missing=range(9)), 4))


def test_records_that_the_spec_filters_out_may_be_half():
    def gated(filtered):
        items = [Record(video("mp4_50"), end=0.1)] * filtered + records(40 - filtered)
        return loader(items, 4, spec=replace(SPEC, fps_tolerance=1))

    assert len(list(accepted := gated(18))) == 10 and set(accepted.failures) == {"frame_rate"}
    with pytest.raises(avsync.FailureBudgetError, match="max_failure_rate=0.5"):
        list(gated(28))


@pytest.mark.parametrize(("every", "stops"), [(10, False), (8, True)])
def test_the_limit_is_a_tenth_in_a_large_corpus(every, stops):
    counter, stopped = BrokenRecords(5000), False
    try:
        for index in range(5000):
            charge(counter, index, index % every == 0)
    except avsync.FailureBudgetError:
        stopped = True
    assert stopped == stops


def test_passing_faults_do_not_add_up_over_epochs():
    counter = BrokenRecords(200)
    for epoch in range(20):  # each record fails once
        for index in range(200):
            charge(counter, index, index % 20 == epoch)
    with pytest.raises(avsync.FailureBudgetError):
        for index in range(200):
            charge(counter, index, index % 4 == 0)


def test_each_epoch_logs_what_failed(caplog):
    caplog.set_level(logging.WARNING, "avsync")
    list(loader(4))
    assert not caplog.messages
    failing = loader(records(6, missing=[2]), endless=True)
    batches = iter(failing)
    list(islice(batches, 6))  # a framework takes an epoch's batches, and asks for no more
    assert [message.splitlines()[0] for message in caplog.messages] == [
        f"In epoch {epoch}, 1 of 6 loads failed and were replaced:" for epoch in (0, 1)
    ]
    assert "1 missing_file, such as /no/such/2.mp4" in caplog.messages[0]


def test_a_dataset_under_a_plain_dataloader_stops_too(caplog):
    def go_through(missing, **options):
        dataset = ClipDataset(records(200, missing), SPEC, **options)
        return [dataset[index] for index in range(len(dataset))]

    torch.manual_seed(0)
    assert len(go_through(range(15))) == 200
    assert len(caplog.messages) == 1 and "replaced: /no/such/0.mp4" in caplog.messages[0]
    with pytest.raises(avsync.FailureBudgetError, match="more than 10%.*missing_file"):
        go_through(range(90))
    assert len(go_through(range(90), max_failure_rate=0.5)) == 200


def test_the_datasets_rate_is_the_loaders_default():
    dataset = ClipDataset(records(20, missing=range(9)), SPEC, max_failure_rate=0.5)
    assert len(list(ClipLoader(dataset, 4))) == 5
