import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import sparse

from alsh.cli.inputs import names_ratings
from alsh.formats import read_matrix, read_ratings

pytestmark = pytest.mark.filterwarnings("error")

MATRIX = ",a,b,c\na,1,-0.25,\nb,0.5,1,0\nc,n/a,0.125,1\n"
VALUES = [[1, -0.25, np.nan], [0.5, 1, 0], [np.nan, 0.125, 1]]
BARE = "1,-0.25,\n0.5,1,0\n,0.125,1\n"
RATINGS = "userId,movieId,rating,timestamp\n7,31,2.5,99\n7,5,0,98\n2,31,4,97\n"


def is_ratings(path):
    return names_ratings(str(path), {})


@pytest.fixture
def saved(tmp_path):
    def saved(text):
        (tmp_path / "table.csv").write_bytes(text.encode())
        return tmp_path / "table.csv"

    return saved


@pytest.fixture
def in_parquet(tmp_path):
    def in_parquet(columns):
        parquet.write_table(pa.table(columns), tmp_path / "table.parquet")
        return tmp_path / "table.parquet"

    return in_parquet


def numbered(text):
    return text.replace("n/a", "").replace("a", "30").replace("b", "10").replace("c", "20")


@pytest.mark.parametrize(
    ("text", "rows", "columns"),
    [
        (MATRIX, "a b c", "a b c"),
        ("\ufeffFruit;;;\r\n" + MATRIX.replace(",", ";").replace(".", ","), "a b c", "a b c"),
        ("fruit" + MATRIX.replace("\n", ",,\n,,,\n"), "a b c", "a b c"),
        (MATRIX[1:], "a b c", "a b c"),
        (",c,a,b\na,,1,-0.25\nb,0,0.5,1\nc,1,,0.125\n", "a b c", "a b c"),
        ("x,y,z,\n1,-0.25,,a\n0.5,1,0,b\n,0.125,1,c\n", "a b c", "x y z"),
        (MATRIX.replace("b", "1984"), "a 1984 c", "a 1984 c"),
        (numbered(MATRIX), "30 10 20", "30 10 20"),
        ("userId" + numbered(MATRIX), "30 10 20", "30 10 20"),
        (MATRIX.split("\n", 1)[1], "a b c", None),
        ("x,y,z\n" + BARE, None, "x y z"),
        (BARE, None, None),
        (BARE.replace("\n", "\n,,\n"), None, None),
    ],
)
def test_labels_and_unknown_entries(saved, text, rows, columns):
    found = read_matrix(saved(text))
    np.testing.assert_array_equal(found.values, VALUES)
    assert found.row_labels == (rows and rows.split())
    assert found.column_labels == (columns and columns.split())


def test_rows_and_columns_that_are_wholly_unknown_stay(saved):
    found = read_matrix(saved(",x,y,z\na,,,\nb,1,2,\nc,3,4,\n"))
    assert found.row_labels == ["a", "b", "c"]
    assert np.isnan(found.values).tolist() == [[1, 1, 1], [0, 0, 1], [0, 0, 1]]


def test_an_unknown_diagonal_is_no_header(saved):
    assert read_matrix(saved(",1,2\n1,,3\n2,3,\n"), header=False).values.shape == (3, 3)
    assert read_matrix(saved(",.1,.2\n.1,,.3\n.2,.3,\n")).values.shape == (3, 3)


def test_a_column_of_remarks_is_left_out(saved):
    with pytest.warns(UserWarning, match=r"left out column 4 \('note'\)"):
        assert read_matrix(saved(",a,b,note\na,1,0,ok\nb,0,1,\n")).values.shape == (2, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",1,2\n1,,3\n2,3,\n", "line 1 may be a header or data"),
        (",.1,.2\n.1,1,.5\n.2,.5,1\n", "line 1 may be a header or data"),
        ("dose,10,20\n1,.5,.2\n2,.1,.3\n", "has 'dose'.*pass header=True"),
        (".1,.2,.3\n,,\n.4,.5,.6\n", "line 2 may be a gap or a row of unknown"),
        ("11,.1,.2\n12,.3,.4\n17,.5,.6\n", "like ids; pass label_column=1"),
        (MATRIX.replace("0.5", "inf"), r"line 3, column 2 \('a'\) has 'inf'"),
        (MATRIX.replace(",0\n", "\n"), "line 3 has 3 cells; expected 4"),
        (MATRIX + "Total,1.5,0.875,1\n", "line 5 is a row of totals"),
    ],
)
def test_doubtful_matrices_are_refused(saved, text, message):
    with pytest.raises(ValueError, match=message):
        read_matrix(saved(text))


