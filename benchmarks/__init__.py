"""The benchmarks: `python -m benchmarks --help` says how to run them, docs/benchmarks.md how they work."""
