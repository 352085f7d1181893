"""One module, in five main loops that are not ours. Start reading at festival.py."""
