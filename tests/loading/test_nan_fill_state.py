"""NaN differs from itself, but a run whose spec fills with NaN is still the same run."""

import json

import pytest

import avsync
from avsync import ArrayTrack, ClipDataset, ClipLoader, ClipSpec, Record
from tests.support.media import video


def loader(fill):
    track = ArrayTrack(align="frame", fill=float(fill), shape=(2,))
    spec = ClipSpec(num_frames=4, size=(16, 16), tracks={"points": track})
    return ClipLoader(ClipDataset([Record(video("mp4_25"), id=n) for n in range(6)], spec), 2)


def windows(batches):
    return [(batch.ids, [plan.start for plan in batch.plans]) for batch in batches]


@pytest.mark.parametrize("through_json", [False, True], ids=["as it is", "through JSON"])
def test_a_state_with_a_nan_fill_resumes(through_json):
    original, resumed = loader("nan"), loader("nan")
    batches = iter(original)
    assert next(batches).tracks["points"].isnan().all()
    state = original.state_dict()
    resumed.load_state_dict(json.loads(json.dumps(state)) if through_json else state)
    rest = windows(batches)
    assert len(rest) == 2 and windows(resumed) == rest


@pytest.mark.parametrize(("saved", "now"), [("nan", "0.0"), ("0.0", "nan")])
def test_a_state_with_another_fill_is_refused(saved, now):
    with pytest.raises(avsync.StateError, match=f"fill was {saved} and is {now}"):
        loader(now).load_state_dict(loader(saved).state_dict())
