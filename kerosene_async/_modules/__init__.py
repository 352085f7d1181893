"""Modules, scopes and scenes, and the supervisor that starts and stops them."""

from ._ctx import Ctx, Scope
from ._kinds import Game, GeneratorEntry, Module, Scene, engine_for, module
from ._parts import (
    DEFAULT_GRACE,
    EngineParts,
    Provider,
    Settings,
    StandIns,
    find,
    is_clean_exit,
    key_of,
    log_lost_exit,
)
from ._plan import plan, scene_entry
from ._runner import ModuleStats, Phase
from ._services import Restart
from ._supervisor import Supervisor
