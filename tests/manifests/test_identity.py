import json

import numpy as np
import pytest
from PIL import Image

import avsync
from avsync import Record, read_manifest
from tests.support.manifests import AWKWARD, READ_BETTER, write_files
from tests.support.media import STORED

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SPEC = avsync.ClipSpec(num_frames=2, fps=25, size=(16, 16))
RELEASED = json.loads((STORED / "release_0_1_0/manifests.json").read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("awkward"), AWKWARD)


def test_an_unchanged_manifest_keeps_the_fingerprint_that_it_was_released_with(folder):
    manifest = read_manifest(folder / "numbers.csv")
    assert [len(manifest), manifest.fingerprint] == RELEASED["numbers.csv"]


def frames(level):
    return np.full((2, 4, 4, 3), level, np.uint8)


HELD_IN_MEMORY = {
    "bytes": lambda n: {"video": bytes([n])},
    "struct": lambda n: {"video": {"bytes": bytes([n]), "path": "a.mp4"}},
    "array": lambda n: {"video": frames(n)},
    "pictures": lambda n: {"video": list(map(Image.fromarray, frames(n)))},
    "sound": lambda n: {"video": "a.mp4", "audio": bytes([n])},
    "record": lambda n: Record(bytes([n]), id="same"),
    "path beside bytes": lambda n: {"video": f"{n}.mp4" if n else b"bytes"},
}


@pytest.mark.parametrize("kind", HELD_IN_MEMORY)
def test_different_media_in_memory_has_different_fingerprints(kind):
    make = HELD_IN_MEMORY[kind]
    one, again, other = (read_manifest([make(0), make(n)]).fingerprint for n in (1, 1, 2))
    assert one == again != other


def test_different_videos_in_a_dataset_have_different_fingerprints():
    datasets = pytest.importorskip("datasets")
    made = (datasets.Dataset.from_dict({"video": [b"a", last]}) for last in (b"b", b"b", b"c"))
    one, again, other = (read_manifest(dataset).fingerprint for dataset in made)
    assert one == again != other


@pytest.mark.parametrize("name", READ_BETTER)
def test_a_loader_state_of_the_first_release_resumes_over_as_many_records(folder, name):
    state = json.loads((STORED / "release_0_1_0/manifest_states.json").read_text())[name]
    manifest = read_manifest(folder / name, **READ_BETTER[name])
    resumed = avsync.ClipLoader(avsync.ClipDataset(manifest, SPEC), 1, num_workers=0)
    if len(manifest) != RELEASED[name][0]:
        with pytest.raises(avsync.StateError, match="strict=False"):
            resumed.load_state_dict(state)
    resumed.load_state_dict(state, strict=len(manifest) == RELEASED[name][0])
    assert resumed.state_dict()["batches"] == state["batches"]
