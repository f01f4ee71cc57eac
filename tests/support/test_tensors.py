"""Tensors and narrow floats. PyTorch is large, so a stand-in is tested where it is missing."""

import numpy as np
import pytest

import alsh
from alsh.support.checks import as_matrix

VALUES = np.array([[1, 0.5], [0.25, 1], [-1, 0.75]], np.float32)


class Tensor:
    """Refuses NumPy as PyTorch's do."""

    def __init__(self, values, dtype="float32", requires_grad=False):
        self.values, self.dtype, self.requires_grad = values, f"torch.{dtype}", requires_grad

    def __array__(self, dtype=None, copy=None):
        if self.requires_grad:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad")
        if self.dtype != "torch.float32":
            raise TypeError("Got unsupported ScalarType")
        return np.asarray(self.values, dtype)

    def __len__(self):
        return len(self.values)

    def detach(self):
        return Tensor(self.values, self.dtype.removeprefix("torch."))

    def float(self):
        return Tensor(self.values, requires_grad=self.requires_grad)


def real_tensor(values, dtype, requires_grad):
    torch = pytest.importorskip("torch")
    return torch.tensor(values).to(getattr(torch, dtype)).requires_grad_(requires_grad)


@pytest.mark.parametrize("make", [Tensor, real_tensor])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn"])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_tensors_are_read_alone_and_in_lists(make, dtype, requires_grad):
    rows, column = [make(row, dtype, requires_grad) for row in VALUES], np.empty(3, object)
    for place, row in enumerate(rows):
        column[place] = row
    for given in make(VALUES, dtype, requires_grad), rows, (VALUES[0], *rows[1:]), column:
        np.testing.assert_array_equal(as_matrix(given, "x"), VALUES, strict=True)
    with pytest.raises(ValueError, match="x is ragged: row 1 has length 1"):
        as_matrix([rows[0], make(VALUES[1, :1], dtype, requires_grad)], "x")


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_floats_from_numpy(dtype):
    narrow = VALUES.astype(getattr(pytest.importorskip("ml_dtypes"), dtype))
    for given in narrow, list(narrow):
        index = alsh.Index.build(given, metric="l2")
        assert index.get(range(3)).tolist() == VALUES.tolist()
        assert [index.search(narrow[2], 1)[1][0] for _ in range(2)] == [2, 2]
    narrow[1, 0] = np.nan
    with pytest.raises(ValueError, match="nan in row 1, column 0"):
        alsh.Index.build(narrow)
