"""Modules, their contexts, and the supervisor that starts and stops them."""

from ._ctx import Ctx, Provider, Scope
from ._entering_task import EnteringTask, is_clean_exit, log_lost_exit
from ._holdings import AddCommand, Facilities, Holdings
from ._hooks import BaseGame, BaseGenerator, BaseModule, BaseScene, Body, Phase, claims, private_engines
from ._plan import Entry, GeneratorEntry, StandIns, check_has_present, engines_own, find, key_of, plan
from ._runner import ModuleStats
from ._scenes import Scenes
from ._services import Restart
from ._supervisor import Supervisor
