"""`ClipLoader` does not call a dataset's `__getitem__`, and says so to those who override it."""

import pytest

from avsync import ClipDataset, ClipLoader, ClipSpec, SpecError
from tests.support.media import video


class Overriding(ClipDataset):
    def __getitem__(self, index):
        return super().__getitem__(index)


class InheritingTheOverride(Overriding):
    pass


class Extending(ClipDataset):
    def describe(self):
        return f"{len(self)} clips"


def batch_sizes(dataset_class):
    dataset = dataset_class([video("mp4_25")] * 2, ClipSpec(num_frames=2, size=(16, 16)))
    return [len(batch) for batch in ClipLoader(dataset, 2)]


@pytest.mark.parametrize("dataset_class", [Overriding, InheritingTheOverride])
def test_an_overridden_getitem_is_an_error_that_names_the_transform_hook(dataset_class):
    with pytest.raises(SpecError, match="transform"):
        batch_sizes(dataset_class)


@pytest.mark.parametrize("dataset_class", [ClipDataset, Extending])
def test_other_datasets_load(dataset_class):
    assert batch_sizes(dataset_class) == [2]
