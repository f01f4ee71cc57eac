"""JSON lines whose vectors are nested, or whose other keys are untidy."""

import json

import pytest

from alsh.formats import read_vectors

pytestmark = pytest.mark.filterwarnings("error")

VECTORS = [[1, 0.5], [0.25, 1], [-1, 0.75]]


@pytest.fixture
def read(tmp_path):
    def read(records, **options):
        lines = (one if isinstance(one, str) else json.dumps(one) for one in records)
        (tmp_path / "a.jsonl").write_text("\n".join(lines))
        return read_vectors(tmp_path / "a.jsonl", **options)

    return read


def answer(name, *vectors):
    """A line of the output of OpenAI's batches."""
    data = [{"object": "embedding", "index": 0, "embedding": vector} for vector in vectors]
    response = {"status_code": 200, "body": {"data": data, "usage": {"total_tokens": 3}}}
    return {"id": f"batch_req_{name}", "custom_id": name, "response": response, "error": None}


def test_a_batch_of_openai_is_named_by_the_callers_own_ids(read):
    found = read(map(answer, "793", VECTORS))
    assert (found.values.tolist(), found.ids.tolist()) == (VECTORS, [7, 9, 3])
    assert read(map(answer, "abc", VECTORS), label_column="custom_id").labels == list("abc")


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (answer("b", *VECTORS), "line 4 has 3 entries in 'data'; expected one vector"),
        (answer("b") | {"response": None}, "line 4, .*data.embedding'.* has 0 values"),
        (answer("b", [1, "x"]), "line 4, .*'x'"),
        (answer("b", [1, float("nan")]), "line 4 has nan as value 2"),
        ('{"custom_id": ', "line 4 is not one JSON object"),
        ("7", "line 4 is not one JSON object"),
    ],
)
def test_a_fault_is_named_with_its_true_line(read, last, message):
    with pytest.raises(ValueError, match=message):
        read([answer("a", [1, 2]), "", " ", last])


def test_a_key_chooses_among_nested_vectors(read):
    records = [{"a": {"p": vector, "q": vector[::-1]}} for vector in VECTORS]
    with pytest.raises(ValueError, match=r"\('a.p'\) and .*\('a.q'\); pass key="):
        read(records)
    assert read(records, key="a.p").values.tolist() == VECTORS


def test_a_nested_embedding_comes_before_other_lists(read):
    records = [{"pages": [1, 2, 3], "doc": {"embedding": vector}} for vector in VECTORS]
    assert read(records).values.tolist() == VECTORS


def test_other_keys_may_change_their_type_anywhere(read):
    odd = [1999, "unknown", None, [1], {"a": 1}, True, 2**70, "\ud800"]
    records = [{"id": n, "v": [n, 0.5], "year": odd[n % 8] if n > 150 else 1} for n in range(200)]
    for some in records, records[150:]:
        assert read(some, label_column=False).ids.tolist() == [one["id"] for one in some]


def test_a_word_among_coordinates_is_no_label(read):
    with pytest.raises(ValueError, match=r"line 2, column 1 \('x'\) has 'oops'"):
        read([{"x": 1.5, "y": 2.5}, {"x": "oops", "y": 0.5}])
