"""The save file: checked when read, and left alone if it cannot be read."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pygame

from .levels import COLUMNS, HEIGHT, ROWS, WIDTH, Cell, Level, read_level
from .progress import CreepRecord, Progress, TowerRecord
from .rules import CREEPS, LIVES, TOP_RANK, TOWERS, WAVES

VERSION = 1
MOST_BYTES = 1_000_000
HUGE = 10**15


class SaveError(Exception):
    """The message names the file and the cause."""


def default_path() -> Path:
    """In the user's data folder, which this makes if need be."""
    try:
        return Path(pygame.system.get_pref_path("kerosene", "tower-defence")) / "save.json"
    except pygame.error as error:
        raise SaveError(f"there is no folder for the save: {error}") from error


def read(path: Path) -> Progress | None:
    """None if there is no save yet."""
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise ValueError("it is too large to be a save")
        return _parse(json.loads(content))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError) as error:
        raise SaveError(f"cannot read {path}: {error}") from error


def encode(progress: Progress) -> bytes:
    data = {"version": VERSION, **asdict(progress)}
    data["towers"] = [tower._asdict() for tower in progress.towers]
    data["creeps"] = [creep._asdict() for creep in progress.creeps]
    return json.dumps(data, indent=1).encode()


def _parse(data: Any) -> Progress:
    if (version := _whole(data, "version", 1, HUGE)) != VERSION:
        raise ValueError(f"it has format version {version}, and this game reads version {VERSION}")
    wave = _whole(data, "wave", 0, len(WAVES))
    progress = Progress(
        level=_whole(data, "level", 1, 1_000_000),
        gold=_whole(data, "gold", 0, HUGE),
        lives=_whole(data, "lives", 0, LIVES),
        score=_whole(data, "score", 0, HUGE),
        best=_whole(data, "best", 0, HUGE),
        wave=wave,
        released=_whole(data, "released", 0, len(WAVES[wave - 1]) if wave else 0),
        towers=tuple(_tower(each) for each in _field(data, "towers", list)),
        creeps=tuple(_creep(each) for each in _field(data, "creeps", list)),
    )
    if len(progress.creeps) > sum(map(len, WAVES)):
        raise ValueError("it has more creeps than a level does")
    _check_layout(read_level(progress.level), [tower.cell for tower in progress.towers])
    return progress


def _tower(data: Any) -> TowerRecord:
    column, row = _whole(data, "column", 0, COLUMNS - 1), _whole(data, "row", 0, ROWS - 1)
    return TowerRecord(_kind(data, TOWERS), column, row, _whole(data, "rank", 1, TOP_RANK))


def _creep(data: Any) -> CreepRecord:
    x, y = _number(data, "x", -WIDTH, 2 * WIDTH), _number(data, "y", -HEIGHT, 2 * HEIGHT)
    full_health = _number(data, "full_health", 1, HUGE)
    return CreepRecord(_kind(data, CREEPS), x, y, _number(data, "health", 0, full_health), full_health)


def _check_layout(level: Level, towers: list[Cell]) -> None:
    if len(set(towers)) < len(towers) or not all(map(level.is_ground, towers)):
        raise ValueError("a tower stands where none can")
    reached, edge = {level.burrow}, [level.burrow]
    while edge:
        x, y = edge.pop()
        for cell in (x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1):
            if cell == level.keep:
                return
            if level.is_ground(cell) and cell not in towers and cell not in reached:
                reached.add(cell)
                edge.append(cell)
    raise ValueError("its towers leave no way to the keep")


def _field(data: Any, name: str, *types: type) -> Any:
    if not isinstance(data, dict) or type(data.get(name)) not in types:
        raise ValueError(f"{name!r} is missing, or is not of type {types[0].__name__}")
    return data[name]


def _number(data: Any, name: str, least: float, most: float) -> float:
    if not least <= (value := _field(data, name, float, int)) <= most:
        raise ValueError(f"{name!r} is {value}, not from {least} to {most}")
    return float(value)


def _whole(data: Any, name: str, least: int, most: int) -> int:
    _field(data, name, int)
    return int(_number(data, name, least, most))


def _kind(data: Any, kinds: dict[str, Any]) -> str:
    if (kind := _field(data, "kind", str)) not in kinds:
        raise ValueError(f"{kind!r} is not one of {', '.join(kinds)}")
    return str(kind)
