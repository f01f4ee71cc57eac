"""Writes that are not yet committed, as steps that can be played into the database again.

So SQLite's own transaction may be rolled back at any time, by a fork, an error or a Ctrl-C.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from alsh.collection.connection import Connections
from alsh.collection.database import Database
from alsh.collection.replica import changed_by_another
from alsh.collection.view import View

T = TypeVar("T")


class _Step(NamedTuple):
    apply: Callable[[Database], object]
    previous: "_Step | None"


class Draft(NamedTuple):
    """The `view` that some steps lead to. `changes` counts the items that they add or remove."""

    view: View
    last: _Step
    changes: int = 0

    @classmethod
    def on(cls, view: View) -> "Draft":
        def begin(database: Database) -> None:
            database.sqlite.rollback()
            database.rows("BEGIN IMMEDIATE")
            if database.position() != view.position:
                raise changed_by_another(database)

        return cls(view, _Step(begin, None))

    @property
    def is_blank(self) -> bool:
        return self.last.previous is None

    def then(
        self, view: View, apply: Callable[[Database], object] = lambda _: None, changes: int = 0
    ) -> "Draft":
        return Draft(view, _Step(apply, self.last), self.changes + changes)

    def run(self, connections: Connections, work: Callable[[View, Database], T]) -> T:
        """What `work` makes of this version, which both of its arguments show."""

        def run(database: Database) -> T:
            applied = database.applied if database.sqlite.in_transaction else None
            step: _Step | None = self.last
            missing = []
            while step is not None and step is not applied:
                missing.append(step.apply)
                step = step.previous
            database.applied = None
            for apply in reversed(missing):
                apply(database)
            database.applied = self.last
            return work(self.view, database)

        return connections.write(run)
