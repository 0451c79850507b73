"""Faults that no file can cause, put into the running process."""

from fractions import Fraction

from avsync.jobs import job
from avsync.media.video import stream as video_stream


def run_jobs_in_this_process(monkeypatch):
    """Jobs otherwise run in worker processes, which do not see a patch."""
    monkeypatch.setattr(job, "isolated", lambda function, arguments, _: function(*arguments))


def make_video_packets_drift(monkeypatch, path, seconds=Fraction(1, 5)):
    """Make the demuxer stamp the video packets of `path` later than its index lists them."""
    packets_from = video_stream.packets_from

    def delayed(packet):
        if packet.pts is not None:
            packet.pts += round(seconds / Fraction(str(packet.time_base)))
        return packet

    def drifting(container, stream, *arguments):
        packets = packets_from(container, stream, *arguments)
        if container.name == str(path) and container.stream(stream).type == "video":
            return map(delayed, packets)
        return packets

    monkeypatch.setattr(video_stream, "packets_from", drifting)
