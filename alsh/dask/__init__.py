"""An index in shards on a Dask cluster, for collections larger than one machine."""

from alsh.support.checks import optional

optional("dask.array", "dask")
optional("distributed", "dask")

from alsh.dask.index import ShardedIndex  # noqa: E402

__all__ = ["ShardedIndex"]
