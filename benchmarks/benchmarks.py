"""Stands for this package under `python benchmarks/NAME.py`, which has only this folder on its path."""

from pathlib import Path

__path__ = [str(Path(__file__).parent)]
