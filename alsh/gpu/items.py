"""The ids and vectors on the card, as their store keeps them, in the order of the ids."""

import numpy as np
import torch

from alsh.gpu import kernels
from alsh.gpu.device import Device, Tensor, put
from alsh.index.data.store import Int8Store
from alsh.index.data.table import Table
from alsh.kernels.common.scoring import COSINE

_COPIED_VALUES = 1 << 24  # at a time, so that the host holds no second copy of a mapped store


class Items:
    """`places` has the row here for each row of the table that was copied."""

    def __init__(self, table: Table, device: Device) -> None:
        store, order = table.store, np.argsort(table.ids)
        if not store.is_sound():
            raise ValueError("the index has a vector that is not finite; is its file damaged?")
        self.device, self.metric, self.dimensions = device, table.metric, table.dimensions
        self.ids, self.places = put(table.ids[order], device), np.argsort(order)
        dtype = getattr(torch, np.dtype(store.dtype).name)
        self._vectors = torch.empty((len(order), self.dimensions), dtype=dtype, device=device)
        step = _COPIED_VALUES // self.dimensions
        for start in range(0, len(order), step):
            some = store.array[order[start : start + step], store.head :]
            self._vectors[start : start + step] = put(some, device)
        terms = store.terms(order) if isinstance(store, Int8Store) else np.zeros((1, 2), "f4")
        self._terms = put(terms, device)

    def __len__(self) -> int:
        return len(self.ids)

    def find(self, ids: Tensor) -> Tensor:
        """The row of each id, or -1."""
        if not len(self):
            return torch.full_like(ids, -1)
        rows = torch.searchsorted(self.ids, ids.contiguous()).clamp(max=len(self) - 1)
        return rows.where(self.ids[rows] == ids, -1)

    def read(self, rows: Tensor) -> Tensor:
        """Some rows as float32."""
        values = self._vectors[rows].float()
        if self._vectors.dtype == torch.int8:
            values = values * self._terms[rows, :1] + self._terms[rows, 1:]
        return values

    def prepared(self, vectors: Tensor) -> Tensor:
        """Vectors in float64, and for a cosine at unit length, unless they are zero."""
        vectors = vectors.double()
        if self.metric != COSINE:
            return vectors
        lengths = vectors.norm(dim=1, keepdim=True)
        return vectors / lengths.where(lengths > 0, 1)

    def score(self, queries: Tensor, rows: Tensor) -> Tensor:
        """The true scores of `prepared` queries, each for its rows."""
        return kernels.score(self._vectors, self._terms, self.metric, queries, rows)
