"""Which saved states a loader accepts."""

import json
import pickle
from dataclasses import replace
from itertools import islice

import pytest

import avsync
from avsync import ArrayTrack, ClipDataset, ClipLoader, ClipSpec, Record
from tests.support.media import CORPUS, STORED, video
from tests.support.training import SPEC, loader, records, seen


def filling(fill):
    track = ArrayTrack(align="frame", fill=float(fill), shape=(2,))
    spec = ClipSpec(num_frames=4, size=(16, 16), tracks={"points": track})
    return ClipLoader(ClipDataset([Record(video("mp4_25"), id=n) for n in range(6)], spec), 2)


def windows(batches):
    return [(batch.ids, [plan.start for plan in batch.plans]) for batch in batches]


@pytest.mark.parametrize("through_json", [False, True], ids=["as it is", "through JSON"])
def test_a_state_with_a_nan_fill_resumes(through_json):
    original, resumed = filling("nan"), filling("nan")
    batches = iter(original)
    assert next(batches).tracks["points"].isnan().all()
    state = original.state_dict()
    resumed.load_state_dict(json.loads(json.dumps(state)) if through_json else state)
    rest = windows(batches)
    assert len(rest) == 2 and windows(resumed) == rest


@pytest.mark.parametrize(("saved", "now"), [("nan", "0.0"), ("0.0", "nan")])
def test_a_state_with_another_fill_is_refused(saved, now):
    with pytest.raises(avsync.StateError, match=f"fill was {saved} and is {now}"):
        filling(now).load_state_dict(filling(saved).state_dict())


def state_after(batches, of):
    list(islice(of, batches))
    return of.state_dict()


def renamed(count):
    return [replace(record, id=100 + n) for n, record in enumerate(records(count))]


@pytest.mark.parametrize("version", [1, 2])
def test_a_state_of_an_older_release_resumes_when_the_record_count_is_equal(version):
    state = state_after(1, loader(6)) | {"version": version}
    state["run"] |= {"manifest": "6 records, 0123456789abcdef", "buckets": "0123456789abcdef"}
    resumed = loader(6)
    with pytest.warns(UserWarning, match="older avsync.*6 records"):
        resumed.load_state_dict(state)
    assert seen(resumed) == seen(loader(6))[1:]
    with pytest.raises(avsync.StateError, match="was 6 records.*is 7 records.*strict=False"):
        loader(7).load_state_dict(state)
    with pytest.raises(avsync.StateError, match="shuffle was"), pytest.warns(UserWarning):
        loader(6, shuffle=False).load_state_dict(state)


def test_as_many_other_records_are_refused():
    with pytest.raises(avsync.StateError, match="manifest was.*strict=False"):
        loader(renamed(6)).load_state_dict(loader(6).state_dict())


@pytest.mark.parametrize("options", [{}, {"elastic": True}, {"draw_by_length": True}], ids=str)
@pytest.mark.parametrize("count", [3, 8, 11])
def test_without_strict_the_position_holds_over_changed_records(options, count):
    def changed():
        return loader(renamed(count), endless=True, **options)

    resumed = changed()
    resumed.load_state_dict(state_after(3, loader(8, **options)), strict=False)
    taken = min(3, len(changed()))
    assert seen(islice(resumed, 4)) == seen(islice(changed(), taken, taken + 4))
    changed().load_state_dict(resumed.state_dict())


def test_without_strict_other_settings_are_still_refused():
    with pytest.raises(avsync.StateError, match="another run: shuffle was True and is False\\."):
        loader(7, shuffle=False).load_state_dict(loader(6).state_dict(), strict=False)


def test_a_state_of_an_older_release_may_have_spelled_out_todays_defaults():
    state = loader(6).state_dict() | {"version": 2}
    state["run"]["spec"] |= {"deinterlace": True, "untagged_matrix": "by_size"}
    loader(6).load_state_dict(state)
    with pytest.raises(avsync.StateError, match="spec.flip was unset and is 0.5"):
        loader(6, spec=replace(SPEC, flip=0.5)).load_state_dict(state)


def stored_run(stored):
    parts = [avsync.read_manifest(rows, root=CORPUS) for rows in stored["parts"]]
    mixed = avsync.mix(parts, [1, 1], epoch_size=10)
    return loader(mixed, endless=True, **stored["options"])


def test_a_stored_state_with_several_resolutions_resumes():
    stored = json.loads((STORED / "loader_state_v3.json").read_text())
    resumed = stored_run(stored)
    resumed.load_state_dict(stored["state"])
    batches = [[batch.ids, list(batch.video.shape)] for batch in islice(resumed, 8)]
    assert batches == stored["batches"]


def test_a_mixture_with_buckets_of_release_0_2_0_resumes_and_says_that_it_is_sorted_anew():
    stored = json.loads((STORED / "loader_state_v2_mixed_buckets.json").read_text())
    resumed = stored_run(stored)
    with pytest.warns(UserWarning, match="sorted these records differently"):
        resumed.load_state_dict(stored["state"])
    assert seen(islice(resumed, 4)) == seen(islice(stored_run(stored), 2, 6))


def test_a_loader_that_release_0_2_0_pickled_goes_on_where_it_was():
    """It is elastic over nine records, and took one batch of one clip and then one of two."""
    opened = pickle.loads((STORED / "loader_0_2_0.pickle").read_bytes())
    for one in (pickle.loads(pickle.dumps(opened)), opened):
        assert len(one) == 5 and one.state_dict()["batches"] == 2
        assert ["".join(batch.ids) for batch in one] == ["43", "68", "72"]
        assert one.sampler and not hasattr(one, "no_such_name")
