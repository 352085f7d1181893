"""examples/routes.py, run as its users run it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("networkx")


def test_it_reports_its_frames_and_the_routes_of_each_kind():
    command = [sys.executable, "-W", "error", "-m", "examples.routes", "0.2"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True)
    assert re.fullmatch(r"[\d.]+ fps; .* ms\nambulance: [1-9].* ms\nvan: [1-9].* ms\n", done.stdout)
