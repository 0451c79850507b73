"""Run with `unshare -n`: Ray contacts outside addresses wherever it can."""

import socket

import pyarrow.parquet as pq
import pytest

import avsync
from tests.support import media
from tests.support.curating import scenery, write_shots

pytestmark = [
    pytest.mark.ray,
    pytest.mark.skipif(
        [name for _, name in socket.if_nameindex()] != ["lo"],
        reason="needs a network namespace with loopback alone; .ci/run makes one",
    ),
]


def test_ray_gives_the_local_manifest_for_whole_and_split_records(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    ray = pytest.importorskip("ray")
    views, long = list(map(scenery, range(4))), tmp_path / "long.mp4"
    media.write(long, seconds=320, fps=2, draw=lambda n: views[n // 160], audio=None)
    sources = [write_shots(tmp_path / "short.mp4", [40, 40]), long]
    local, totals = avsync.curate(sources, tmp_path / "local", "shots"), []

    small = {"num_cpus": 2, "object_store_memory": 80 << 20, "include_dashboard": False}
    ray.init(_node_ip_address="127.0.0.1", log_to_driver=False, **small)
    try:
        on_ray = avsync.curate(
            sources, tmp_path / "ray", "shots", ray=True, progress=lambda _, n: totals.append(n)
        )
    finally:
        ray.shutdown()
    assert totals[-1] == 3 and local.segments > 5
    one, other = (pq.read_table(run.manifest).drop("avsync_folder") for run in (on_ray, local))
    assert one.equals(other)
