"""Vectors as pandas, polars and Arrow hold them."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import alsh
from alsh.sklearn import KNeighborsTransformer
from alsh.support.checks import as_ids, as_matrix, as_metric

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

VALUES = np.random.default_rng(0).integers(100, size=(60, 4)).astype(np.float32)
NAMES = ["height", "width", "depth", "mass"]
FRAME = pd.DataFrame(VALUES, columns=NAMES)
FIXED = pa.FixedSizeListArray.from_arrays(VALUES.ravel(), 4)
COLUMNS = {
    "pandas arrays": pd.Series(list(VALUES), index=range(99, 39, -1)),
    "pandas lists": pd.Series(VALUES.tolist()),
    "pandas arrow": pd.Series(FIXED, dtype=pd.ArrowDtype(FIXED.type)),
    "pandas values": pd.Series(list(VALUES)).to_numpy(),
    "pandas frame of one": pd.DataFrame({"v": list(VALUES)}),
    "polars list": pl.Series(VALUES.tolist()),
    "polars array": pl.Series(VALUES),
    "polars frame of one": pl.DataFrame({"v": VALUES}),
    "arrow list": pa.array(VALUES.tolist()),
    "arrow chunks": pa.chunked_array([FIXED[:7], FIXED[7:]]),
    "arrow tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(VALUES),
    "arrow table of one": pa.table({"v": FIXED}),
}
FRAMES = {
    "pandas": FRAME,
    "pandas mixed": FRAME.astype({"height": "Int64", "width": "uint8", "mass": "float[pyarrow]"}),
    "pandas decimals": FRAME.astype(int).map(Decimal),
    "polars": pl.from_pandas(FRAME).cast({"height": pl.Int16, "mass": pl.Decimal(9, 2)}),
    "arrow": pa.Table.from_pandas(FRAME),
    "arrow batch": pa.RecordBatch.from_pandas(FRAME),
}
SHUFFLED = {
    "pandas": FRAME[sorted(NAMES)],
    "upper case": FRAME[sorted(NAMES)].rename(columns=str.upper),
    "polars": pl.from_pandas(FRAME[sorted(NAMES)]),
    "arrow": pa.Table.from_pandas(FRAME[sorted(NAMES)]),
}


@pytest.mark.parametrize("form", COLUMNS | FRAMES)
def test_every_form_gives_the_matrix(form):
    np.testing.assert_array_equal(as_matrix((COLUMNS | FRAMES)[form], "x"), VALUES, strict=True)


@pytest.mark.parametrize("form", COLUMNS)
def test_an_estimator_takes_a_column_of_vectors(form):
    found = KNeighborsTransformer().fit(COLUMNS[form]).kneighbors(COLUMNS[form], 1)[1]
    assert found.ravel().tolist() == list(range(60))


def test_a_metric_is_learned_from_a_column_of_vectors():
    fitted = (alsh.MetricEmbedding(random_state=0) for _ in range(2))
    ours = next(fitted).fit_transform(COLUMNS["polars array"], VALUES[:, 0] > 50)
    np.testing.assert_array_equal(ours, next(fitted).fit_transform(VALUES, VALUES[:, 0] > 50))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (pd.Series([[1, 2], None]), "x has None in row 1"),
        (pl.Series([[1, 2], [3]]), "row 1 has length 1; expected 2"),
        (pa.array([[1, 2], [3, None]]), "nan in row 1, column 1"),
        (pd.Series(["[1, 2]"]), r"x has '\[1, 2\]' in row 0"),
        (pd.DataFrame({"a": [1, None]}, dtype="Int8"), "nan in row 1, column 0"),
        (pd.DataFrame({"a": [1], "b": ["2"]}), "column 'b' of x has '2' in row 0"),
        (pl.DataFrame({"id": [1], "v": [[1, 2]]}), "column 'v' of x holds whole vectors"),
        (pd.DataFrame({"a": pd.to_datetime(["2024-01-01"])}), "'a' of x has dtype datetime"),
    ],
)
def test_faults_are_named(value, message):
    with pytest.raises((TypeError, ValueError), match=message):
        as_matrix(value, "x")


def test_ids_come_from_columns_too():
    ids = [5, 2**62 + 1]
    for column in pd.Series(ids, dtype="Int64"), pd.Series(ids, dtype=object), pl.Series(ids):
        assert as_ids(column, "ids").tolist() == ids
    with pytest.raises(TypeError, match=r"2\*\*63"):
        as_ids([5, 2**63 + 1], "ids")


def test_a_hasher_matches_columns_by_name():
    expected = alsh.Hasher.fit(VALUES, queries=VALUES, bits=16).encode_queries(VALUES)
    hasher = alsh.Hasher.fit(FRAME, queries=SHUFFLED["polars"], bits=16, metric="dot")
    hasher = pickle.loads(pickle.dumps(hasher))
    for queries in *SHUFFLED.values(), VALUES, FRAME.add_prefix("other "):
        np.testing.assert_array_equal(hasher.encode_queries(queries), expected)
    np.testing.assert_array_equal(hasher.encode_queries(SHUFFLED["pandas"].iloc[3]), expected[3])
    with pytest.raises(ValueError, match="'width' in another place"):
        hasher.encode_items(FRAME.set_axis(["width", "a", "b", "c"], axis=1))


@pytest.mark.parametrize("stem", ["", "x"])
def test_numbered_columns_may_start_at_0_or_1_but_not_be_shuffled(stem):
    def named(*numbers):
        return FRAME.set_axis([f"{stem}{number}" for number in numbers], axis=1)

    index = alsh.Index.build(named(0, 1, 2, 3), metric="l2")
    assert index.search(named(1, 2, 3, 4), 1)[1].ravel().tolist() == list(range(60))
    for shuffled in named(4, 3, 2, 1), named("id", 0, 1, 2):
        with pytest.raises(ValueError, match="in another place"):
            index.add(shuffled)


def test_a_product_matches_columns_by_name():
    found = alsh.factorize_product(SHUFFLED["arrow"], FRAME)
    np.testing.assert_allclose(found.U @ found.V.T, VALUES @ VALUES.T, rtol=1e-3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: alsh.embed(FRAME, 16),
        lambda: alsh.hash_family(FRAME[:9]).sample(16),
        lambda: alsh.round_factors(alsh.factorize(FRAME), 16),
        lambda: alsh.round_factors(alsh.factorize_product(VALUES, FRAME), 16),
    ],
)
def test_unseen_rows_are_matched_by_name(make):
    codes = pickle.loads(pickle.dumps(make()))
    np.testing.assert_array_equal(codes.encode_rows(SHUFFLED["arrow"]), codes.encode_rows(VALUES))


def test_an_unseen_column_is_matched_to_the_names_of_the_rows():
    codes = alsh.round_factors(alsh.factorize(FRAME), 64)
    np.testing.assert_array_equal(codes.encode_columns(FRAME["mass"][::-1]), codes.column_codes[3])


def test_a_square_frame_pairs_its_rows_and_columns_by_name():
    sim = pd.DataFrame(np.kron(2 * np.eye(2) - 1, np.ones((2, 2))), NAMES, NAMES)
    turned = sim[NAMES[1:] + NAMES[:1]]
    assert alsh.symmetric_lsh(turned).exists and alsh.Clustering().fit(turned).objective_ == 16
    np.testing.assert_allclose(alsh.embed(turned, 8, symmetric=True).estimate(), sim, atol=1e-6)


def test_the_metrics_have_their_usual_names():
    names = ["IP", "dot", "inner_product", "angular", "Cosine", "euclidean", "sqeuclidean"]
    assert list(map(as_metric, names)) == ["ip"] * 3 + ["cosine"] * 2 + ["l2"] * 2
    with pytest.raises(ValueError, match="metric is 'l1'; expected one of 'ip', 'cosine', 'l2'"):
        as_metric("l1")


@pytest.mark.parametrize("form", ["pandas arrays", "pandas values", "arrow tensor"])
def test_an_index_takes_a_column_of_vectors(form):
    index = alsh.Index.build(COLUMNS[form], queries=COLUMNS[form], metric="euclidean")
    assert index.metric == "l2"
    assert index.search(COLUMNS[form], 1)[1].ravel().tolist() == list(range(60))
    np.testing.assert_array_equal(index.get(index.add(COLUMNS[form])), VALUES)


@pytest.mark.parametrize("form", SHUFFLED)
def test_an_index_matches_columns_by_name_even_after_saving(tmp_path, form):
    alsh.Index.build(FRAME, metric="l2").save(tmp_path / "a.alsh")
    index, shuffled = alsh.Index.load(tmp_path / "a.alsh").build_like(FRAME), SHUFFLED[form]
    assert index.search(shuffled, 1)[1].ravel().tolist() == list(range(60))
    assert index.search(SHUFFLED["pandas"].iloc[7], 1)[1].tolist() == [7]
    assert index.search_within(shuffled, 0)[2].tolist() == list(range(60))
    index.tune(shuffled)
    index.update(shuffled, ids=range(60))
    index.add(shuffled)
    np.testing.assert_array_equal(index.get(range(120)), np.vstack([VALUES, VALUES]))
    np.testing.assert_array_equal(index.build_like(shuffled).get(range(60)), VALUES)


def test_a_square_column_of_vectors_is_no_row():
    index = alsh.Index.build(pd.DataFrame(VALUES[:4]), metric="l2")
    queries = pd.Series(list(VALUES[:4]), index=[3, 2, 1, 0])
    assert index.search(queries, 1)[1].ravel().tolist() == [0, 1, 2, 3]
