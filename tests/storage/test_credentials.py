"""Storage options, passwords and signatures reach the server, and nothing that avsync shows."""

import base64
import gzip
import json
import pickle
import shutil
import traceback
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import avsync
from avsync import ClipDataset, ClipLoader, Record, read_manifest
from avsync.cli import app
from avsync.cli.storage_flags import storage_options
from avsync.redaction import redact
from avsync.storage import places, remote
from avsync.storage.sources import open_input
from avsync.storage.urls import with_options
from tests.support.media import STORED, numbers, video
from tests.support.servers import http_server, without_aws_settings
from tests.support.shards import SPEC, digests, write_corpus

pytestmark = pytest.mark.slow

SECRET = "0penSesame"
SIGNED = f"?X-Amz-Credential=me%2F20%2Fs3&X-Amz-Signature={SECRET}%2B%3D"
HEADERS = {"headers": {"Authorization": f"Bearer {SECRET}"}}
_BASIC = "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()


def _allows(request):
    given = request.headers.get("Authorization", "")
    return request.path.endswith(SIGNED) or SECRET in given or given == _BASIC


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    pytest.importorskip("aiohttp")
    folder = tmp_path_factory.mktemp("served") / "corpus"
    folder.mkdir()
    write_corpus(folder, 4)
    shutil.copy(video("mp4_25"), folder / "a.mp4")
    (folder / "rows.csv").write_text("video\na.mp4\nabsent.mp4\n")
    (folder / "rows.csv.gz").write_bytes(gzip.compress(b"video\na.mp4\n"))
    shutil.copytree(STORED / "features_v1", folder / "store")
    with http_server(folder.parent) as server:
        server.allows, server.corpus = _allows, folder
        yield server


@pytest.fixture(params=["signature", "password", "headers", "s3"])
def access(request, server, monkeypatch):
    """The corpus's URL, and the storage options that open it."""
    url = f"{server.url}/corpus"
    if request.param == "s3":
        pytest.importorskip("s3fs")
        without_aws_settings(monkeypatch)
        return "s3://corpus", {"key": SECRET, "secret": "dummy", "endpoint_url": server.url}
    return {
        "signature": (url + SIGNED, None),
        "password": (url.replace("://", f"://me:{SECRET}@"), None),
        "headers": (url, HEADERS),
    }[request.param]


def clips(dataset, **options):
    return digests(ClipLoader(dataset, 4, shuffle=False, **options))


@pytest.mark.parametrize("shards", ["{0,1}.tar", "{0..1}.parquet"])
def test_shards_give_the_ids_fingerprint_and_clips_of_the_local_files(server, access, shards):
    there = ClipDataset(places.join(access[0], shards), SPEC, storage_options=access[1])
    here = ClipDataset(server.corpus / shards, SPEC)
    assert clips(there) == clips(here)
    assert there.manifest.fingerprint == here.manifest.fingerprint
    shown = [there, there.manifest, there.manifest[0], there.manifest[0].video]
    assert SECRET not in repr(shown) + json.dumps(ClipLoader(there).state_dict())
    assert SECRET.encode() not in pickle.dumps(there[0])


def test_a_list_of_signed_shards_and_a_signed_manifest(server):
    urls = [f"{server.url}/corpus/{name}{SIGNED}" for name in ("0.parquet", "1.parquet")]
    local = [server.corpus / "0.parquet", server.corpus / "1.parquet"]
    assert clips(ClipDataset(urls, SPEC)) == clips(ClipDataset(local, SPEC))
    (record,) = read_manifest(f"{server.url}/corpus/rows.csv.gz{SIGNED}")
    assert record.video == f"{server.url}/corpus/a.mp4"


def test_errors_and_their_tracebacks_hold_no_secret(server, access):
    root, options = access
    manifest = read_manifest(places.join(root, "rows.csv"), root, storage_options=options)
    assert numbers(avsync.load_clip(manifest[0], avsync.ClipSpec(num_frames=2)).video) == [0, 1]
    attempts = [
        ([], lambda: avsync.load_clip(manifest[1], SPEC)),
        ([400] * 99, lambda: avsync.load_clip(manifest[0], SPEC)),
        ([200, *[403] * 99], lambda: avsync.load_clip(manifest[0], SPEC)),
        ([], lambda: read_manifest(places.join(root, "absent.tar"), storage_options=options)),
    ]
    for server.faults, attempt in attempts:
        with pytest.raises(avsync.AVSyncError, match="corpus/a") as caught:
            attempt()
        server.faults = []
        assert SECRET not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("access", ["signature", "s3"], indirect=True)
def test_check_and_pack_hold_no_secret_but_the_clean_manifest_loads(access, tmp_path):
    root, options = access
    rows = [{"video": places.join(root, name)} for name in ("a.mp4", "absent.mp4")]
    audit = avsync.check(rows, tmp_path / "checked", SPEC, workers=1, storage_options=options)
    spec = avsync.ClipSpec(fps=25, size=32)
    avsync.pack(rows, tmp_path / "packed", spec, workers=1, storage_options=options)
    assert (audit.counts["error"], len(read_manifest(tmp_path / "packed/manifest.parquet"))) == (
        1,
        1,
    )
    clean = tmp_path / "checked/clean.parquet"
    assert not ClipDataset(clean, SPEC, storage_options=options)[0].failures
    for file in filter(Path.is_file, tmp_path.rglob("*")):
        stored = pq.read_table(file).to_pylist() if file.suffix == ".parquet" else file.read_bytes()
        assert (SECRET in str(stored) + file.name) == (file == clean and not options), file


