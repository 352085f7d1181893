"""Every picture in the game is drawn here, from circles and polygons."""
