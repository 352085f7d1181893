"""Scripts and background jobs on a display that changes from 59.94 Hz to 120 Hz and then to 75 Hz.

Each frame does 5 ms of work and resumes 300 scripts, beside 200 busy jobs. The display is simulated: a flip
sleeps until the next refresh, returns up to 0.3 ms late, and holds one frame in 200 for an extra refresh.
"""

import sys
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks._harness import run_script
from benchmarks._harness.vsync import benchmark

BENCHMARK = benchmark("Simulated vsync at a rate that changes", [59.94, 120, 75])

if __name__ == "__main__":
    run_script(__file__)
