"""The game of whole_game: one world, and three ways to run it."""
