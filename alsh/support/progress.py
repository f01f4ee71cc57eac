"""A progress bar for long work, shown only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

DELAY = 1.5  # seconds; quicker work shows nothing

Report = Callable[[str, float], None]


@contextmanager
def progress(title: str) -> Iterator[Report]:
    """Yields a function to call with the name of the current stage and the share that is done."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda stage, share: None
        return
    from tqdm import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
    with tqdm(total=1.0, delay=DELAY, leave=False, miniters=0, bar_format=layout) as bar:

        def report(stage: str, share: float) -> None:
            bar.set_description_str(f"{title}: {stage}", refresh=False)
            bar.update(max(share - bar.n, 0.0))

        yield report
