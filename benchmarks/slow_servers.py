"""Servers on loopback that wait before each answer, each in a process of its own."""

from __future__ import annotations

import asyncio
import multiprocessing
import socket
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
_SPAWN = multiprocessing.get_context("spawn")


@dataclass(frozen=True)
class Server:
    """Its `delay` in seconds may be changed. `requests` and `sent_bytes` count up."""

    url: str
    delay: Any
    requests: Any
    sent_bytes: Any


@contextmanager
def _running(serve: Callable[..., Coroutine[Any, Any, None]], subject: object) -> Iterator[Server]:
    with socket.create_server((HOST, 0), backlog=512) as listener:
        numbers = (_SPAWN.Value("d", 0, lock=False) for _ in range(3))
        server = Server(f"http://{HOST}:{listener.getsockname()[1]}", *numbers)
        process = _SPAWN.Process(target=_run, args=(serve, server, listener, subject), daemon=True)
        process.start()
        try:
            yield server
        finally:
            process.kill()


def _run(serve: Callable[..., Coroutine[Any, Any, None]], *arguments: Any) -> None:
    asyncio.run(serve(*arguments))


def serving(folder: Path) -> Any:
    """Serve `folder` over HTTP, with ranges."""
    return _running(_serve_folder, folder)


def delaying(port: int) -> Any:
    """Pass connections on to another loopback server, and hold each request back."""
    return _running(_pass_on, port)


async def _serve_folder(server: Server, listener: socket.socket, folder: Path) -> None:
    from aiohttp import web

    read = cache(lambda name: memoryview((folder / name.lstrip("/")).read_bytes()))

    async def answer(request: web.BaseRequest) -> web.Response:
        await asyncio.sleep(server.delay.value)
        content, headers = read(request.path), {"ETag": '"1"', "Accept-Ranges": "bytes"}
        body, status = content[request.http_range], 206 if "Range" in request.headers else 200
        if status == 206:
            start = request.http_range.start
            headers["Content-Range"] = f"bytes {start}-{start + len(body) - 1}/{len(content)}"
        server.requests.value += 1
        server.sent_bytes.value += len(body) * (request.method == "GET")
        return web.Response(body=body, status=status, headers=headers)

    await (runner := web.ServerRunner(web.Server(answer, access_log=None))).setup()
    await web.SockSite(runner, listener, backlog=512).start()
    await asyncio.Event().wait()


async def _pass_on(server: Server, listener: socket.socket, port: int) -> None:
    async def copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter, up: bool) -> None:
        with suppress(ConnectionError):
            while piece := await source.read(1 << 20):
                if not up:
                    server.sent_bytes.value += len(piece)
                elif piece.startswith((b"GET ", b"HEAD ")):
                    server.requests.value += 1
                    await asyncio.sleep(server.delay.value)
                sink.write(piece)
                await sink.drain()
        sink.close()

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answers, requests = await asyncio.open_connection(HOST, port)
        await asyncio.gather(copy(reader, requests, True), copy(answers, writer, False))

    await (await asyncio.start_server(connect, sock=listener, backlog=512)).serve_forever()
