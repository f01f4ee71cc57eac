"""What a collection holds in memory, and how that follows the database.

A search takes a `View` and never waits for the next. So an item enters the index before any view
has it, and leaves the index only when the searches that began with such a view are over.
"""

import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from alsh.collection import snapshots
from alsh.collection.connection import Connections, Overtaken
from alsh.collection.database import Database, Position, Settings
from alsh.collection.view import View
from alsh.index.index import Index
from alsh.support.arrays import Ids
from alsh.support.background import Background, Delay
from alsh.support.threads import map_spans, thread_count

T = TypeVar("T")

PIECE = 2048  # items. An index takes so few at once, and works on them in the background.

_MANY = 1 << 14  # items, whose loading repays a second thread
_MIN_TO_RELOAD = 1 << 16  # new items, beyond which a newer snapshot is quicker than catching up


class Replica:
    """`views` has the version that is committed and, during a commit, the one that is to be.

    `settled` is the only one, if it is known to be without asking the database. `unsaved` counts
    the changes that the snapshot lacks. Any step here may be interrupted, and then repeated.
    """

    settings: Settings  # the last that were seen

    def __init__(self, connections: Connections, mmap: bool) -> None:
        self.connections = connections
        self.scratch: Path | None = connections.folder if mmap else None
        self.views: tuple[View, ...] = ()
        self.settled: View | None = None
        self.unsaved = self.searches = 0
        self.is_closing = False
        self.delay = Delay()  # of the index's background work, while items are loaded in bulk
        self._doubtful: dict[object, tuple[Index, Ids]] = {}  # numbers that came or went
        self._retired: dict[object, tuple[Index, Ids]] = {}
        self.background = Background("removing items from a collection's index")

    def read(self, work: Callable[[View, Database], T]) -> T:
        """What `work` makes of the latest version, which both of its arguments show."""
        while True:
            if self.is_closing:
                raise ValueError(f"{self.connections.name} is closed")
            try:
                return self.connections.read(lambda record: work(self._view_of(record), record))
            except Overtaken:
                self.views = ()

    def _view_of(self, database: Database) -> View:
        while True:
            before = self.views
            database.begin()
            position = database.position()
            for view in before + self.views:
                if view.position == position:
                    return view
            database.sqlite.rollback()
            if self.connections.read_only:
                with self.connections.lock.worker:
                    return self._follow(database)
            if self.views is before:
                raise changed_by_another(database)

    def _follow(self, database: Database) -> View:
        database.begin()
        position, settings = database.position(), database.settings()
        view = next((one for one in self.views if one.position == position), None)
        view = view or self._caught_up(database, position, settings) or self.load(database)
        self.adopt(view, view.position.number)
        return view

    def _caught_up(self, database: Database, position: Position, settings: Settings) -> View | None:
        """The last view with the later changes, unless it is better to start again."""
        old = self.views[0] if self.views else None
        if old and old.index is None and settings.dimensions and not settings.snapshot:
            (old := old.fork()).settings = settings
            old.index = self.material(old, database).build()
        if old is None or old.index is None or old.settings.of_index != settings.of_index:
            return None
        far = position.number - old.position.number > max(old.count, _MIN_TO_RELOAD)
        if far and settings.snapshot != old.settings.snapshot:
            return None
        if (gone := database.removed(old.position)) is None:
            return None
        numbers, ids = database.names(old.position.number)
        self.note(old.index, np.append(gone, numbers))
        _enter(old.index, numbers, database)
        view = old.after(gone[old.holds(gone)], numbers, ids.tolist()).packed()
        view.position, view.settings = position, settings
        return view

    def load(self, database: Database) -> View:
        """The latest version, from its snapshot and the changes since."""
        database.begin()
        position, settings = database.position(), database.settings()
        # Side by side, and the file first, for the writer deletes it when it has saved the next.
        reads: list[Callable[[], Any]] = [
            lambda: self._snapshot(settings),
            lambda: database.names(0),
        ]
        threads = thread_count(None) if position.number > _MANY else 1
        index, names = map_spans(lambda which, _: reads[which](), len(reads), 1, threads)
        if isinstance(index, Exception):
            database.sqlite.rollback()
            database.begin()
            if database.position() != position:
                return self.load(database)
            warnings.warn(f"building the index again from the database: {index}", stacklevel=2)
        view = View(position, settings, names[0], names[1], self.connections.folder is None)
        if isinstance(index, Index) and self._replay(database, index, view):
            view.index = index
        elif settings.dimensions is not None:
            view.index = self.material(view, database).build()
            self.unsaved = view.count + (settings.snapshot is not None)
        return view

    def _snapshot(self, settings: Settings) -> Index | ValueError | OSError | None:
        if not (self.connections.folder and settings.snapshot):
            return None
        try:
            return snapshots.load(self.connections.folder, settings, self.scratch is not None)
        except (ValueError, OSError) as error:
            return error.with_traceback(None)

    def _replay(self, database: Database, index: Index, view: View) -> bool:
        """Give a snapshot the changes since it was saved, unless a build would be as quick.

        A reader that is open already never builds, as a search would have to wait for that.
        """
        saved = index.ids
        kept, lacking = view.holds(saved), np.ones(view.count, bool)
        lacking[view.rows_of(saved[kept])] = False
        gone, new = saved[~kept], view.numbers[lacking]
        if len(new) > max(view.count / 2, PIECE) and not self.views:
            return False
        _enter(index, new, database)
        _drop(index, gone)
        self.unsaved = len(gone) + len(new)
        return True

    def material(self, view: View, database: Database) -> snapshots.Material:
        """For a new index of just the view's items."""
        numbers = view.numbers[view.alive]
        return snapshots.Material.read(database, view.settings, numbers, self.scratch)

    def note(self, index: Index, numbers: Ids) -> None:
        """Call this before items enter the index or leave a view, whatever may come of it."""
        self._doubtful[object()] = index, numbers

    def offer(self, view: View) -> None:
        """Call this before a commit. Until `adopt`, searches ask the database which one holds."""
        self.settled = None
        self.views = self.views[0], view

    def adopt(self, view: View, last: int) -> None:
        """Make this the one view. No number up to `last` that it lacks will ever be an item's."""
        view.is_committed = True
        self.views, self.settings = (view,), view.settings
        self.settled = None if self.is_closing else view
        for key, (index, numbers) in list(self._doubtful.items()):
            lacked = numbers[~view.holds(numbers)] if index is view.index else numbers[:0]
            if len(gone := lacked[lacked <= last]):
                self._retired[object()] = index, gone
            if len(gone) < len(lacked):
                self.note(index, lacked[lacked > last])
            del self._doubtful[key]
        if self._retired and self.connections.lock.has_other_readers():
            self.background.request(lambda: self._remove(self.connections.lock.outlast_readers))
        elif self._retired:
            self._remove(lambda: None)

    def _remove(self, wait: Callable[[], None]) -> None:
        retired = self._retired.copy()
        wait()
        for key, (index, numbers) in retired.items():
            _drop(index, numbers)
            self._retired.pop(key, None)

    @property
    def is_shared(self) -> bool:
        """Whether other threads may be searching."""
        return self.searches > 0 and self.connections.lock.has_other_readers()

    def pause(self) -> None:
        """Let a search have the GIL now, and not after Python's 5 ms."""
        if self.is_shared:
            time.sleep(0)

    def stop(self) -> None:
        """Take no more searches."""
        self.is_closing, self.settled = True, None
        self.background.abandon()
        self._doubtful, self._retired = {}, {}


def _enter(index: Index, numbers: Ids, database: Database) -> None:
    for start in range(0, len(numbers), PIECE):
        some = numbers[start : start + PIECE]
        index.upsert(database.items(some, index.dimensions).vectors, ids=some)


def _drop(index: Index, numbers: Ids) -> None:
    for start in range(0, len(numbers), PIECE):
        index.remove(numbers[start : start + PIECE], missing_ok=True)


def changed_by_another(database: Database) -> OSError:
    return OSError(
        f"{database.name} has been changed by another program since it was opened for writing; "
        "close the collection, and open it again"
    )
