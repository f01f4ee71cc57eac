"""The figure that `--plot` asks for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from alsh.cli.inputs import require_destination
from alsh.support.atomic import replacing
from alsh.support.checks import optional

SUFFIXES = (".png", ".svg", ".pdf")


def require_plot(path: str | None) -> None:
    """Find, before the work starts, what would stop a plot from being saved."""
    if path is not None:
        if not path.lower().endswith(SUFFIXES):
            raise ValueError(f"--plot is {path}; expected {', '.join(SUFFIXES)} as its extension")
        require_destination(path)
        optional("matplotlib.figure", "plot")


@contextmanager
def plotting(path: str, **settings: Any) -> Iterator[Any]:
    """The axes of a figure with these settings, which is saved once they are drawn."""
    figure = optional("matplotlib.figure", "plot").Figure(layout="constrained", **settings)
    yield figure.subplots()
    with replacing(path) as file:
        figure.savefig(file, format=path[-3:].lower())
