"""Background work to switch on and off, to show that the game does not feel it."""

import kerosene_async as ka

JOBS = 200


def one_round() -> int:
    return sum(n * n for n in range(300))


class Chores(ka.Module):
    async def start(self, ctx: ka.Ctx) -> None:
        self._ctx = ctx
        self._scope: ka.Scope | None = None

    def toggle(self) -> None:
        if self._scope is None:
            self._scope = self._ctx.scope("busy")
            for number in range(JOBS):
                self._scope.service(f"chore {number}", self._add_up(), priority=ka.Priority.LOW)
        else:
            self._scope.close()
            self._scope = None

    async def _add_up(self) -> None:
        while True:
            one_round()
            await ka.maybe_yield()
