"""NaN differs from itself, but a store whose spec fills with NaN is still the same store."""

import pytest

import avsync
from avsync import ArrayTrack, ClipDataset, ClipSpec, FeatureDataset, Record, write_features
from tests.support.media import video


def spec(fill):
    track = ArrayTrack(align="frame", fill=float(fill), shape=(2,))
    return ClipSpec(num_frames=4, size=(16, 16), tracks={"points": track})


def write(folder, fill):
    dataset = ClipDataset([Record(video("mp4_25"), end=0.32)], spec(fill))
    return write_features(dataset, folder, {"points": lambda batch: batch.tracks["points"]})


def test_a_store_with_a_nan_fill_is_continued(tmp_path):
    assert write(tmp_path, "nan").written == 2
    again = write(tmp_path, "nan")
    assert (again.kept, again.written) == (2, 0)
    store = FeatureDataset(tmp_path, spec=spec("nan"))
    assert [bool(sample["points"].isnan().all()) for sample in store] == [True, True]


@pytest.mark.parametrize(("first", "second"), [("nan", "0.0"), ("0.0", "nan")])
def test_a_store_with_another_fill_is_refused(tmp_path, first, second):
    write(tmp_path, first)
    with pytest.raises(avsync.StateError, match=f"fill was {first} and is {second}"):
        write(tmp_path, second)
