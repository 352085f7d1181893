"""typing.Generic for type checkers. At run time a plain class, which a compiled class can inherit from."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import Generic
else:

    class Generic:
        __slots__ = ()

        def __class_getitem__(cls, item):
            return cls


__all__ = ["Generic"]
