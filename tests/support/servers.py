"""Servers on loopback for the tests of remote reading."""

import gzip
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
import zlib
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from urllib.parse import unquote

import pytest

HOST = "127.0.0.1"
_STARTUP_SECONDS = 90


def _free_ports(count):
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in sockets]


def _s3_command(folder):
    """The command and the S3 port: SeaweedFS if it is installed, and else moto."""
    port, *others = _free_ports(8)
    if weed := os.environ.get("AVSYNC_TEST_WEED") or shutil.which("weed"):
        parts = ("s3", "master", "volume", "filer")
        names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
        ports = [f"-{name}={number}" for name, number in zip(names, [port, *others], strict=True)]
        return [
            *(weed, "server", "-s3", f"-dir={folder}", *ports, "-s3.port.iceberg=0"),
            *(f"-ip={HOST}", f"-ip.bind={HOST}", f"-s3.ip.bind={HOST}", "-master.telemetry=false"),
            *("-master.peers=none", "-master.volumeSizeLimitMB=128", "-volume.max=32"),
            *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        ], port
    if find_spec("moto") and find_spec("flask"):
        return [sys.executable, "-m", "moto.server", "-H", HOST, "-p", str(port)], port
    pytest.skip("no S3 server: install SeaweedFS (AVSYNC_TEST_WEED) or moto[server]")


def without_aws_settings(patch):
    """No keys, and nowhere but loopback to look for any or to send a request to."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
        patch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{_free_ports(1)[0]}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }.items():
        patch.setenv(name, value)


@contextmanager
def s3_server(folder):
    """Yields the process and a client. This process's environment points at the server."""
    s3fs = pytest.importorskip("s3fs")
    command, port = _s3_command(folder)
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        without_aws_settings(patch)
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
        }.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        try:
            yield process, _ready_client(s3fs, process, folder / "log")
        finally:
            process.kill()
            process.wait()
            s3fs.S3FileSystem.clear_instance_cache()


def _ready_client(s3fs, process, log):
    client = s3fs.S3FileSystem(config_kwargs={"retries": {"total_max_attempts": 1}})
    give_up = time.monotonic() + _STARTUP_SECONDS
    while True:
        try:
            client.makedirs("corpus", exist_ok=True)
            client.pipe("corpus/.ready", bytes(4096))
            return client
        except Exception as error:
            if process.poll() is not None or time.monotonic() > give_up:
                pytest.fail(f"the S3 server did not start ({error!r}): {log.read_text()[-2000:]}")
            time.sleep(0.3)


class _Handler(BaseHTTPRequestHandler):
    """Serves a folder. It also passes for an S3 server whose objects may be read but not listed."""

    def do_HEAD(self):
        self._answer()

    def do_GET(self):
        body = self._answer()
        self.server.sent_bytes += len(body)
        self.wfile.write(body)

    def _status(self, path):
        server = self.server
        server.requests += 1
        if server.faults:
            return server.faults.pop(0)
        if time.monotonic() < server.busy_until:
            return server.busy_status
        if "list-type" in self.path or not server.allows(self):
            return 403
        return 200 if path.is_file() else server.missing_status

    def _answer(self):
        server = self.server
        path = server.folder / unquote(self.path.partition("?")[0]).lstrip("/")
        status = self._status(path)
        body, headers = path.read_bytes() if status in (200, "cut") else b"", {}
        if body and server.versions:
            headers["ETag"] = f'"{zlib.crc32(body)}"'
        elif not body and server.retry_after:
            headers["Retry-After"] = server.retry_after
        if body and server.zips:
            headers["Content-Encoding"] = "gzip"
            body = body if path.suffix == ".gz" else gzip.compress(body, mtime=0)
        if status == 302:
            headers["Location"] = f"{self.path}?X-Amz-Signature=unspeakable"
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if partial := body and wanted and server.ranges:
            headers["Content-Range"] = f"bytes {wanted[1]}-{wanted[2]}/{len(body)}"
            body = body[int(wanted[1]) : int(wanted[2]) + 1]
        self.send_response(status if not body else 206 if partial else 200)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        return body[: len(body) // 2] if status == "cut" else body

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # reading ahead connects many times at once


@contextmanager
def http_server(folder):
    """Its `faults` are the statuses of its next answers; "cut" sends half of the body.

    It answers 403 unless `allows(request)`, and `busy_status` until the time `busy_until`.
    """
    with _Server((HOST, 0), _Handler) as server:
        server.folder, server.faults, server.ranges, server.requests = folder, [], True, 0
        server.allows, server.missing_status = lambda request: True, 404
        server.busy_until, server.busy_status, server.retry_after = 0, 503, None
        server.sent_bytes, server.versions, server.zips = 0, True, False
        server.url = f"http://{HOST}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
