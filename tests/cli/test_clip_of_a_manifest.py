"""`avsync clip` on a manifest."""

from tests.support.cli import run


def test_a_manifest_without_a_row_names_the_flags(tmp_path):
    (tmp_path / "train.csv").write_text("video\na.mp4\n")
    result = run("clip", tmp_path / "train.csv", "-o", tmp_path / "clip.png")
    assert result.exit_code == 2 and "--row or --id" in result.output
