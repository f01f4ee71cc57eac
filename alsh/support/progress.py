"""A progress bar for long work, shown only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from alsh.support.threads import is_assisting

DELAY = 1.5  # seconds; quicker work shows nothing

Report = Callable[[str, float], None]


def _on_a_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # a daemon's stderr may be missing, replaced or closed
        return False


@contextmanager
def progress(title: str) -> Iterator[Report]:
    """Yields a function to call with the name of the current stage and the share that is done."""
    if is_assisting() or not _on_a_terminal():
        yield lambda stage, share: None
        return
    from tqdm import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
    with tqdm(
        total=1.0, delay=DELAY, leave=False, miniters=0, mininterval=0, bar_format=layout
    ) as bar:

        def report(stage: str, share: float) -> None:
            bar.set_description_str(f"{title}: {stage}", refresh=False)
            bar.update(max(share - bar.n, 0.0))

        yield report


def portion(report: Report, start: float, stop: float) -> Report:
    """The report for a part of the work, which takes the whole from one share to another."""
    return lambda stage, share: report(stage, start + share * (stop - start))
