"""Copy packets into another container, with other stamps or without some of them."""

from fractions import Fraction

import av


def remux(source, target, muxer=None, options=None, *, move=None):
    """Write the packets of `source` to the path `target`, and return that.

    `move(kind, number, seconds)` gives a packet its presentation time, or None to leave it out.
    """
    with av.open(str(source)) as old, av.open(str(target), "w", muxer, dict(options or {})) as new:
        streams = [new.add_stream_from_template(stream) for stream in old.streams]
        counts, packets = [0] * len(streams), []
        for packet in old.demux():
            if not packet.size:
                continue
            index, unit = packet.stream.index, Fraction(str(packet.time_base))
            number, counts[index] = counts[index], counts[index] + 1
            if move:
                if (seconds := move(packet.stream.type, number, packet.pts * unit)) is None:
                    continue
                shift = round(seconds / unit) - packet.pts
                packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
            packets.append((packet.dts * unit, index, number, packet))
        for _, index, _, packet in sorted(packets):
            packet.stream = streams[index]
            new.mux(packet)
    return target
