import gc
import multiprocessing
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest

from avsync.media.pictures import filters
from avsync.media.pictures.filters import FilterChain, Graph
from tests.support.media import load, numbers, write

SPEC = {"sample_rate": None, "num_frames": 5, "size": (64, 64)}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("filters") / "a.mp4", seconds=2, audio=None)["video"]


@pytest.fixture
def built(monkeypatch):
    """The steps of each graph that is built."""
    filters.forget_idle_graphs()
    log = []
    monkeypatch.setattr(filters, "Graph", lambda *args: log.append(args) or Graph(*args))
    return log


def grey(level, side=16):
    return av.VideoFrame.from_ndarray(np.full((side, side), level, np.uint8), "gray")


def test_later_loads_use_the_graph_of_the_first(path, built):
    for first in (0, 30, 10):
        assert numbers(load(path, first / 25, **SPEC).video) == list(range(first, first + 5))
    assert len(built) == 1


def test_a_used_graph_gives_what_a_new_one_does(tmp_path):
    """These differ in nothing that a graph is kept by, or in one such thing."""

    def tagged(**tags):
        return lambda stream: [setattr(stream.codec_context, *tag) for tag in tags.items()]

    variants = [
        {},
        {"options": {"x264-params": "chromaloc=1"}},
        {"options": {"x264-params": "tff=1"}},
        {"prepare": tagged(color_primaries=9, color_trc=1)},
        {"prepare": tagged(colorspace=1)},
        {"prepare": tagged(color_trc=16)},
        {"prepare": tagged(color_trc=18)},
    ]
    paths = [
        write(tmp_path / f"{number}.mp4", seconds=0.2, audio=None, **variant)["video"]
        for number, variant in enumerate(variants)
    ]
    fresh = []
    for path in paths:
        filters.forget_idle_graphs()
        fresh.append(load(path, **SPEC).video)
    for number in np.random.default_rng(0).integers(len(paths), size=30):
        assert np.array_equal(load(paths[number], **SPEC).video, fresh[number])


def test_threads_never_share_a_graph(path):
    def shown(first):
        return numbers(load(path, first / 25, **SPEC).video)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(shown, range(40))) == [list(range(n, n + 5)) for n in range(40)]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_builds_its_own(path, built):
    load(path, **SPEC)

    def child():
        assert numbers(load(path, 1, **SPEC).video.numpy()) == [25, 26, 27, 28, 29]
        assert len(built) == 2

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0


def test_a_graph_that_was_interrupted_with_a_frame_inside_is_dropped(monkeypatch):
    class Interrupting:
        def pull(self):
            raise KeyboardInterrupt

    graphs = []
    filters.forget_idle_graphs()
    monkeypatch.setattr(filters, "Graph", lambda *args: graphs.append(Graph(*args)) or graphs[-1])
    chain = FilterChain([("hflip", "")])
    chain(grey(1))
    sink, graphs[0].sink = graphs[0].sink, Interrupting()
    with pytest.raises(KeyboardInterrupt):
        chain(grey(2))
    graphs[0].sink = sink
    del chain
    gc.collect()
    assert FilterChain([("hflip", "")])(grey(3)).to_ndarray()[0, 0] == 3


def test_only_a_few_small_graphs_are_kept_and_the_rest_need_no_collector(path):
    def alive():
        kinds = av.filter.Graph, av.VideoFrame, av.VideoCodecContext
        return Counter(type(one) for one in gc.get_objects() if type(one) in kinds)

    filters.forget_idle_graphs()
    gc.collect()
    gc.disable()
    before = alive()
    try:
        FilterChain([("hflip", "")])(grey(0, side=1100))
        assert alive() == before
        for side in range(32, 40 + filters.MAX_IDLE_GRAPHS):
            load(path, sample_rate=None, num_frames=1, size=(side, side))
        assert alive() - before == {av.filter.Graph: filters.MAX_IDLE_GRAPHS}
    finally:
        gc.enable()