def test_options_reach_spawned_workers_however_the_records_are_passed_on(server):
    url = f"{server.url}/corpus/0.tar"
    manifest = read_manifest(url, storage_options=HEADERS)
    expected = clips(ClipDataset(server.corpus / "0.tar", SPEC))
    spawned = {"num_workers": 1, "multiprocessing_context": "spawn"}
    assert clips(ClipDataset(manifest, SPEC), **spawned) == expected
    for copy in (list(manifest), iter(manifest), pickle.loads(pickle.dumps(list(manifest)))):
        assert clips(ClipDataset(copy, SPEC)) == expected
    stale = avsync.mix([read_manifest(with_options(list(manifest), {"headers": {}}))])
    assert not ClipDataset(stale, SPEC, storage_options=HEADERS)[0].failures
    with pytest.raises(avsync.SpecError, match="different storage_options"):
        read_manifest([manifest[0], with_options(manifest[1], {"headers": {}})])


def test_options_go_to_the_protocol_that_they_are_listed_under(server):
    options = {"s3": {"anon": True}, "http": HEADERS}
    record = Record(f"{server.url}/corpus/a.mp4")
    assert len(avsync.load_clip(record, SPEC, storage_options=options).video) == 4
    with pytest.raises(avsync.UnreadableFileError, match="permission is denied"):
        avsync.load_clip(record, SPEC)  # nothing is left behind for the next load
    with pytest.raises(avsync.UnreadableFileError, match="unexpected keyword.*anon"):
        avsync.load_clip(record, SPEC, storage_options={"anon": True})
    with pytest.raises(avsync.SpecError, match="^Invalid storage_options: it is a str\\. "):
        avsync.load_clip(record, SPEC, storage_options=SECRET)


def test_a_feature_store_passes_its_options_on(monkeypatch):
    filesystem, path = remote.locate("memory://store")
    filesystem.put(str(STORED / "features_v1"), path, recursive=True)
    seen, options_for = [], remote.filesystems._options_for
    monkeypatch.setattr(
        remote.filesystems, "_options_for", lambda url: seen.append(options_for(url)) or {}
    )
    dataset = avsync.FeatureDataset("memory://store", storage_options={"token": SECRET})
    assert pickle.loads(pickle.dumps(dataset))[1]["sample_index"] == 1
    assert seen and all(options == {"token": SECRET} for options in seen)


def test_the_commands_take_options(server, tmp_path):
    flag = ["--storage-option", f"headers={json.dumps(HEADERS['headers'])}"]
    url = f"{server.url}/corpus/a.mp4"
    for words in (
        ["info", url, *flag],
        ["info", url + SIGNED, "--json"],
        ["clip", url, "--num-frames=2", "--out", str(tmp_path / "a.png"), *flag],
        ["clip", url + SIGNED, "--num-frames=2", "--out", str(tmp_path / "a.png"), "--json"],
        ["check", url, "--quick", "--workers=1", "--out", str(tmp_path / "a"), *flag],
        ["check", url + SIGNED, "--quick", "--workers=1", "--out", str(tmp_path / "b")],
    ):
        result = CliRunner().invoke(app, words)
        assert result.exit_code == 0 and SECRET not in result.output, (words, result.output)
    assert storage_options(["anon=True", "key=007=", "a=[1]"]) == {
        "anon": True,
        "key": "007=",
        "a": [1],
    }


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:p@ss@host/a.mp4", "https://host/a.mp4"),
        ("https://t0ken@host/a.mp4", "https://host/a.mp4"),
        ("simplecache::sftp://me:pw@host/a@b.mp4", "simplecache::sftp://host/a@b.mp4"),
        ("https://h/a?id=3&token=x&download=true", "https://h/a?id=3&download=true"),
        ("https://h/a?Expires=1&Signature=x~_&Key-Pair-Id=K", "https://h/a"),
        ("https://h/a?sv=1&se=2&sr=c&sp=r&sig=x%3D", "https://h/a"),
        ("https://h/a.tar?X-Goog-Signature=x#1.mp4@512+9", "https://h/a.tar#1.mp4@512+9"),
        (
            "url='https://h/a?sig=x', or https://h/b?api_key=y.",
            "url='https://h/a', or https://h/b.",
        ),
        ("abfs://box@account/a.mp4", None),
        ("hf://datasets/a/b@main/c.mp4", None),
        ("videos/what?key=1.mp4", None),
    ],
)
def test_redaction(text, shown):
    assert redact(text) == (shown or text)


def test_a_hugging_face_file_has_a_version(monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    from huggingface_hub.hf_api import RepoFile

    listed = {"path": "a.mp4", "size": 9, "oid": "first"}
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub.HfApi, "repo_info", lambda *_, **__: None)
    monkeypatch.setattr(hub.HfApi, "list_repo_tree", lambda *_, **__: [RepoFile(**listed)])
    monkeypatch.setattr(hub.HfFileSystemFile, "_fetch_range", lambda *_: bytes(9))
    options = {"endpoint": "http://127.0.0.1:9", "token": False, "skip_instance_cache": True}
    identities = []
    for listed["oid"] in ("first", "first", "second"):
        with open_input(with_options("hf://datasets/me/corpus/a.mp4", options)) as data:
            identities.append(data.identity)
    assert all(identities) and identities[0] == identities[1] != identities[2]
