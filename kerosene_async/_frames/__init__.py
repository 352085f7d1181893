"""Frames: one frame, its drivers, game time and tickers."""
