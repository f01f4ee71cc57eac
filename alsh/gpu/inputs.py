"""The arguments of a search on a card.

A tensor that is on a card is checked there. Only a doubtful one is copied to the host, where the
checks of `Index` name what is wrong with it.
"""

from typing import TypeGuard

import numpy as np
import torch

from alsh.gpu.device import Device, Tensor, put
from alsh.index.data.filter import IdFilter
from alsh.index.inputs import as_filters, as_rows
from alsh.kernels.common.scoring import LARGEST_VALUE
from alsh.support.arrays import Rows, Vectors
from alsh.support.checks import as_ids, as_matched
from alsh.support.frames import Names

_ID_TYPES = torch.int64, torch.int32, torch.int16


def as_queries(value: object, dimensions: int, columns: Names) -> tuple[Tensor | Vectors, bool]:
    """Rows of queries, left where they are; and whether they were one vector."""
    if not isinstance(value, torch.Tensor):
        array = as_matched(value, "queries", columns)
        return as_rows(array, "queries", dimensions, None), array.shape == (dimensions,)
    if value.layout != torch.strided or value.is_complex():
        raise TypeError(f"queries is {value.layout} {value.dtype}; expected dense real numbers")
    single = value.shape == (dimensions,)
    rows = value.detach()[None] if single else value.detach()
    if rows.shape[1:] != (dimensions,) or (len(rows) and not _is_in_range(rows)):
        return as_rows(value, "queries", dimensions, None), single
    return rows, single


def _is_in_range(rows: Tensor) -> bool:
    """Whether no value is NaN or too large. PyTorch reduces few of its narrow types."""
    usual = rows.dtype in (torch.float64, torch.float32, torch.float16, torch.bfloat16)
    extremes = torch.stack((rows if usual else rows.float()).aminmax())
    return bool((extremes.float().abs() <= LARGEST_VALUE).all())


def on_card(queries: Tensor | Vectors, device: Device) -> Tensor:
    """Some checked queries in float32, as `Index` would round them."""
    return (
        queries.to(device) if isinstance(queries, torch.Tensor) else put(queries, device)
    ).float()


def as_card_ids(value: object, device: Device) -> Tensor:
    """The argument `ids`."""
    if _is_flat_ids(value) and not (value < 0).any():
        return value.to(device, torch.int64)
    return put(as_ids(value, "ids"), device)


def as_allowed(
    allow: object, queries: int, items: int, device: Device
) -> list[tuple[Rows, Tensor | None]]:
    """The numbers of the queries that share each filter, with its ids, or None for all."""
    # Ids of nothing but 0 and 1 may be a mask, which is refused.
    if _is_flat_ids(allow) and ((allow > 1).any() & ~(allow < -1).any()):
        return [(np.arange(queries), allow.to(device, torch.int64))]
    groups = [(numbers, only.allow) for numbers, only in as_filters(allow, None, queries, items)]
    listed = ((some, ids.ids if isinstance(ids, IdFilter) else ids) for some, ids in groups)
    return [(some, None if ids is None else put(ids, device, torch.int64)) for some, ids in listed]


def _is_flat_ids(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, torch.Tensor) and value.ndim == 1 and value.dtype in _ID_TYPES
