"""Compile a `where` to SQL. Only fixed text enters the SQL; keys and values are parameters."""

from collections.abc import Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from alsh.collection.fields import MAX_TEXT, Field, as_field
from alsh.collection.inputs import as_key, as_scalar

# Each is well inside a limit of SQLite: its parser's stack, an expression's depth, its parameters.
MAX_DEPTH = 8
MAX_CONDITIONS = 256
MAX_VALUES = 10_000

_ORDER = {"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}
_OF_A_KEY = ("$eq", "$ne", *_ORDER, "$in", "$nin", "$not")
_SCALAR = "a string, a number, a bool or None"


class Condition(NamedTuple):
    """A test of an item's `number`. `{key}` in the SQL stands for the test of a field's key."""

    sql: str
    parameters: tuple[Field, ...]


def compile_where(where: Any) -> Condition:
    """The condition that `where` states, or an error that names the faulty part."""
    compiler = _Compiler()
    return Condition(compiler.clause(where, "where", 0), tuple(compiler.parameters))


class _Compiler:
    def __init__(self) -> None:
        self.parameters: list[Field] = []
        self._conditions = self._values = 0

    def clause(self, where: Any, name: str, depth: int) -> str:
        """A dict, all of whose entries must hold."""
        if not isinstance(where, Mapping):
            raise TypeError(f"{name} is {where!r:.60}; expected a dict")
        self._count(0 if where else 1, 0, depth)
        parts = []
        for key, wanted in where.items():
            key, place = as_key(key, name), f"{name}[{key!r:.40}]"
            if key in ("$and", "$or"):
                parts.append(self._joined(key[1:].upper(), wanted, place, depth + 1))
            elif key == "$not":
                parts.append(f"NOT {self.clause(wanted, place, depth + 1)}")
            elif key.startswith("$"):
                raise ValueError(
                    f"{name} has the operator {key!r:.40}; expected $and, $or, $not or a key of "
                    "the metadata"
                )
            else:
                parts.append(self._tests(key, wanted, place, depth))
        return f"({' AND '.join(parts) or 1})"

    def _joined(self, word: str, clauses: Any, name: str, depth: int) -> str:
        if not isinstance(clauses, list | tuple):
            raise TypeError(f"{name} is {clauses!r:.60}; expected a list of dicts")
        if not clauses:
            raise ValueError(f"{name} is empty; expected at least one dict")
        parts = [self.clause(one, f"{name}[{at}]", depth) for at, one in enumerate(clauses)]
        return f"({f' {word} '.join(parts)})"

    def _tests(self, key: str, wanted: Any, name: str, depth: int) -> str:
        """What is asked of one key: a value, or a dict of operators."""
        if not isinstance(wanted, Mapping):
            return self._among(key, [as_scalar(wanted, name, f"{_SCALAR} (or use $in)")])
        if not wanted:
            raise ValueError(f"{name} is empty; expected a value, or one of {', '.join(_OF_A_KEY)}")
        self._count(0, 0, depth)
        parts = []
        for operator, operand in wanted.items():
            place = f"{name}[{operator!r:.40}]"
            negation = "NOT " if operator in ("$ne", "$nin", "$not") else ""
            if operator in ("$eq", "$ne"):
                test = self._among(key, [as_scalar(operand, place, _SCALAR)])
            elif operator in ("$in", "$nin"):
                test = self._among(key, _as_values(operand, place))
            elif operator in _ORDER:
                test = self._compared(key, _ORDER[operator], operand, place)
            elif operator == "$not":
                test = self._tests(key, operand, place, depth + 1)
            else:
                raise ValueError(
                    f"{name} has the operator {operator!r:.40}; expected one of "
                    f"{', '.join(_OF_A_KEY)}"
                )
            parts.append(negation + test)
        return f"({' AND '.join(parts)})"

    def _among(self, key: str, values: list[Any]) -> str:
        return self._has(key, f"value IN ({', '.join('?' * len(values))})", values)

    def _compared(self, key: str, sign: str, operand: Any, name: str) -> str:
        bound = as_scalar(operand, name, "a number or a string")
        if bound is None or isinstance(bound, bool):
            raise TypeError(f"{name} is {bound}; expected a number or a string")
        if isinstance(bound, str) and len(bound) > MAX_TEXT:
            raise ValueError(f"{name} has {len(bound):,} characters; expected at most {MAX_TEXT}")
        # SQLite puts numbers before texts, and texts before blobs. The range ends with its kind.
        if isinstance(bound, str):
            end = " AND value < x''" if ">" in sign else " AND value >= ''"
        else:
            end = " AND value < ''" if ">" in sign else ""
        return self._has(key, f"value {sign} ?{end}", [bound])

    def _has(self, key: str, test: str, values: list[Any]) -> str:
        self._count(1, len(values), 0)
        self.parameters += map(as_field, [key, *values])
        return f"number IN (SELECT number FROM fields WHERE {{key}} AND {test})"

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


def _as_values(operand: Any, name: str) -> list[Any]:
    if not (isinstance(operand, list | tuple | Set | np.ndarray) and np.iterable(operand)):
        raise TypeError(f"{name} is {operand!r:.60}; expected a list of values")
    return [as_scalar(value, f"{name}[{at}]", _SCALAR) for at, value in enumerate(operand)]
