"""Run with `unshare -n`: Ray contacts outside addresses wherever it can."""

import socket
import subprocess
import sys

import pytest

import avsync
from tests.support.media import CORPUS

pytestmark = [
    pytest.mark.ray,
    pytest.mark.skipif(
        [name for _, name in socket.if_nameindex()] != ["lo"],
        reason="needs a network namespace with loopback alone; .ci/run makes one",
    ),
]


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_health_check_period_ms", "500")
    monkeypatch.setenv("RAY_health_check_initial_delay_ms", "500")
    ray = pytest.importorskip("ray")
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20}
    two = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    two.second = two.add_node(**node)
    ray.init(two.address, _node_ip_address="127.0.0.1", log_to_driver=False)
    yield two
    ray.shutdown()
    two.shutdown()


def test_two_nodes_match_the_local_runner_even_if_one_is_removed(tmp_path, cluster):
    import ray

    local = avsync.check(CORPUS, tmp_path / "local")
    assert avsync.check(CORPUS, tmp_path / "both", ray=cluster.address).table.equals(local.table)

    busy = []

    def remove_a_node(done, total):
        if done == 20:
            busy.append(ray.available_resources().get("CPU", 0) < 2)
            cluster.remove_node(cluster.second, allow_graceful=False)

    survived = avsync.check(CORPUS, tmp_path / "lost", ray=cluster.address, progress=remove_a_node)
    assert busy == [True] and sum(node["Alive"] for node in ray.nodes()) == 1
    assert survived.table.equals(local.table)

    spec = avsync.ClipSpec(fps=24, size=(48, 48))
    packed = avsync.pack(CORPUS / "mp4_2*.mp4", tmp_path / "pack", spec, ray=True, shard_size=2)
    assert packed.counts == {"ok": 3, "error": 0}


def test_the_bare_flag_starts_a_cluster_of_its_own(monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # its address is then 127.0.0.1
    command = [sys.executable, "-m", "avsync", "check", CORPUS / "s*.mp4", "--json"]
    local, on_ray = (
        subprocess.run([*command, *flags], capture_output=True, timeout=300, check=False)
        for flags in ([], ["--ray"])
    )
    assert (on_ray.returncode, on_ray.stdout) == (1, local.stdout) and b"no_audio" in local.stdout