def test_a_matrix_may_come_from_an_array(tmp_path):
    np.savez(tmp_path / "m.npz", sim=VALUES, labels=["a", "b", "c"])
    found = read_matrix(tmp_path / "m.npz")
    np.testing.assert_array_equal(found.values, VALUES)
    assert found.row_labels == ["a", "b", "c"]
    np.save(tmp_path / "m.npy", [[1, np.inf]])
    with pytest.raises(ValueError, match="row 0 has inf as value 2"):
        read_matrix(tmp_path / "m.npy")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (RATINGS, {}),
        (RATINGS.replace(",", ";").replace(".", ",").replace("\n", ";;\r\n\r\n"), {}),
        (RATINGS + "7,31,2.5,96\n2,5,,95\n", {}),
        (RATINGS.replace("\n7,5", "\n7.0,5.0"), {}),
        ("stars,item,user\n2.5,31,7\n0,5,7\n4,31,2\n", {}),
        (",who,what,liking\n0,7,31,2.5\n1,7,5,0\n2,2,31,4\n", {}),
        ("7::31::2.5\n7::5::0\n2::31::4\n", {}),
        ("7 31 2.5\n7 5 0\n2 31 4\n", {}),
        ("t,a,b,c\n9,31,7,2.5\n9,5,7,0\n9,31,2,4\n", {"columns": ["b", 2, "c"]}),
    ],
)
def test_ratings_keep_their_zeros_and_labels(saved, text, options):
    found = read_ratings(saved(text), **options)
    assert (found.row_labels, found.column_labels) == (["7", "2"], ["31", "5"])
    assert dict(found.values.todok()) == {(0, 0): 2.5, (0, 1): 0, (1, 0): 4}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RATINGS + "7,31,3,1\n", "line 5 gives 3 to the user and item that line 2 gives 2.5"),
        (RATINGS + "7,8,2,5,1\n", "line 5 has 5 cells; expected 4"),
        (RATINGS + "7,,3,1\n", "line 5 has no item"),
        (RATINGS + "7,8,good,1\n", "line 5, column 3 .* has 'good'"),
        ("user,item\n1,2\n", "has 2 columns"),
        ("t,a,b,c\n9,31,7,2.5\n", "pass columns="),
    ],
)
def test_doubtful_ratings_are_refused(saved, text, message):
    with pytest.raises(ValueError, match=message):
        read_ratings(saved(text))


def test_any_word_may_name_a_column_of_a_parquet_matrix(in_parquet):
    entries = {"key": [None, 0, 1], "a": [1, 0.5, None], "item": [-0.25, 1, 0.125]}
    found = read_matrix(in_parquet(entries | {"__index_level_0__": ["a", "item", "key"]}))
    np.testing.assert_array_equal(found.values, VALUES)
    assert found.row_labels == found.column_labels == ["a", "item", "key"]
    path = in_parquet({"sku": [4, 9, 7], "p": [0.5, 0.1, 0.2]})
    with pytest.raises(ValueError, match="like ids; pass label_column=1"):
        read_matrix(path)
    assert read_matrix(path, label_column=1).row_labels == ["4", "9", "7"]
    assert read_matrix(path, label_column=False).values.shape == (3, 2)
    assert read_matrix(in_parquet({"id": [4], "v": [[0.5, 1]]})).row_labels == ["4"]


def test_ratings_in_parquet(in_parquet):
    table = {"rating": [2.5, 0, 4, None], "userId": [7, 7, 2, 2], "item": ["31", "5", "31", "5"]}
    assert is_ratings(in_parquet(table))
    found = read_ratings(in_parquet(table))
    assert (found.row_labels, found.column_labels) == (["7", "2"], ["31", "5"])
    assert dict(found.values.todok()) == {(0, 0): 2.5, (0, 1): 0, (1, 0): 4}
    for change, message in [
        ({"userId": [7, 7, None, 2]}, "row 2 has no user"),
        ({"userId": [7, 7, 7, 2]}, "row 2 gives 4 to the user and item that row 0 gives 2.5"),
        ({"rating": [1, np.inf, 1, 1]}, "row 1 has inf"),
        ({"rating": list("abcd")}, "row 0, column 1 .* has 'a'"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_ratings(in_parquet(table | change))


def test_a_header_tells_ratings_from_a_matrix(saved):
    assert [is_ratings(saved(text)) for text in (RATINGS, MATRIX, BARE)] == [1, 0, 0]


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_scipy_sparse_files(tmp_path, layout):
    matrix = sparse.random_array((5, 7), density=0.3, format=layout, random_state=0)
    sparse.save_npz(tmp_path / "s.npz", matrix)
    np.testing.assert_array_equal(
        read_ratings(tmp_path / "s.npz").values.toarray(), matrix.toarray()
    )
    (matrix.col if layout == "coo" else matrix.indices)[0] = 99
    sparse.save_npz(tmp_path / "s.npz", matrix)
    with pytest.raises(ValueError, match="s.npz cannot be read"):
        read_ratings(tmp_path / "s.npz")


def test_movielens_with_its_side_notes(real_data):
    found = read_ratings(real_data / "movielens" / "ratings.csv")
    assert (found.values.shape, found.values.nnz) == ((671, 9066), 100_004)
    assert found.values.data.mean() == pytest.approx(3.543608256)
