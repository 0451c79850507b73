import datetime
import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from avsync.manifests import cells

TIMES = {
    "1.5": 1.5,
    " +2. ": 2,
    ".5": 0.5,
    "1e2": 100,
    "1,5": 1.5,
    "\N{MINUS SIGN}0.25": -0.25,
    "02:03": 123,
    "90:00": 5400,
    "-0:01,5": -1.5,
    "1:00:07.1": 3607.1,
    "1,200.5": 1200.5,
    "1.200,5": 1200.5,
    "1,200,300": 1200300,
    "1\N{NO-BREAK SPACE}200,5": 1200.5,
    "2.5 s": 2.5,
    " ": None,
    "NaN": None,
    "n/a": None,
    "#N/A": None,
}


def test_times_in_every_form_may_share_a_column():
    column = pa.array(["before", *TIMES]).slice(1)
    assert cells.seconds(column).to_pylist() == list(TIMES.values())
    objects = [datetime.timedelta(seconds=1.5), Decimal("2.25"), 3, "0:04", math.nan, None]
    assert cells.seconds(objects).to_pylist() == [1.5, 2.25, 3, 4, None, None]
    assert cells.seconds(pa.array([math.nan, 0.5], pa.float32())).to_pylist() == [None, 0.5]


@pytest.mark.parametrize("bad", ["1,2,3", "inf", "0x1", "1_0", "1:60:00", "1:75", "1e9", "1,234"])
def test_the_first_bad_time_is_named(bad):
    with pytest.raises(cells.BadCell, match=bad) as caught:
        cells.seconds(pa.array(["1", None, "0:02", bad, "soon"]))
    assert caught.value.row == 3


@pytest.mark.parametrize(("other", "doubtful"), [("1.5", "1,200"), ("1,5", "1.200")])
def test_a_mark_that_other_cells_use_for_thousands_is_not_guessed(other, doubtful):
    assert cells.seconds([doubtful], decimal_comma=True).to_pylist() == [1.2]
    with pytest.raises(cells.BadCell, match="decimal or a thousands"):
        cells.seconds([other, doubtful], decimal_comma=True)


def test_crops_as_text_and_as_lists():
    box = [0, 0.5, 1, 1]
    written = ["[0, 0.5, 1.0,1]", "(0, .5, 1, 1,)", "0,0.5,1,1", '["0", "0.5", "1", "1"]']
    for column in (pa.array(written), pa.array([box] * 4), [box, np.array(box), *written[:2]]):
        assert cells.crops(column).to_pylist() == [box] * 4
    for bad in ("[0, 0, 1]", "[0, 0, 1, 2]", "[0.5, 0, 0.5, 1]", "[0, 0, 1, x]", "[]"):
        with pytest.raises(cells.BadCell, match="left, top") as caught:
            cells.crops(pa.array([written[0], None, bad]))
        assert caught.value.row == 2


@pytest.mark.parametrize("odd", ["007", "1234567890123456", "1.2.3", "1/2", ".5", "5.", "-07", "x"])
def test_only_plain_numbers_become_numbers(odd):
    def parsed(*chunks):
        column = pa.chunked_array(chunks, pa.large_string())
        return cells.numbers_or_text(column, decimal_comma=False).to_pylist()

    assert parsed(["1", None], [" -2.5"]) == [1, None, -2.5]
    assert parsed(["NA", "1"], ["\N{MINUS SIGN}2", "n/a"]) == [None, 1, -2, None]
    assert parsed(["1"], [odd]) == ["1", odd]
