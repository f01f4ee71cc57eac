"""Refuse settings that would have no effect."""

from typing import Any


class Sealed:
    """Other libraries are tuned by attributes, as in `index.nprobe = 8`. Here that is an error.

    A user's subclass may have what attributes it likes.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        kind = type(self)
        if name.startswith("_") or hasattr(kind, name) or not kind.__module__.startswith("alsh."):
            return super().__setattr__(name, value)
        raise AttributeError(
            f"{kind.__name__} has no setting {name!r}; options such as recall and threads are "
            "arguments of the methods that take them"
        )
