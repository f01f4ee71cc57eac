"""The client that an index runs on, and where its tasks go.

Placements are only preferences, so Dask moves a task elsewhere when its worker is gone.
"""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client, Future, LocalCluster, default_client

from alsh.dask.serving import Lease

# Even without a dashboard the scheduler serves HTTP, by default on a fixed port.
LOOPBACK: dict[str, Any] = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
}

_FAN_IN = 32

Placement = dict[str, Any]


class Cluster:
    """The caller's client, or else Dask's current one, or else one with a cluster on loopback."""

    def __init__(self, client: Client | None) -> None:
        self._local: Any = None
        self._plugins: dict[str, Future] = {}  # each with the task that keeps it alive
        if client is None:
            try:
                client = default_client()
            except ValueError:
                self._local = LocalCluster(**LOOPBACK)
                client = Client(self._local, set_as_default=False)
        elif not isinstance(client, Client):
            raise TypeError(f"client is {client!r}; expected a dask.distributed.Client")
        if client.asynchronous:
            raise ValueError("client is asynchronous; expected one that blocks")
        self.client: Any = client

    def install(self, plugin: Any) -> None:
        """Keep a plugin on every worker until `close`, or until this object or its client goes."""
        self.gather(task := self.share(None))
        self._plugins[plugin.name] = task
        self.client.register_plugin(Lease(plugin.name, task.key))
        self.client.register_plugin(plugin)

    def close(self) -> None:
        """Stop the cluster if it was started here."""
        while self._plugins and self.client.status == "running":
            name, task = self._plugins.popitem()
            with suppress(ValueError):  # a restart of the cluster has removed it
                self.client.unregister_worker_plugin(name)
            task.release()
        if self._local is not None:
            self.client.close()
            self._local.close()
            self._local = None

    @contextmanager
    def closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    def workers(self) -> int:
        return len(self.client.nthreads())

    def threads_each(self, shards: int) -> int:
        """The threads that a shard can use while all the others are busy too."""
        threads = list(self.client.nthreads().values()) or [1]
        return max(min(sum(threads) // shards, min(threads)), 1)

    def spread(self, count: int) -> list[Placement]:
        """Equal runs of so many tasks for each worker, in order, so that few inputs are held."""
        workers = sorted(self.client.nthreads())
        runs = [workers[number * len(workers) // count :][:1] for number in range(count)]
        return [_preferring(run) | {"priority": -number} for number, run in enumerate(runs)]

    def beside(self, futures: list[Future]) -> list[Placement]:
        """Where each of the futures is now."""
        holders = self.client.who_has(futures)
        return [_preferring(list(holders.get(future.key, ()))) for future in futures]

    def submit(self, task: Callable[..., Any], *arguments: Any, **placement: Any) -> Future:
        # With a key of its own, no argument is hashed, and Dask groups the task with no other.
        key = f"alsh-{task.__name__.strip('_')}-{uuid.uuid4().hex}", 0
        return self.client.submit(task, *arguments, key=key, **placement)

    def share(self, value: Any) -> Future:
        """`value` on a worker. Unlike scattered data, it survives the loss of that worker."""
        return self.submit(_share, value)

    def narrowed(
        self, combine: Callable[..., Any], parts: list[Future], *more: Any
    ) -> list[Future]:
        """Few enough parts for one process, after `combine(some, *more)` on the workers."""
        while len(parts) > _FAN_IN:
            starts = range(0, len(parts), _FAN_IN)
            parts = [self.submit(combine, parts[at : at + _FAN_IN], *more) for at in starts]
        return parts

    def retry(self, futures: list[Future]) -> None:
        """Compute again any that failed. Dask would otherwise repeat their errors for good."""
        if failed := [future for future in futures if future.status == "error"]:
            # Having retried a failed input too, Dask's client looks for a future that we let go.
            with suppress(KeyError):
                self.client.retry(failed)

    def gather(self, futures: Any) -> Any:
        """Every result, or else the first error."""
        return self.client.gather(futures, errors="raise")


def _preferring(workers: list[str]) -> Placement:
    return {"workers": workers, "allow_other_workers": True} if workers else {}


def _share(value: Any) -> Any:
    return value
