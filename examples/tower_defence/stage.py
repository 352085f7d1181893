"""The display list. It belongs to the main thread, and follows the world by its messages."""

from dataclasses import dataclass

import kerosene_async as ka

from .levels import Point
from .messages import Add, AddAt, Call, Pose, Redraw, Status, Unload
from .sparks import Sparks

LAG = 0.5 / 60  # the stage runs half a tick behind the news, so that it has two poses to draw between


@dataclass(eq=False, slots=True)
class Sprite:
    pose: Pose
    time: float
    earlier: Point
    earlier_time: float

    def position(self, time: float) -> Point:
        """Ticks and frames keep their own beats. Interpolating hides that."""
        if time >= self.time or self.time <= self.earlier_time:
            return self.pose.position
        share = max(0.0, (time - self.earlier_time) / (self.time - self.earlier_time))
        (x0, y0), (x1, y1) = self.earlier, self.pose.position
        return x0 + (x1 - x0) * share, y0 + (y1 - y0) * share


class Stage(ka.Module):
    name = "stage"

    async def start(self, ctx: ka.Ctx) -> None:
        self.sprites: list[Sprite] = []  # back to front
        self.by_id: dict[int, Sprite] = {}
        self.sparks = Sparks()
        self.status = Status()
        self.time = 0.0  # the moment of the world that is on show
        self.notice, self.notice_for = "", 0.0
        self.shaking_for = 0.0
        self._newest: float | None = None  # the world's time in this frame's mail
        ctx.mailbox.on(Add, lambda message: self._insert(len(self.sprites), message))
        ctx.mailbox.on(AddAt, lambda message: self._insert(message.index, message))
        ctx.mailbox.on(Redraw, self._redraw)
        ctx.mailbox.on(Unload, self._unload)
        ctx.mailbox.on(Call, lambda message: message.fn(*message.args))

    async def fixed_update(self, frame: ka.Frame) -> None:
        self.sparks.step(frame.dt)

    async def update(self, frame: ka.Frame) -> None:
        self.time += frame.dt
        if self._newest is not None:
            drift, self._newest = self._newest - LAG - self.time, None
            self.time += drift if abs(drift) > 0.1 else drift * 0.05  # jump to a new world; else ease
        self.notice_for -= frame.real_dt
        self.shaking_for -= frame.real_dt

    @ka.main_thread_only
    def show_status(self, status: Status) -> None:
        self.status = status

    @ka.main_thread_only
    def announce(self, notice: str, seconds: float = 2.0) -> None:
        self.notice, self.notice_for = notice, seconds

    @ka.main_thread_only
    def shake(self) -> None:
        self.shaking_for = 0.3

    def _insert(self, index: int, message: Add | AddAt) -> None:
        sprite = Sprite(message.pose, message.time, message.pose.position, message.time)
        self.by_id[message.id] = sprite
        self.sprites.insert(index, sprite)

    def _redraw(self, message: Redraw) -> None:
        sprite = self.by_id[message.id]  # it is there: mail about an unloaded actor is never delivered
        sprite.earlier, sprite.earlier_time = sprite.pose.position, sprite.time
        sprite.pose, sprite.time = message.pose, message.time
        self._newest = message.time

    def _unload(self, message: Unload) -> None:
        if sprite := self.by_id.pop(message.id, None):  # an actor may go before its Add has arrived
            self.sprites.remove(sprite)
