"""Which records stand in for those that fail."""

import pytest

import avsync
from tests.support.media import video
from tests.support.training import loader, records

SIZES = [(16, 32), (32, 16)]


def rows(wide, missing_tall, good_tall=0):
    files = [video("mp4_25")] * (wide + good_tall) + ["/no/such.mp4"] * missing_tall
    return [
        {"id": n, "video": file, "end": 0.2, "width": 32 if n < wide else 8, "height": 16}
        for n, file in enumerate(files)
    ]


def test_a_bucket_of_missing_files_is_filled_from_the_rest_of_the_manifest():
    bucketed = loader(rows(40, 20), 4, sizes=SIZES, max_failure_rate=0.5)
    batches = list(bucketed)
    assert [len(batch) for batch in batches] == [4] * 15
    assert sum(batch.video.shape[-2:] == (32, 16) for batch in batches) == 5
    assert bucketed.failures["missing_file"] >= 20 * 17


def test_the_one_good_record_of_a_bucket_does_not_fill_its_batches():
    batches = list(loader(rows(12, 7, good_tall=1), 4, sizes=SIZES))
    assert [len(set(batch.ids)) for batch in batches] == [4] * 5


@pytest.mark.parametrize("options", [{}, {"clips_per_visit": 2}], ids=str)
def test_no_batch_repeats_a_record_while_there_is_another(options):
    batches = loader(records(12, missing=range(8)), 4, max_failure_rate=1, **options)
    assert all(sorted(batch.ids) == ["10", "11", "8", "9"] for batch in batches)


def test_one_good_record_among_bad_ones_stops_the_run_by_name():
    with pytest.raises(avsync.FailureBudgetError, match="only 7 was left.*missing_file"):
        list(loader(records(8, missing=range(7)), 4, max_failure_rate=1))


def test_a_tiny_corpus_still_fills_its_batch():
    (batch,) = loader(records(3, missing=[0]), 3)
    assert len(batch) == 3 and set(batch.ids) == {"1", "2"}
