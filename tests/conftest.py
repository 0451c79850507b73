import pytest
import torch
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def _index_cache_in_a_temporary_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AVSYNC_INDEX_CACHE", str(tmp_path_factory.mktemp("indexes")))
        yield
