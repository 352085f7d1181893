import os
import subprocess
import sys

import pytest


@pytest.fixture
def kerosene(tmp_path):
    """Run the command in a child process, in `tmp_path`."""

    def run(*args, input="", **env):
        return subprocess.run(
            [sys.executable, "-m", "kerosene_async", *args],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), **env},
            input=input,
            capture_output=True,
            text=True,
            timeout=45,
            check=False,
        )

    return run
