"""What `pack` must preserve in each case of a barcode corpus."""

import avsync
from avsync import ClipSpec
from tests.support.auditing import rows_of
from tests.support.media import load, problems

SPEC = ClipSpec(fps=24, size=(80, 80))


def packed_one(folder, record, spec, **options):
    result = avsync.pack([record], folder / "pack", spec, **options)
    assert [line["findings"] for line in result] == [[]]
    return avsync.read_manifest(result.manifest)[0]


def assert_in_sync_after_packing(cases, out):
    packed = avsync.read_manifest(avsync.pack(rows_of(cases), out, SPEC).manifest)
    assert [record.id for record in packed] == [case["name"] for case in cases]
    wide = {"num_frames": 33, "fps": 24, "max_frame_error": 2, "max_audio_gap": 1}
    for case, record in zip(cases, packed, strict=True):
        for start in ("first", "center", record.extra["duration"] - 33 / 24):
            assert problems(case, load(record, start, **wide)) == {}, case["name"]
