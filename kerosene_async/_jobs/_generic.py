"""Bases for type checkers. At run time they are one plain class, which a compiled class can inherit from."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asyncio import Task as TaskLike
    from typing import Generic
else:

    class Generic:
        __slots__ = ()

        def __class_getitem__(cls, item):
            return cls

    TaskLike = Generic


__all__ = ["Generic", "TaskLike"]
