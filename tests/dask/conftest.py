import pytest
from distributed import Client, LocalCluster

from alsh.dask.cluster import LOOPBACK


@pytest.fixture(scope="module")
def client():
    """Two worker processes on loopback, each restarted if it dies."""
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
