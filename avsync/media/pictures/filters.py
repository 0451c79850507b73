"""FFmpeg filter graphs, kept from one load to the next."""

from __future__ import annotations

import gc
import os
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import av
import av.filter
import numpy as np
from numpy.typing import NDArray

from avsync.media.pictures.cpu_flags import avoid_slow_gathers

avoid_slow_gathers()

# A filter's name and its arguments. The argument of "haldclut" instead makes its colour table.
Step: TypeAlias = tuple[str, str | Callable[[], av.VideoFrame]]
Steps: TypeAlias = tuple[Step, ...]

MAX_IDLE_GRAPHS = 16
# An idle graph holds a picture for each filter. Beside larger ones, building it anew costs little.
MAX_IDLE_PIXELS = 1024 * 1024

_BYTE = np.dtype(np.uint8)
_SAMPLE_TYPES: dict[str, np.dtype[Any]] = {
    "yuv420p10le": np.dtype("<u2"),
    "gbrpf32le": np.dtype("<f4"),
}


class FrameKind(NamedTuple):
    """What a graph has to know about the frames that it is given."""

    width: int
    height: int
    pixel_format: str
    matrix: int
    levels: int

    @classmethod
    def of(cls, frame: av.VideoFrame) -> FrameKind:
        name = frame.format.name
        return cls(frame.width, frame.height, name, frame.colorspace, frame.color_range)

    @property
    def source_arguments(self) -> str:
        return (
            f"video_size={self.width}x{self.height}:pix_fmt={self.pixel_format}:time_base=1/1:"
            f"pixel_aspect=1/1:colorspace={self.matrix}:range={self.levels}"
        )


class Graph:
    """Filters in a row, between a `source` that takes frames and a `sink` that gives them."""

    def __init__(self, kind: FrameKind, steps: Sequence[Step]) -> None:
        graph = av.filter.Graph()
        graph.threads = 1
        weakref.finalize(self, _unlink, graph)
        self.source = last = graph.add("buffer", kind.source_arguments)
        tables = []
        for name, arguments in [*steps, ("buffersink", "")]:
            if isinstance(arguments, str):
                node = graph.add(name, arguments or None)
            else:
                node, table = graph.add(name, "clut=first"), arguments()
                table_source = graph.add("buffer", FrameKind.of(table).source_arguments)
                table_source.link_to(node, 0, 1)
                tables.append((table_source, table))
            last.link_to(node)
            last = node
        self.sink = last
        graph.configure()
        for table_source, table in tables:
            table_source.push(table)
            table_source.push(None)


def _unlink(graph: av.filter.Graph) -> None:
    """Break PyAV's cycle of graph and filters, or its frame buffers wait for the collector."""
    for filters in gc.get_referents(graph):
        if isinstance(filters, dict | list):
            filters.clear()


# Graphs that nobody is using, oldest first. Each use of it is one atomic call, so there is no lock
# for a fork or a timed-out thread to leave locked.
_idle: OrderedDict[tuple[FrameKind, Steps], Graph] = OrderedDict()
forget_idle_graphs = _idle.clear
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forget_idle_graphs)


class FilterChain:
    """Filters that give one frame for each frame, whatever came before it.

    A chain has its graph to itself, and leaves it to a later chain with the same steps.
    """

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = tuple(steps)
        self._kind: FrameKind | None = None
        self._graph: Graph | None = None
        self._worth_keeping = False

    def __call__(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Return the filtered frame. All frames must be of one `FrameKind`."""
        # A timeout can interrupt between any two lines. A graph that may then still hold a frame
        # is not put back, so it is never used again.
        graph, self._graph = self._graph, None
        if graph is None:
            self._kind = FrameKind.of(frame)
            graph = _idle.pop((self._kind, self._steps), None) or Graph(self._kind, self._steps)
        graph.source.push(frame)
        result: Any = graph.sink.pull()
        largest = max(frame.width * frame.height, result.width * result.height)
        self._graph, self._worth_keeping = graph, largest <= MAX_IDLE_PIXELS
        return result  # type: ignore[no-any-return]

    def __del__(self) -> None:
        if self._graph and self._kind and self._worth_keeping:
            _idle[self._kind, self._steps] = self._graph
            with suppress(KeyError):  # another thread emptied it meanwhile
                while len(_idle) > MAX_IDLE_GRAPHS:
                    _idle.popitem(last=False)


def plane_arrays(frame: av.VideoFrame) -> list[NDArray[Any]]:
    """Return a view, [height, width], of each plane of a planar frame."""
    dtype = _SAMPLE_TYPES.get(frame.format.name, _BYTE)
    planes: Any = frame.planes
    return [
        np.ndarray((plane.height, plane.width), dtype, plane, 0, (plane.line_size, dtype.itemsize))
        for plane in planes
    ]
