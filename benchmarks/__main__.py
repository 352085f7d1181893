import sys

from benchmarks._harness.cli import main

sys.exit(main())
