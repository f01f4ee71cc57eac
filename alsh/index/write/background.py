"""Taking writes at once, and applying them in the background.

Where a batch ends, and how it is applied, follows from the calls alone. So once all is applied, the
same calls have given the same index, however far the background had come at each of them.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from alsh.index.state import State
from alsh.index.write.buffer import Snapshot
from alsh.index.write.changes import Change, Maintenance, Patch, Step, plan_maintenance, prepare
from alsh.support.background import Background, Delay
from alsh.support.buffers import is_on_disk
from alsh.support.locks import ReadWriteLock
from alsh.support.threads import thread_count

# A write is applied by its caller if it has so many items and this share of the index, as no step
# then takes much longer than the write would; or if it has so many that a batch would be unwieldy.
_MIN_DIRECT, _DIRECT_SHARE, _ALWAYS_DIRECT = 4096, 1 / 8, 1 << 16
# A writer that is so many bytes ahead of the background helps it, so that memory stays bounded.
_MAX_PENDING, _MAX_PENDING_ON_DISK = 1 << 30, 1 << 26


class Writes:
    """The current `snapshot` of an index, and the ways to the next.

    Whoever reads a snapshot's state holds `lock.reader()` or `lock.brief` meanwhile.
    """

    def __init__(self, state: State, threads: int | None) -> None:
        self.snapshot = Snapshot(state, len(state.table), state.next_id)
        self.lock, self.threads = ReadWriteLock(), threads
        self.background, self.delay = Background("applying writes to an index"), Delay()

    def write(self, change: Change) -> None:
        """Make a change, under `lock.writer`. If that fails, nothing has changed."""
        size, store = max(len(change.leaving), len(change.ids)), self.snapshot.state.table.store
        if not size:
            return
        direct = min(max(_MIN_DIRECT, _DIRECT_SHARE * self.snapshot.count), _ALWAYS_DIRECT)
        if size >= direct or not store.has_vectors:  # true scores would not mix with estimates
            self._apply_until(self._seal())
            state = self.snapshot.state
            next_id = max(state.next_id, int(change.ids.max(initial=-1)) + 1)
            sizes = len(change.ids), len(change.leaving)
            plan = plan_maintenance(Maintenance.of(state), *sizes, next_id, store.has_vectors)
            while self.snapshot.state is state:
                self.commit(prepare(state, [change], [plan], thread_count(self.threads)))
            return
        snapshot = self.snapshot
        if len(snapshot.batches) == len(snapshot.plans) > 0:
            most = _MAX_PENDING_ON_DISK if is_on_disk(store.array) else _MAX_PENDING
            if snapshot.pending_bytes > most:
                self._apply_until(snapshot.applied + 1)
        with self.lock.brief:
            self.snapshot = snapshot = self.snapshot.written(change)
        if len(snapshot.batches) == len(snapshot.plans):
            self.background.request(self._keep_up)

    def commit(self, patch: Patch) -> None:
        """Put in a state that was made from a `settled` one, unless the patch is stale."""

        def publish() -> None:
            if not patch.is_stale(self.snapshot.state):
                state, applied = patch.apply(), self.snapshot.applied
                self.snapshot = Snapshot(state, len(state.table), state.next_id, applied=applied)

        self.lock.commit(publish)

    def wait(self) -> None:
        """Apply all writes so far. Later ones need not wait for that."""
        with self.lock.writer():
            last = self._seal()
        self._apply_until(last)

    @contextmanager
    def settled(self) -> Iterator[State]:
        """The state with every write applied. Writers wait meanwhile, and searches do not."""
        self.wait()
        with self.lock.writer():
            self._apply_until(self._seal())
            yield self.snapshot.state

    @contextmanager
    def frozen(self) -> Iterator[State]:
        """As `settled`, for a caller that only reads the state.

        A signal handler must not wait for the search or the write that it has interrupted. It gets
        a copy with the writes so far applied.
        """
        if not self.lock.is_interrupted():
            with self.settled() as state:
                yield state
            return
        with self.lock.nested_reader():
            now = self.snapshot.sealed()
            yield self._applied_to_copy(now) if now.batches else now.state

    def _applied_to_copy(self, now: Snapshot) -> State:
        state, changes, plans = now.state, [batch.change for batch in now.batches], list(now.plans)
        while changes:
            copying = Step.REPACK if state.scanner else Step.REFIT
            plans[-1] = plans[-1]._replace(step=max(copying, *(one.step for one in plans)))
            state, taken, *_ = prepare(state, changes, plans, thread_count(self.threads))
            changes, plans = changes[taken:], plans[taken:]
        return state

    def _seal(self) -> int:
        with self.lock.brief:
            self.snapshot = snapshot = self.snapshot.sealed()
        return snapshot.applied + len(snapshot.plans)

    def _keep_up(self) -> None:
        threads = max(thread_count(self.threads) - 1, 1)  # which leaves a core to the searches
        while self.snapshot.plans:
            self.delay.wait()
            self._apply_next(threads)

    def _apply_until(self, batches: int) -> None:
        while self.snapshot.applied < batches:
            self._apply_next(thread_count(self.threads), batches)

    def _apply_next(self, threads: int, until: int | None = None) -> None:
        """Apply the first batch; or all up to the last one of the largest step, in that step."""
        with self.lock.worker:
            snapshot = self.snapshot
            steps = [plan.step for plan in snapshot.plans]
            if not steps or (until is not None and snapshot.applied >= until):
                return
            count = 1 if max(steps) == Step.IN_PLACE else len(steps) - steps[::-1].index(max(steps))
            changes = [batch.change for batch in snapshot.batches[:count]]
            patch = prepare(snapshot.state, changes, snapshot.plans[:count], threads)

            def publish() -> None:
                if not patch.is_stale(snapshot.state):  # or else the caller's loop tries again
                    self.snapshot = self.snapshot.settled(patch.apply(), patch.changes)

            self.lock.commit(publish)
