"""Remove the combing from interlaced frames, giving one frame for each."""

from __future__ import annotations

from contextlib import suppress

import av

from avsync.media.pictures.filters import FrameKind, Graph


class Deinterlacer:
    """Keeps each frame's first field, whose time is the frame's, and rebuilds the other (yadif)."""

    def __init__(self) -> None:
        self._graph: Graph | None = None
        self._kind: FrameKind | None = None
        self._last: av.VideoFrame | None = None

    def __call__(
        self, before: av.VideoFrame | None, frame: av.VideoFrame, after: av.VideoFrame | None
    ) -> av.VideoFrame:
        """Return `frame` without combing. Only its neighbours are used to find what moves."""
        if not frame.interlaced_frame:
            return frame
        kind = FrameKind.of(frame)
        neighbours = [one for one in (before, after) if one and FrameKind.of(one) == kind]
        before, after = (neighbours[0], neighbours[-1]) if neighbours else (frame, frame)
        if self._graph is None or kind != self._kind:
            self._graph, self._kind = Graph(kind, [("yadif", "mode=send_frame")]), kind
            self._last = None
        # The filter gives a frame once it has the next. In a run, it already holds the other two.
        in_run = frame is self._last and len(neighbours) == 2
        result = frame
        for one in (after,) if in_run else (before, frame, after):
            self._graph.source.push(one)
            with suppress(av.BlockingIOError):
                result = self._graph.sink.pull()  # type: ignore[assignment]
        self._last = after if after is not frame else None
        return result
