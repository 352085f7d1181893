"""The `kerosene` command."""

from ._main import main
