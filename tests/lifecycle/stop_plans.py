"""Random programs as plain data, which a failing test prints and `stop_programs.py` runs.

A script is a list of steps. A step is a tuple: the name of a method of `Steps`, and its arguments.
"""

import math
import random

from tests.virtual import SIGNALS

SECONDS = (0.01, 0.01, 0.1, 0.1, 0.7, 3, 30)  # on both sides of each grace and stop timeout
DELAYS = (0, 0, 0.01, 0.05, 0.2)  # on both sides of the stop
PRIORITIES = (None, "HIGH", "MEDIUM", "LOW")

SIGNAL_NAMES = [number.name for number in SIGNALS]
WAYS_TO_STOP = {
    "run": ("stop", "exit", *SIGNAL_NAMES),
    "hosted": ("stop", "exit", "leave", "between ticks SIGINT", "between ticks SIGTERM", *SIGNAL_NAMES),
    "embedded": ("stop", "exit", "leave", "cancel", "cancel all tasks"),
    "stepped": ("stop", "leave", "cancel"),
}

# The weights of the steps: those that hand work over, those that wait, and those that hold scripts.
LAUNCHES = {"spawn": 10, "service": 2, "enqueue": 2, "submit": 2, "scope": 3, "scene": 3}
WAITS = {"pause": 3, "sleep": 10, "forever": 2, "halted": 8, "call": 4, "spin": 0.5, "stubborn": 1}
MISHAPS = {"fail": 1, "close": 1}
GROUPS = {"group": 6, "gather": 4, "join": 4}
BLOCKS = {"clean_up": 10, "lock": 3, "timeout": 3, "absorb": 1, "asset": 2, "pool_block": 1}
LEAVES = WAITS | MISHAPS
ANY = LAUNCHES | LEAVES | GROUPS | BLOCKS


def plan_for(seed):
    dice = Dice(seed)
    host = dice.choice(list(WAYS_TO_STOP))
    return {
        "host": host,
        "options": {
            "fps": None if host == "stepped" else dice.choice([30, 30, 30, math.inf]),
            "grace": dice.choice([None, None, None, 0, 0.2, 5]),
            "stop_timeout": dice.choice([None, 0.5, 2]),
            "time_slice": dice.choice([0, 0.0005, 0.0005]),
            "minimum_share": dice.choice([0, 0.05, 0.05, 0.05]),
            "adopt_tasks": dice.random() < 0.85,
        },
        "way": dice.choice(WAYS_TO_STOP[host]),
        # The stop is asked for at this time, or from inside this step if that comes first.
        "at": dice.choice([0.002, 0.02, 0.1, 0.25]) * (0.2 + dice.random()),
        "at_step": dice.randint(1, 40) if dice.random() < 0.3 else None,
        "again_after": dice.choice([None, None, 0, 0.1, 1.5]),
        "has_game": dice.random() < 0.3,
        "modules": [dice.hooks(3) for _ in range(dice.choice([1, 1, 1, 2, 2, 3]))],
        # Whether each module, scene or scope has an autosave, in the order in which they are made.
        "saves": dice.choice([[False], [True], [True, False], [False, True], [True, False, False]]),
    }


class Dice(random.Random):
    def script(self, depth, weights=ANY, most=2):
        weights = weights if depth > 0 else LEAVES
        kinds = self.choices(list(weights), weights.values(), k=self.randint(1, most))
        return [(kind, *self.arguments(kind, depth - 1)) for kind in kinds]

    def maybe(self, chance, depth, weights=ANY):
        return self.script(depth, weights) if self.random() < chance else []

    def hooks(self, depth):
        """Those of a module or a scene. Most only hand work over, or few engines would get to run."""
        return {
            "preload": self.maybe(0.1, depth, LAUNCHES) + self.maybe(0.03, depth - 1),
            "start": self.script(depth + 1, LAUNCHES, 3) + self.maybe(0.1, depth - 1),
            "update": self.maybe(0.2, depth, LAUNCHES) + self.maybe(0.1, depth - 1),
            "stop": self.maybe(0.3, depth, LAUNCHES) + self.maybe(0.2, depth - 1),
        }

    def scene(self, depth):
        hooks = self.hooks(depth - 1)
        hooks["start"] += self.choice([[], [], [], [("sleep", 0.05)], [("sleep", 0.7)], [("fail",)]])
        return hooks

    def children(self, depth, kinds):
        return [(self.choice(kinds), self.script(depth)) for _ in range(self.randint(1, 2))]

    def ending(self, depth):
        """What is done to a scope or a scene."""
        how = self.choice(["close", "aclose", "aclose with grace", "aclose with grace", "replace"])
        return how, self.scene(depth) if how == "replace" and depth >= 0 else {}

    def arguments(self, kind, depth):
        choice = self.choice
        match kind:
            case "spawn":
                where = choice(["ctx", "ctx", "ka", "ka", "frame", "scheduler", "other module"])
                cancel_after = choice(DELAYS) if self.random() < 0.1 else None
                return where, choice(PRIORITIES), self.random() < 0.15, cancel_after, self.script(depth)
            case "service":
                return choice(["plain", "restart", "periodic"]), choice(PRIORITIES), self.script(depth)
            case "enqueue":
                return choice(["own", "own", "other module"]), self.randint(1, 3), choice(SECONDS[:-1])
            case "submit" | "call":
                pools = ["own", "slow", "slow", "other module"] + ["streaming", "load"] * (kind == "call")
                return choice(pools), choice(PRIORITIES), choice([*SECONDS, 1000])
            case "scope" | "scene":
                ending = self.ending(depth) if self.random() < 0.5 else (None, {})
                return self.script(depth) if kind == "scope" else self.scene(depth), choice(DELAYS), *ending
            case "close":
                return self.ending(depth)
            case "pause":
                return (choice(["turn", "yield"]),)
            case "sleep":
                return (choice(SECONDS),)
            case "halted":
                return (choice(["frame", "frames", "sleep", "timeout", "wait_closed", "wait_stopped"]),)
            case "clean_up":
                chores = {"pause": 3, "sleep": 8, "call": 2, "halted": 1, "submit": 1, "forever": 0.5}
                return self.script(depth), self.script(1, chores)
            case "group":
                library = choice(["ka", "ka", "asyncio", "asyncio", "anyio"])
                return library, self.children(depth, PRIORITIES), self.maybe(0.4, depth)
            case "gather":
                how = choice(["gather", "gather", "wait", "map", "race"])
                return how, self.children(depth, ["task", "task", "job"])
            case "join":
                return choice(["job", "job", "task"]), self.random() < 0.4, self.script(depth)
            case "lock":
                return choice(["ka", "asyncio"]), self.script(depth)
            case "timeout":
                return choice(["asyncio", "anyio"]), choice(SECONDS), self.script(depth)
            case "absorb":
                return (self.script(depth),)
            case "asset":
                return (
                    (depth, self.randrange(2)),
                    choice(PRIORITIES),
                    self.random() < 0.7,
                    self.maybe(0.6, depth),
                )
            case "pool_block":
                return [choice(SECONDS) for _ in range(self.randint(1, 3))], self.maybe(0.5, depth)
        return ()
