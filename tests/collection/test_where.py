"""Each operator on each kind of value, and the limits of a `where`."""

import datetime
import uuid
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
import pytest

import alsh
from alsh.collection import where as limits
from tests.collection.naive import ORDER, matches

ORDERED = [-(2**63), 0, 1, 1.0, 0.1, 2**53 + 1, 2.0**53, "", "1", "b", "b\0", "é", "表", "b" * 128]
ORDERED += [2**63 - 1, 2.0**63, 1e300, -0.0, "2024-03", "2024-03-01", "2024-03-01T02:00+03:00"]
ORDERED += ["2024-03-01T00:00:00Z", "2024-13-01"]
VALUES = [*ORDERED, None, True, False, "true", "b" * 129, "b" * 129 + "c"]
KEY = """a.b"') OR 1 --\0{key}?"""
METADATA = [{KEY: one} for one in [*VALUES, [], [1, "b", [0]], {KEY: 1}]] + [{}, {"a": {"b": 1}}]


@pytest.fixture(scope="module")
def docs(tmp_path_factory):
    with alsh.Collection.open(tmp_path_factory.mktemp("docs")) as docs:
        count = len(METADATA)
        docs.upsert(map(str, range(count)), np.ones((count, 2)), metadata=METADATA)
        yield docs


def check(docs, where):
    found = sorted(map(int, docs.search([1, 1], 100, where=where).ids))
    assert found == [row for row, one in enumerate(METADATA) if matches(one, where)], where
    return found


def test_every_operator_on_every_value(docs):
    for value in VALUES:
        assert check(docs, {KEY: value})
        for name in ["$eq", "$ne", *ORDER] if any(value is one for one in ORDERED) else ["$ne"]:
            check(docs, {KEY: {name: value}})
        for name in "$in", "$nin":
            check(docs, {KEY: {name: [value, "b"]}})
    assert check(docs, {KEY: {"$in": []}}) == []
    assert check(docs, {"a.b": 1}) == [len(METADATA) - 1]
    assert len(check(docs, {})) == len(METADATA)


def test_numpy_values_are_values(docs):
    for wanted in (
        np.int64(1),
        np.float32(1),
        {"$in": np.array([1])},
        {"$in": {1}},
        {"$in": pd.Series([1])},
    ):
        assert docs.search([1, 1], where={KEY: wanted}).ids == ["2", "3", str(len(VALUES) + 1)]


NOON = datetime.datetime(2024, 3, 1, 12, tzinfo=datetime.UTC)


@pytest.mark.parametrize(
    ("value", "stored", "equal"),
    [
        (NOON, "2024-03-01T12:00:00+00:00", "2024-03-01T07:00:00-05:00"),
        (pd.Timestamp(NOON).tz_convert("-05:00"), "2024-03-01T07:00:00-05:00", NOON),
        (np.datetime64("2024-03-01T12", "h"), "2024-03-01T12:00", NOON),
        (np.datetime64("2024-03-01T12", "ns"), "2024-03-01T12:00:00.000000000", NOON),
        (np.datetime64("2024-03"), "2024-03-01", NOON.date()),
        (datetime.time(9, 30), "09:30:00", datetime.time(9, 30)),
        (PurePosixPath("a/b.txt"), "a/b.txt", PurePosixPath("a/b.txt")),
        (uuid.UUID(int=1), str(uuid.UUID(int=1)), uuid.UUID(int=1)),
        (np.float32(0.1), 0.1, 0.1),
        (np.float16([0.1, 2]), [0.1, 2.0], np.float32(0.1)),
        (np.array(["x", "y"]), ["x", "y"], np.str_("y")),
        (np.array(True), True, np.True_),
    ],
)
def test_values_are_taken_as_people_have_them(value, stored, equal):
    with alsh.Collection.open() as docs:
        docs.upsert(["a", "b"], np.eye(2), metadata=[{"v": value}, {"v": "unknown"}])
        assert docs.get(where={"v": equal}).metadata == [{"v": stored}]
        assert docs.count({"v": {"$gte": NOON.date()}}) == ("2024" in str(stored))


