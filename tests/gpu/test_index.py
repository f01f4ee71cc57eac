"""A copy's exact search, what it takes and returns, and its errors. The kernels themselves run."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

import alsh
from alsh.gpu import costs, device, exact, items
from alsh.support import products
from tests.gpu.helpers import DEVICE, in_bulk, needs_no_gpu, tensor, unusual_defaults
from tests.index.helpers import ITEMS, QUERIES, SAMPLE, assert_same, gaussian, goodness, recall_of

FEW, IDS = gaussian(90), np.random.default_rng(0).permutation(90) * 10**12 + 2


@pytest.fixture(scope="module")
def index():
    return alsh.Index.build(FEW, ids=IDS)


@pytest.fixture(scope="module")
def copy(index):
    return index.to(DEVICE)


def assert_agree(results, expected):
    np.testing.assert_array_equal(results[1], expected[1], strict=True)
    np.testing.assert_allclose(results[0], expected[0], rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("metric", ["ip", "cosine", "l2"])
@pytest.mark.parametrize("store", ["float32", "float16", "int8"])
def test_exact_search_agrees_with_the_index(metric, store, monkeypatch):
    monkeypatch.setattr(exact, "_SPAN_VALUES", 40 * FEW.shape[1])
    vectors = np.vstack([FEW[:49], FEW[:40], 0 * FEW[:1]])  # with ties
    index = alsh.Index.build(vectors, ids=IDS, metric=metric, store=store)
    queries = np.vstack([QUERIES[:20], 0 * FEW[:1], index.get(IDS[:3])])
    with in_bulk(), unusual_defaults():
        copy = index.to(DEVICE)
        for some in queries, queries[-4:], queries[0]:
            for options in {}, {"allow": IDS[::3]}, {"k": 100}:
                assert_agree(
                    copy.search(some, recall=1.0, **options), index.search(some, **options)
                )
        assert_agree(copy.neighbors(3), index.neighbors(3))


@pytest.mark.parametrize(
    ("metric", "scale", "offset"),
    [("l2", 1e-2, 1e4), ("l2", 1e15, 0), ("ip", 1e15, 0), ("ip", 1e-15, 0), ("cosine", 1e-30, 0)],
)
def test_scores_are_true_at_any_scale(metric, scale, offset):
    vectors = (scale * FEW + offset).astype(np.float32)
    scores, ids = alsh.Index.build(vectors, metric=metric).to(DEVICE).search(vectors[:5], 3)
    good = goodness(vectors, vectors[:5], metric)
    assert recall_of(ids, good) == 1
    np.testing.assert_allclose(scores, abs(np.take_along_axis(good, ids, 1)), rtol=2e-7)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float8_e4m3fn, torch.int16])
def test_tensors_give_tensors(index, copy, dtype):
    queries = tensor(4 * QUERIES[:4].T).to(dtype).requires_grad_(dtype.is_floating_point).T[::2]
    for some in queries, queries[0], queries[:0], queries.cpu():
        scores, ids = copy.search(some, 2, allow=tensor(np.append(IDS[:9], -1)))
        assert scores.device == ids.device == some.device and not scores.requires_grad
        expected = index.search(some, 2, allow=IDS[:9])
        assert_agree((scores.cpu().numpy(), ids.cpu().numpy()), expected)


def test_neighbors_of_a_tensor_of_ids(index, copy):
    assert copy.ids.tolist() == index.ids.tolist()
    scores, ids = copy.neighbors(2, ids=tensor(IDS[:2]))
    assert_agree((scores.cpu().numpy(), ids.cpu().numpy()), index.neighbors(2, ids=IDS[:2]))


def test_every_kind_of_allow(index, copy):
    each = [index.filter(IDS[:5]), None, index.filter([])]
    for allow in each, each[0], set(IDS[:4].tolist()), [], tensor(IDS[:0]), [5]:
        with in_bulk():
            found = copy.search(QUERIES[:3].tolist(), 3, allow=allow)
        assert_agree(found, index.search(QUERIES[:3], 3, allow=allow))


def test_a_copy_has_the_writes_before_it_and_none_after():
    index = alsh.Index.build(FEW[:0], metric="l2")
    empty = index.to(DEVICE)
    index.add(FEW[:9])
    index.remove([0])
    index.update(FEW[20:21], ids=[1])
    copy, expected = index.to(DEVICE), index.search(QUERIES[:2])
    index.remove([2, 3])
    index.update(FEW[30:31], ids=[4])
    index.wait()
    assert_agree(copy.search(QUERIES[:2]), expected)
    assert (len(empty), len(copy), copy.metric, copy.store) == (0, 8, "l2", "float32")
    assert [one.tolist() for one in empty.search(QUERIES[0], 1, allow=[3])] == [[np.inf], [-1]]
    assert empty.neighbors(2)[1].shape == (0, 2)


def spoiled(value):
    queries = QUERIES[:3].copy()
    queries[1, 2] = value
    return queries


@pytest.mark.parametrize("make", [np.asarray, tensor])
@pytest.mark.parametrize(
    ("queries", "options", "error", "message"),
    [
        (spoiled(np.nan), {}, ValueError, "nan in row 1, column 2"),
        (spoiled(-np.inf)[1], {}, ValueError, "-inf in row 0, column 2"),
        (spoiled(1e20), {}, ValueError, "expected values of at most"),
        (QUERIES[:, :5], {}, ValueError, "width 5; expected 12"),
        (QUERIES[0, :5], {}, ValueError, "width 5; expected 12"),
        (QUERIES[None], {}, ValueError, "expected 2 dimensions"),
        (QUERIES.astype(np.complex64), {}, TypeError, "real numbers"),
        (QUERIES, {"k": 1025}, ValueError, "k is 1025; expected at most 1,024"),
        (QUERIES, {"recall": 0}, ValueError, "recall is 0"),
        (QUERIES, {"allow": np.arange(90) % 2}, ValueError, "if it is a mask"),
        (QUERIES, {"allow": np.arange(90) > 2}, TypeError, "if it is a mask"),
        (QUERIES, {"allow": np.array([5, -2])}, ValueError, "allow has -2"),
    ],
)
def test_bad_searches(copy, make, queries, options, error, message):
    options = {name: make(one) if name == "allow" else one for name, one in options.items()}
    with pytest.raises(error, match=message):
        copy.search(make(queries), **options)


def test_bad_calls(index, copy):
    for make in np.asarray, tensor:
        with pytest.raises(KeyError, match="ids has 3 in row 1"):
            copy.neighbors(ids=make([2, 3]))
    with pytest.raises(TypeError, match="save its Index"):
        pickle.dumps(copy)
    with pytest.raises(ValueError, match="to needs the vectors"):
        alsh.Index.build(FEW, store=None).to(DEVICE)
    for name, error in ("gpu", ValueError), ("mps", ValueError), (0, TypeError):
        with pytest.raises(error, match='expected "cuda"'):
            index.to(name)


@needs_no_gpu
def test_without_a_gpu(index):
    for call in lambda: index.to("cuda"), lambda: alsh.Index.build(FEW, device="cuda:1"):
        with pytest.raises(RuntimeError, match="but PyTorch .* no GPU"):
            call()


def test_without_the_extra():
    code = "import alsh, sys; sys.modules['torch'] = None; alsh.Index.build([[1]]).to('cuda')"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ImportError: this needs torch: install alsh with its 'gpu' extra" in run.stderr


def test_an_index_that_does_not_fit(index, monkeypatch):
    def refuse(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(items, "put", refuse)
    with pytest.raises(MemoryError, match="too little free memory for an index with 0 MiB"):
        index.to(DEVICE)


def test_a_product_is_taken_for_few_queries_or_few_items():
    def pays(queries, eligible, share=1.0):
        return costs.scan_pays(queries, 384, eligible, share, costs.scan(384, 4000, 4, 40, 100))

    assert pays(10_000, 10**6) and pays(1, 10**8)
    assert not (pays(1, 10**6) or pays(10_000, 5000) or pays(10_000, 1000, 1e-3) or pays(9, 0, 0))


def test_a_build_multiplies_on_the_device_and_gives_an_ordinary_index(monkeypatch):
    rows, wide = [], device._wide
    monkeypatch.setattr(products, "MIN_DELEGATED", 0)
    monkeypatch.setattr(device, "_wide", lambda *a: rows.append(len(a[0])) or wide(*a))
    index = alsh.Index.build(tensor(ITEMS), queries=SAMPLE, device=DEVICE, threads=2)
    assert sum(rows) > 10 * len(ITEMS)
    rows.clear()
    assert recall_of(index.search(QUERIES)[1], goodness(ITEMS, QUERIES)) >= 0.95
    assert_same(pickle.loads(pickle.dumps(index)).search(QUERIES), index.search(QUERIES))
    assert not rows, "the device is still in use"
