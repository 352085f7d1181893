"""The maps, and the grid that they are drawn on."""

from dataclasses import dataclass

COLUMNS, ROWS, CELL = 20, 12, 48
WIDTH, HEIGHT = COLUMNS * CELL, ROWS * CELL

Cell = tuple[int, int]  # column, row
Point = tuple[float, float]

# B is the burrow, K the keep, T a tree, o a rock and ~ water. Saves refer to these maps cell by cell.
MAPS = {
    "Clover Meadow": """
        TTTT..TT......~~~~TT
        TT.....T.......~~~.T
        .B.....o............
        .......o............
        .......~~...........
        T.....~~~....o......
        T.....~~.....T......
        .............TT.....
        ..o..........o....K.
        T............o......
        TT..~~.......T.....T
        TTT~~~~..T..TTT..TTT
    """,
    "Amber Ford": """
        TTT..T...~~..TT..TTT
        T........~~........T
        .................K..
        ....o...............
        ....T....~~.........
        T...TT...~~~..ooT..T
        T....o....~~....TTTT
        .....o....~~.......T
        .....T..............
        .B...T..............
        .....TT..~~....o...T
        TT..TTTT.~~~..TTT.TT
    """,
    "Frozen Pass": """
        TTTooTT...TTooT..TTT
        T....o.......o.....T
        .....o.......T....B.
        ..K..T.......o......
        .....T...~~.........
        T........~~.........
        TT......~~~~..oo...T
        T........~~....TT.TT
        ....oo..............
        .....T..............
        T.........o.....~~.T
        TTT..TT..oooT..~~~~T
    """,
}


@dataclass(frozen=True)
class Level:
    number: int
    name: str
    scenery: dict[Cell, str]  # all that is not open ground
    burrow: Cell
    keep: Cell

    @property
    def obstacles(self) -> set[Cell]:
        return set(self.scenery) - {self.burrow, self.keep}

    def is_ground(self, cell: Cell) -> bool:
        return on_map(cell) and cell not in self.scenery


def read_level(number: int) -> Level:
    """Levels count from 1. After the last map they begin again, with tougher creeps."""
    name = list(MAPS)[(number - 1) % len(MAPS)]
    scenery = {
        (column, row): mark
        for row, line in enumerate(MAPS[name].split())
        for column, mark in enumerate(line)
        if mark != "."
    }
    places = {mark: cell for cell, mark in scenery.items()}
    return Level(number, name, scenery, places["B"], places["K"])


def on_map(cell: Cell) -> bool:
    return 0 <= cell[0] < COLUMNS and 0 <= cell[1] < ROWS


def centre(cell: Cell) -> Point:
    return (cell[0] + 0.5) * CELL, (cell[1] + 0.5) * CELL


def cell_at(point: Point) -> Cell:
    return int(point[0] // CELL), int(point[1] // CELL)
