"""The one writer of a collection: its transactions, its snapshots, and what it does at the end."""

import threading
import warnings
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import TypeVar

import numpy as np

from alsh.collection import snapshots
from alsh.collection.changes import Changes
from alsh.collection.database import CHUNK, Database, Erasure
from alsh.collection.drafts import Draft
from alsh.collection.guards import PATIENCE
from alsh.collection.replica import PIECE, Replica, changed_by_another
from alsh.collection.results import Unread
from alsh.collection.view import View
from alsh.index.index import Index
from alsh.support.arrays import Vectors
from alsh.support.background import Background
from alsh.support.frames import Names
from alsh.support.threads import checkpoint

T = TypeVar("T")

# A snapshot is saved when it lacks this share of the items, so that its cost for each change is
# constant. That bounds the replay after a kill; after `close` there is next to none.
_UNSAVED_SHARE, _UNSAVED_SHARE_AT_CLOSE = 1 / 4, 1 / 256
_MIN_UNSAVED = 16_384
_LULL = 1.0  # seconds without a large write, after which a bulk load is taken to be over
# SQLite cannot start its log again while busy readers overlap. So after so many changes, the writer
# waits for them, for so many seconds.
_LOGGED_CHANGES, _LOG_PATIENCE = 256, 0.02


class Writer:
    """A thread holds `_turn` for a whole transaction, and the lock's `writer` within each call."""

    def __init__(self, replica: Replica, unread: Unread) -> None:
        self._replica, self._connections, self._unread = replica, replica.connections, unread
        self.changes, self._turn = Changes(replica), threading.RLock()
        self._open: Draft | None = None  # of the transaction
        self._committed = self.changes.last  # the last number given before the present draft
        self._saved, self._logged = replica.views[0].count, 0  # items, and changes
        self._undone = False  # whether the index has held vectors that were never committed
        self._background = Background("saving a collection's snapshot")

    @property
    def draft(self) -> Draft | None:
        """That of this thread's transaction."""
        mine = self._open is not None and self._turn._is_owned()  # type: ignore[attr-defined]
        return self._open if mine and not self._connections.read_only else None

    def start(self, settings: dict[str, object]) -> None:
        """Take the settings that differ from those saved, and save a snapshot if one is due."""
        with self._turn, self._connections.lock.writer():
            if settings:
                self._configure(**settings)
            self._keep_up()

    def tune(self, queries: Vectors, columns: Names) -> None:
        """The sample and the snapshot change in one commit, so that readers take up both."""

        def tuned(draft: Draft) -> tuple[Draft, str | None]:
            draft = self.changes.tune(draft, queries, columns)
            name = self._snapshot(draft.view.index)
            return self.changes.configure(draft, snapshot=name), name

        with self._turn, self._connections.lock.writer():
            self._have_saved(self._whole(tuned))

    def write(self, change: Callable[[Draft], tuple[Draft, T]]) -> T:
        """Commit a change, or add it to this thread's transaction."""
        self._connections.require_writable()
        with self._turn, self._connections.lock.writer():
            try:
                if self._open is not None:
                    self._open, result = change(self._open)
                    return result
                result = self._whole(change)
                self._keep_up()
                return result
            finally:
                self._replica.delay.limit(_LULL)

    def transaction(self) -> Generator[None, None, None]:
        self._connections.require_writable()
        with self._turn:
            outer = self._open
            try:
                with self._connections.lock.writer():
                    self._open = outer or self._begin()
                yield
                self._connections.require_writable()
                if outer is None:
                    with self._connections.lock.writer():
                        draft, self._open = self._open, None
                        self._commit(draft)
                        self._keep_up()
            except BaseException:
                self._open = outer
                if outer is None:
                    with self._connections.lock.writer():
                        self._give_up()
                raise

    def _whole(self, change: Callable[[Draft], tuple[Draft, T]]) -> T:
        try:
            draft, result = change(self._begin())
            self._commit(draft)
        except BaseException:
            self._give_up()
            raise
        return result

    def _begin(self) -> Draft:
        self._connections.require_writable()
        self._connections.require_in_place()
        if len(self._replica.views) > 1 or self._committed != self.changes.last:
            self._settle()
        return Draft.on(self._replica.views[0])

    def _give_up(self) -> None:
        """If this fails too, the next write does it."""
        if not self._connections.read_only:
            with suppress(OSError, ValueError):
                self._settle()

    def _settle(self) -> None:
        """Drop whatever is not committed, and adopt the view that is."""

        def committed(database: Database) -> View:
            database.sqlite.rollback()
            database.applied, position = None, database.position()
            for view in self._replica.views:
                if view.position == position:
                    return view
            raise changed_by_another(database)

        self._adopt(self._connections.write(committed))

    def _adopt(self, view: View) -> None:
        self._undone |= not view.holds(np.arange(self._committed, self.changes.last) + 1).all()
        self._committed = self.changes.last
        self._replica.adopt(view, self._committed)

    def _commit(self, draft: Draft) -> None:
        if draft.is_blank:
            return self._settle()
        old, view = self._replica.views[0], draft.view.fork()
        removed = old.numbers[old.alive & ~view.alive[: len(old.alive)]].astype("<i8")
        view = view.packed()
        view.position = old.position.next(self.changes.last, len(removed))
        if self._undone:
            view.settings = view.settings._replace(unerased=Erasure.VECTORS)

        def record(database: Database) -> None:
            if view.settings != old.settings:
                database.set_settings(view.settings)
            database.record(view.position, removed.tobytes())

        def commit(view: View, database: Database) -> None:
            for name in view.column_names if draft.changes > CHUNK else ():
                view.column(name, database)  # which would otherwise hold a search up
            self._replica.offer(view)
            self._unread.read()
            database.applied = None
            database.sqlite.commit()

        self._replica.unsaved += draft.changes
        self._logged += draft.changes
        self._connections.require_in_place()
        draft.then(view, record).run(self._connections, commit)
        self._connections.require_in_place()
        self._adopt(view)

    def _keep_up(self) -> None:
        """The upkeep after a commit, whose failure does not undo that."""
        view, unsaved = self._replica.views[0], self._replica.unsaved
        if self._logged >= _LOGGED_CHANGES:
            self._logged = 0
            with suppress(OSError):  # and the log stays as it is
                self._connections.empty_log(_LOG_PATIENCE)
        shrunk = 2 * view.count + _LOGGED_CHANGES < self._saved
        if self._connections.folder and (shrunk or unsaved > self._allowance(view)):
            if self.changes.lagging > PIECE:
                self._background.request(self._save_when_idle)
            else:
                with suppress(OSError):  # a full disk, which the next write will meet
                    self._save(view.index)

    def _allowance(self, view: View) -> float:
        return max(_MIN_UNSAVED, _UNSAVED_SHARE * view.count)

    def _save_when_idle(self) -> None:
        """Save once the index has caught up. Before that, saving would hold the writer up."""
        self._replica.delay.wait()
        lagging, index = self.changes.lagging, self._replica.views[0].index
        if index is None:
            return
        index.wait()
        while not self._turn.acquire(timeout=0.1):
            checkpoint()
        try:
            checkpoint()
            with self._connections.lock.writer():
                self.changes.lagging = max(self.changes.lagging - lagging, 0)
                self._keep_up()
        finally:
            self._turn.release()

    def _save(self, index: Index | None, stale: bool = False) -> None:
        """Replace the snapshot. If that fails, one that is `stale` is deleted all the same."""
        if (name := self._snapshot(index)) or stale:
            self._configure(snapshot=name)
        self._have_saved(self._replica.views[0].settings.snapshot)

    def _snapshot(self, index: Index | None) -> str | None:
        if (folder := self._connections.folder) is None or index is None:
            return None
        self._connections.require_in_place()
        try:
            return snapshots.save(folder, index)
        except (OSError, ValueError) as error:
            warnings.warn(
                "the items are stored, but opening them will be slower, as no snapshot of their "
                f"index could be saved: {error}",
                stacklevel=2,
            )
            return None

    def _have_saved(self, name: str | None) -> None:
        if folder := self._connections.folder:
            snapshots.tidy(folder, name)
        self._replica.unsaved, self._saved = 0, self._replica.views[0].count

    def _configure(self, **settings: object) -> None:
        self._whole(lambda draft: (self.changes.configure(draft, **settings), None))

    def close(self) -> None:
        with self._turn, self._connections.lock.writer():
            if self._open is not None:
                raise RuntimeError("a collection cannot be closed inside its own transaction")
            if self._connections.closed:
                return
            try:
                self._background.abandon()
                self._replica.stop()
                self._unread.read()
                if self._connections.folder and self._is_own():
                    self._leave_in_order()
            finally:
                self._connections.close()

    def abandon(self) -> None:
        """Let another writer in, when the collection has been dropped without being closed."""
        self._background.abandon()
        if not self._connections.read_only:
            with self._turn:
                self._unread.read()
                self._connections.become_reader()

    def _is_own(self) -> bool:
        """Whether the folder still has this writer's database. If not, nothing may be touched."""
        try:
            self._connections.require_in_place()
            self._settle()
        except OSError:
            return False
        return True

    def _leave_in_order(self) -> None:
        view = self._replica.views[0]
        unerased = Erasure.VECTORS if self._undone else view.settings.unerased
        # An index keeps copies of some items, as for its calibration. Only a new one has none that
        # have gone. A build is also quicker than much work in the background.
        behind = self.changes.lagging > max(view.count / 2, PIECE)
        if view.index is not None and (unerased == Erasure.VECTORS or behind):
            self._replica.views = (view := view.fork(),)
            view.index = None
            index = self._connections.write(lambda one: self._replica.material(view, one)).build()
            self._save(index, stale=True)
        elif self._replica.unsaved > _UNSAVED_SHARE_AT_CLOSE * view.count:
            self._save(view.index)
        if unerased:
            self._erase()
        self._connections.empty_log(_LOG_PATIENCE)

    def _erase(self) -> None:
        """Write the database afresh, as deleted bytes linger in pages and in FTS5's index."""
        view = self._replica.views[0]
        live, text_key = view.numbers[view.alive], view.settings.text_key
        if text_key is not None:
            self._whole(lambda one: (one.then(view, lambda d: d.index_words(text_key, live)), None))

        def rewrite(database: Database) -> None:
            database.rows("PRAGMA auto_vacuum = FULL")  # which format 1 lacked
            database.rows("VACUUM")

        self._connections.write(rewrite)
        if not self._connections.empty_log(PATIENCE):
            raise TimeoutError(
                f"{self._connections.name} is closed and whole, but another program's long read "
                "keeps deleted items from being erased; open and close it again afterwards"
            )
        self._undone = False
        self._configure(unerased=Erasure.NOTHING)
