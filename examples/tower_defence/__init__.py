"""Lantern Keep: a small tower defence. Start reading at game.py."""

import os

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")

from .game import TowerDefence

__all__ = ["TowerDefence"]
