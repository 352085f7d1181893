"""The save format: small JSON files, checked when read."""

import json
import reprlib
from pathlib import Path

from .terrain import Cell, Key

VERSION = 1
MOST_BYTES = 100_000
FARTHEST = 10**12
PLAYER = "player.json"


class SaveError(Exception):
    """The message names the file and the cause."""


def chunk_name(key: Key) -> str:
    return f"chunk_{key[0]}_{key[1]}.json"


def read(path: Path) -> frozenset[Cell]:
    """Empty if there is no such file. It blocks."""
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise ValueError("it is too large to be a save")
        return _parse(json.loads(content))
    except FileNotFoundError:
        return frozenset()
    except OSError as error:
        raise SaveError(f"Cannot read {path.name}: {error.strerror}") from error
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        cause = error if content.strip() else "it is empty"
        raise SaveError(f"Cannot read {path.name}: it is not JSON ({cause})") from error
    except ValueError as error:
        raise SaveError(f"Cannot read {path.name}: {error}") from error


def encode(cells: frozenset[Cell]) -> bytes:
    return json.dumps({"version": VERSION, "cells": sorted(cells)}).encode()


def _parse(data: object) -> frozenset[Cell]:
    if not isinstance(data, dict) or not isinstance(version := data.get("version"), int):
        raise ValueError("'version' is missing, or is not a whole number")
    if version != VERSION:
        raise ValueError(f"it has format version {version}, and this game reads version {VERSION}")
    if not isinstance(cells := data.get("cells"), list):
        raise ValueError("'cells' is missing, or is not a list")
    for number, cell in enumerate(cells, 1):
        if not _is_cell(cell):
            raise ValueError(f"cell {number} is {reprlib.repr(cell)}, not a column and a row of the world")
    return frozenset((x, y) for x, y in cells)


def _is_cell(data: object) -> bool:
    return (
        isinstance(data, list) and len(data) == 2 and all(type(n) is int and abs(n) < FARTHEST for n in data)
    )