def test_many_values_and_rows_stay_right_as_they_come_and_go():
    rng, model = np.random.default_rng(0), {}
    numbers = rng.integers(-(2**62), 2**62, 3000).tolist()
    wheres = [
        {"int": {"$in": numbers[::2]}},
        {"float": {"$in": [number / 7 for number in numbers[:9]] + [-0.0]}},
        {"text": {"$in": list(map(str, numbers[:50]))}},
        {"text": {"$gt": str(numbers[0])}},
        {"tags": {"$lte": "3"}},
    ]
    with alsh.Collection.open() as docs:
        for size in 700, 40, 700, 700, 700:
            drawn = rng.choice(numbers + [0] * 99, size).tolist()
            items = {
                str(row): {"int": n, "float": n / 7, "text": str(n), "tags": list(str(n)[-3:])}
                for row, n in enumerate(drawn)
            }
            docs.upsert(list(items), np.ones((size, 1)), metadata=items.values())
            model |= items
            for where in wheres:
                ((key, test),) = where.items()
                among = set(test.get("$in", ()))
                found = [
                    id
                    for id, one in model.items()
                    if (one[key] in among if among else matches(one, where))
                ]
                assert docs.get(where=where).ids == sorted(found)


def nested(depth, inner):
    for _ in range(depth):
        inner = {"a": {"$ne": 1}, "$or": [{"a": 2}, {"a": {"$ne": 3}, **inner}]}
    return inner


def test_the_largest_that_is_allowed_is_taken(tmp_path):
    share = limits.MAX_VALUES // limits.MAX_CONDITIONS
    largest = [
        nested(limits.MAX_DEPTH, {"b": {"$nin": [0], "$gt": 0}}),
        {"b": {"$in": list(range(limits.MAX_VALUES))}},
        {"$or": [{"b": {"$in": list(range(share))}}] * limits.MAX_CONDITIONS},
    ]
    with alsh.Collection.open(tmp_path) as docs:
        for count in 1, 2:  # the second time, only the new item is tested
            docs.upsert(str(count), [1], metadata={"b": 1})
            assert [len(docs.search([1], where=one).ids) for one in largest] == [count] * 3


ENDLESS = {}
ENDLESS["$not"] = ENDLESS


@pytest.mark.parametrize(
    ("where", "error", "message"),
    [
        ("lang = 'en'", TypeError, "expected a dict"),
        (
            {"a": {"$like": "x"}},
            ValueError,
            r"where\['a'\] has the operator '\$like'; expected one",
        ),
        ({"a": {"gte": 1}}, ValueError, "has the operator 'gte'"),
        ({"$nor": []}, ValueError, r"has the operator '\$nor'"),
        ({"$or": []}, ValueError, "is empty"),
        ({"$or": {"a": 1}}, TypeError, "expected a list of dicts"),
        ({"$and": [{"a": 1}, 2]}, TypeError, r"\[1\] is 2; expected a dict"),
        ({"a": {}}, ValueError, "is empty"),
        ({"a": [1, 2]}, TypeError, r"use \$in"),
        ({"a": {"$in": "abc"}}, TypeError, "expected a list of values"),
        ({"a": {"$exists": 1}}, TypeError, "expected True or False"),
        ({"a": pd.NaT}, ValueError, "NaT; expected a date"),
        ({"a": {"$gt": None}}, TypeError, "expected a number or a string"),
        ({"a": {"$gt": "b" * 129}}, ValueError, "at most 128"),
        ({"a": float("nan")}, ValueError, "expected a finite number"),
        ({"a": 2**63}, ValueError, "over 64 bits"),
        ({"a": "\ud800"}, ValueError, "valid Unicode"),
        ({1: 1}, TypeError, "has the key 1"),
        (ENDLESS, ValueError, "nested too deeply"),
        ({"a": ENDLESS}, ValueError, "nested too deeply"),
        (nested(limits.MAX_DEPTH + 1, {"b": 1}), ValueError, "at most 8 levels"),
        ({"$or": [{}] * 257}, ValueError, "at most 256 conditions"),
        ({"a": {"$in": [0] * 10_001}}, ValueError, "10,000 values"),
    ],
)
def test_a_bad_where_is_named(docs, where, error, message):
    with pytest.raises(error, match=message):
        docs.search([1, 1], where=where)
