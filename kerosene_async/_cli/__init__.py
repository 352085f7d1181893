"""The `kerosene` command."""
