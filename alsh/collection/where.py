"""Check a `where`, and state it as a tree of a few kinds of condition."""

import datetime
import operator
from collections.abc import Callable, Mapping, Set
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from alsh.collection.values import MAX_TEXT, Field, Instant, as_field, as_key, as_scalar

MAX_DEPTH = 8
MAX_CONDITIONS = 256
MAX_VALUES = 10_000

Comparison = Callable[[Any, Any], Any]  # of two values, or of an array and a value

_ORDER = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_OF_A_KEY = ("$eq", "$ne", *_ORDER, "$in", "$nin", "$exists", "$not")
_SCALAR = "a string, a number, a bool, a date, a path or None"
_ORDERED = "a number or a string, or a date"


class Among(NamedTuple):
    """A key has one of these values."""

    key: str
    values: frozenset[Field]


class Beyond(NamedTuple):
    """A key has a value of the bound's kind that compares so with it.

    With `as_written`, the texts of dates count as texts.
    """

    key: str
    compare: Comparison
    bound: int | float | str | Instant
    as_written: bool = False


class Exists(NamedTuple):
    key: str


class Join(NamedTuple):
    """`word` is "$and" or "$or", or "$not" for a single part."""

    word: str
    parts: "tuple[Condition, ...]"


Condition: TypeAlias = Among | Beyond | Exists | Join


def compile_where(where: object, name: str = "where", *, empty: bool = True) -> Condition:
    """The condition that `where` states, or an error that names the faulty part.

    Unless `empty`, no dict in it may be empty, as that would admit every item.
    """
    return _Compiler(empty).clause(where, name, 0)


def _every(parts: list[Condition]) -> Condition:
    return parts[0] if len(parts) == 1 else Join("$and", tuple(parts))


class _Compiler:
    def __init__(self, empty: bool) -> None:
        self._empty, self._conditions, self._values = empty, 0, 0

    def clause(self, where: object, name: str, depth: int) -> Condition:
        """A dict, all of whose entries must hold."""
        if not isinstance(where, Mapping):
            raise TypeError(f"{name} is {where!r:.60}; expected a dict")
        if not (where or self._empty):
            raise ValueError(
                f"{name} is empty; expected a condition (to delete every item, pass their ids)"
            )
        self._count(0 if where else 1, 0, depth)
        parts: list[Condition] = []
        for key, wanted in where.items():
            key, place = as_key(key, name), f"{name}[{key!r:.40}]"
            if key in ("$and", "$or"):
                parts.append(self._joined(key, wanted, place, depth + 1))
            elif key == "$not":
                parts.append(Join(key, (self.clause(wanted, place, depth + 1),)))
            elif key.startswith("$"):
                raise ValueError(
                    f"{name} has the operator {key!r:.40}; expected $and, $or, $not or a key of "
                    "the metadata"
                )
            else:
                parts.append(self._tests(key, wanted, place, depth))
        return _every(parts)

    def _joined(self, word: str, clauses: object, name: str, depth: int) -> Condition:
        if not isinstance(clauses, list | tuple):
            raise TypeError(f"{name} is {clauses!r:.60}; expected a list of dicts")
        if not clauses:
            raise ValueError(f"{name} is empty; expected at least one dict")
        parts = [self.clause(one, f"{name}[{at}]", depth) for at, one in enumerate(clauses)]
        return Join(word, tuple(parts))

    def _tests(self, key: str, wanted: object, name: str, depth: int) -> Condition:
        """What is asked of one key: a value, or a dict of operators."""
        if not isinstance(wanted, Mapping):
            return self._equal(key, wanted, name, f"{_SCALAR} (or use $in)")
        if not wanted:
            raise ValueError(f"{name} is empty; expected a value, or one of {', '.join(_OF_A_KEY)}")
        self._count(0, 0, depth)
        parts = []
        for word, operand in wanted.items():
            place, negated = f"{name}[{word!r:.40}]", word in ("$ne", "$nin", "$not")
            if word in ("$eq", "$ne"):
                test = self._equal(key, operand, place, _SCALAR)
            elif word in ("$in", "$nin"):
                test = self._among(key, operand, place)
            elif word in _ORDER:
                test = self._compared(key, _ORDER[word], operand, place)
            elif word == "$exists":
                if not isinstance(operand, bool | np.bool_):
                    raise TypeError(f"{place} is {operand!r:.60}; expected True or False")
                self._count(1, 0, 0)
                test, negated = Exists(key), not operand
            elif word == "$not":
                test = self._tests(key, operand, place, depth + 1)
            else:
                raise ValueError(
                    f"{name} has the operator {word!r:.40}; expected one of {', '.join(_OF_A_KEY)} "
                    "(a nested key is written with a dot)"
                )
            parts.append(Join("$not", (test,)) if negated else test)
        return _every(parts)

    def _equal(self, key: str, operand: object, name: str, expected: str) -> Condition:
        self._count(1, 1, 0)
        return Among(key, frozenset([as_field(as_scalar(operand, name, expected))]))

    def _among(self, key: str, operand: object, name: str) -> Condition:
        operand = operand.to_numpy() if hasattr(operand, "to_numpy") else operand  # a column
        if not (
            isinstance(operand, list | tuple | Set | range | np.ndarray) and np.iterable(operand)
        ):
            raise TypeError(f"{name} is {operand!r:.60}; expected a list of values")
        self._count(1, len(operand), 0)
        values = (as_scalar(one, f"{name}[{at}]", _SCALAR) for at, one in enumerate(operand))
        return Among(key, frozenset(map(as_field, values)))

    def _compared(self, key: str, compare: Comparison, operand: object, name: str) -> Condition:
        bound = as_scalar(operand, name, _ORDERED)
        if bound is None or isinstance(bound, bool):
            raise TypeError(f"{name} is {bound}; expected {_ORDERED}")
        self._count(1, 1, 0)
        if not isinstance(bound, str):
            return Beyond(key, compare, bound)
        if len(bound) > MAX_TEXT:
            raise ValueError(f"{name} has {len(bound):,} characters; expected at most {MAX_TEXT}")
        if not isinstance(instant := as_field(bound), Instant):
            return Beyond(key, compare, bound, as_written=True)
        if isinstance(operand, datetime.date | np.datetime64):
            return Beyond(key, compare, instant)
        return Join("$or", (Beyond(key, compare, instant), Beyond(key, compare, bound)))

    def _count(self, conditions: int, values: int, depth: int) -> None:
        self._conditions += conditions
        self._values += values
        if depth > MAX_DEPTH:
            raise ValueError(
                f"where is nested too deeply; expected at most {MAX_DEPTH} levels of $and, $or "
                "and $not"
            )
        if self._conditions > MAX_CONDITIONS or self._values > MAX_VALUES:
            raise ValueError(
                f"where is too large; expected at most {MAX_CONDITIONS} conditions, with "
                f"{MAX_VALUES:,} values in all"
            )
