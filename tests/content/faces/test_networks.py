"""The real face networks."""

import subprocess
import sys

from tests.support.faces import require_face_models


def test_loading_the_networks_prints_nothing_and_leaves_standard_error_working():
    require_face_models()
    program = (
        "import os; from avsync.content.faces.networks import load_networks; "
        "load_networks(None); os.write(2, b'loaded')"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).stderr == b"loaded"
