import json

import pytest

import avsync
from avsync import read_manifest
from avsync.manifests import earlier_identity
from tests.support.manifests import AWKWARD, READ_BETTER, write_files
from tests.support.media import STORED

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RELEASED = json.loads((STORED / "release_0_1_0/manifests.json").read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("awkward"), AWKWARD)


@pytest.mark.parametrize("name", READ_BETTER)
def test_a_manifest_knows_what_the_release_called_it(folder, name):
    manifest = read_manifest(folder / name, **READ_BETTER[name])
    assert list(earlier_identity(manifest)) == RELEASED[name]
    assert (manifest.fingerprint == RELEASED[name][1]) == (name == "numbers.csv")


def test_so_do_slices_mixtures_and_rows_in_memory(folder):
    manifests = {
        "slice": read_manifest(folder / "videofolder")[1:],
        "mixture": avsync.mix([folder / "captions", folder / "commented.txt"]),
        "in memory": read_manifest([{"video": b"one"}, {"video": b"two"}]),
    }
    for name, manifest in manifests.items():
        assert list(earlier_identity(manifest)) == RELEASED[name]
    assert earlier_identity(read_manifest(folder / "filelist")[1:]) is None
