"""Seeking to one exact packet, although a demuxer's seek can land late or on wrong stamps."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

import numpy as np

from avsync.media.containers.container import SETTLING_PACKETS, Container, time_base
from avsync.media.containers.packets import UNSET, Packet, PacketTable

_LONGEST_DELAY = 32  # packets from decoding a frame to showing it


def packets_from(
    container: Container, number: int, table: PacketTable, first: int
) -> Iterator[Packet]:
    """Return the packets from exactly number `first`, wherever the demuxer's seek lands."""
    known = first
    while known and (
        table.identity(known)[0] == UNSET or table.identity(known) == table.identity(known - 1)
    ):
        known -= 1
    packets = _find(container, number, table, known) if known else None
    if packets is None:
        packets, known = container.from_start(number), 0
    for _ in zip(range(first - known), packets, strict=False):
        pass
    return packets


def _seeks_before(
    container: Container, number: int, table: PacketTable, wanted: int
) -> Iterator[None]:
    """Seek to before packet `wanted`, further back each time, until the start is as near."""
    if table.places is not None:
        for lead in SETTLING_PACKETS:
            place = int(table.places[: max(wanted - lead, 0)].max(initial=0))
            if not place or not container.seek(number, place, by_byte=True):
                return
            yield
        return
    # Matroska indexes presentation times, the others decoding times.
    by_pts = container.format == "matroska" or table.dts[wanted] == UNSET
    stamp = table.identity(wanted)[0] if by_pts else int(table.dts[wanted])
    if container.format == "mov" and container.stream(number).type == "video":
        stamp = _mp4_target(table, wanted)
    for lead in (0, 2, 20):
        target = stamp - int(lead / time_base(container.stream(number)))
        if (lead and target <= table.identity(0)[0]) or not container.seek(number, target):
            return
        yield


def _mp4_target(table: PacketTable, keyframe: int) -> int:
    """Return the target with which FFmpeg lands on `keyframe`, and not on the one before.

    It takes the most negative composition offset off a target. And it passes over the keyframe of
    an open GOP in HEVC if that is shown after the target.
    """
    after = keyframe + 1 + np.flatnonzero(table.keyframes[keyframe + 1 :][:_LONGEST_DELAY])
    target = min([table.pts[keyframe], *(table.dts[after] - 1)])
    return int(max(target, table.dts[keyframe]) - min((table.pts - table.dts).min(), 0))


def _find(
    container: Container, number: int, table: PacketTable, wanted: int
) -> Iterator[Packet] | None:
    identity = table.identity(wanted)
    # Bytes only rise, but presentation times are reordered.
    slack = 0 if table.places is not None else 1 / time_base(container.stream(number))
    for _ in _seeks_before(container, number, table, wanted):
        packets, settings = container.demux(number), None
        for packet in packets:
            if packet.has_sidedata("new_extradata"):  # announced once, so it has to be kept
                settings = packet.get_sidedata("new_extradata")
            found = table.identify(packet)
            if found == identity:
                if settings:
                    packet.set_sidedata(settings)
                return chain([packet], packets)
            if found[0] > identity[0] + slack:
                break
    return None
