import csv
import io
import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from pyarrow import csv as arrow_csv
from pyarrow import parquet
from scipy import sparse

from alsh.cli import main

MATRIX = ",x,y,z\nann,1,-1,0.5\nbob,-1,1,\n=cy,1,-0.5,1\n"
RATINGS = "user,item,rating\nann,x,5\nann,y,1\nbob,x,2\nbob,y,4\nbob,z,5\nann,z,1\n"
RATED = "side,label,cluster\nrow,ann,0\nrow,bob,1\ncolumn,x,0\ncolumn,y,1\ncolumn,z,1\n"


@pytest.fixture
def cluster(tmp_path, capsys):
    def run(text, *flags, name="in.csv"):
        if text is not None:
            (tmp_path / name).write_bytes(text.encode())
        return main(["cluster", str(tmp_path / name), *map(str, flags)]), *capsys.readouterr()

    return run


def test_a_matrix_keeps_its_labels_as_text(cluster):
    status, out, err = cluster(MATRIX)
    assert status == 0
    assert out.split() == [
        "side,label,cluster",
        *("row,ann,0", "row,bob,1", "row,'=cy,0"),
        *("column,x,0", "column,y,1", "column,z,0"),
    ]
    assert "8 known entries" in err
    assert "2 clusters, objective 7; no labelling exceeds 7" in err
    _, out, err = cluster(MATRIX, "--format", "jsonl", "-q", "-k", "auto")
    assert json.loads(out.splitlines()[2]) == {"side": "row", "label": "=cy", "cluster": 0}
    assert err == ""


def test_ratings_are_centred_unless_told_otherwise(cluster):
    _, out, err = cluster(RATINGS)
    assert out == RATED
    assert "subtracted the mean entry, 3 " in err
    assert "objective 10;" in err
    assert "1 cluster, objective 18;" in cluster(RATINGS, "--no-center")[2]


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("\ufeff" + RATINGS.replace(",", ";").replace("\n", ";;\r\n"), []),
        (RATINGS.partition("\n")[2], ["--layout", "ratings"]),
        (RATINGS.replace("user,item,rating", "a,b,c"), ["--columns", "a,b,c"]),
    ],
)
def test_other_spellings_of_the_ratings(cluster, text, flags):
    assert cluster(text, *flags)[1] == RATED


def test_a_list_of_pairs_is_matched_by_name(cluster):
    pairs = "source,target,weight\na,c,1\nb,d,1\nb,a,-1\nc,d,-1\n"
    assert cluster(pairs, "--square")[1] == "label,cluster\na,0\nb,1\nc,0\nd,1\n"


def test_arrays_are_labelled_by_number(cluster, tmp_path):
    sim = np.array([[1.0, -1], [-1, 1]])
    np.save(tmp_path / "a.npy", sim)
    sparse.save_npz(tmp_path / "a.npz", sparse.csr_array(sim))
    for name in ("a.npy", "a.npz"):
        assert cluster(None, "--square", name=name)[1] == "label,cluster\n0,0\n1,1\n"


def test_the_plot_is_written(cluster, tmp_path):
    pytest.importorskip("matplotlib")
    assert cluster(RATINGS, "--plot", tmp_path / "a.png")[:2] == (0, RATED)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "its folder is missing" in cluster(RATINGS, "--plot", tmp_path / "no" / "a.png")[2]
    assert "extension" in cluster(RATINGS, "--plot", tmp_path / "a.txt")[2]
    (tmp_path / "b.png").mkdir()
    assert cluster(RATINGS, "--plot", tmp_path / "b.png")[2].startswith("alsh: error: ")


def test_ratings_in_parquet_are_no_matrix(cluster, tmp_path):
    parquet.write_table(arrow_csv.read_csv(io.BytesIO(RATINGS.encode())), tmp_path / "in.parquet")
    assert cluster(None, name="in.parquet")[:2] == (0, RATED)


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("1,7,5\n1,8,1\n2,7,2\n2,8,4\n", [], "--layout ratings or --layout matrix"),
        ("ann,7,5\nann,8,1\nbob,7,2\n", [], "--layout ratings or --layout matrix"),
        ("movie,rating,time\nx,1.5,11\ny,2,12\nx,4,13\n", [], "--layout ratings or"),
        (RATINGS.partition("\n")[2], [], "--layout"),
        (RATINGS + "ann,x,4\n", [], "line 8"),
        (RATINGS, ["--key", "a"], "--key is not for --layout ratings"),
        (RATINGS, ["--seed", -1], "--seed is -1"),
        ("0.5,-1\n", ["--square"], "--square needs a square matrix"),
        ("0.5,inf\n-1,1\n", [], "line 1"),
        (None, [], "in.csv"),
    ],
)
def test_bad_input_gets_one_line(cluster, text, flags, message):
    status, out, err = cluster(text, *flags)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_only_the_estimators_need_scikit_learn(tmp_path):
    (tmp_path / "in.csv").write_text(RATINGS)
    script = (
        "import sys; sys.modules['sklearn'] = None; import alsh.cli, alsh.learn;"
        "alsh.cli.main(['cluster', sys.argv[1]]); alsh.learn.Clustering"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "in.csv"], capture_output=True, text=True
    )
    assert done.stdout == RATED
    assert "'learn' extra" in done.stderr


def test_movielens_as_it_is_shipped(cluster, real_data):
    status, out, err = cluster(None, name=real_data / "movielens" / "ratings.csv")
    sides = Counter(row["side"] for row in csv.DictReader(out.splitlines()))
    assert (status, sides) == (0, {"row": 671, "column": 9066})
    assert "100,004 known entries" in err
