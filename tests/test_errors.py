import pytest

import avsync


def test_a_files_name_cannot_steer_the_terminal(tmp_path):
    with pytest.raises(avsync.MissingFileError) as caught:
        avsync.load_clip(name := str(tmp_path / "a\x1b[2J\nb.mp4"), avsync.ClipSpec())
    assert "a\\x1b[2J\\nb.mp4" in str(caught.value) and caught.value.source == name
