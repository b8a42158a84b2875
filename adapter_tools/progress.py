"""How a long job tells its caller where it is."""

from collections.abc import Callable

#: Called with the steps done, the steps in all, and the name of the next. The last call has done == total.
Progress = Callable[[int, int, str], None]


def silent(*_: object) -> None:
    """The default for a callback: library code prints nothing."""
