"""Frames: the frame loop, its pacing, game time and tickers."""
