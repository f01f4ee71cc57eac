"""What one key of the metadata holds in each row, as arrays, so that a condition is quick."""

import json
import math
from enum import Enum
from operator import ge, gt, le, lt
from typing import Any, NamedTuple

import numpy as np

from alsh.collection.lanes import Dictionary, Growing, Lane, is_among
from alsh.collection.values import Field, Instant, Json, as_field, shortened
from alsh.collection.where import Among, Beyond, Comparison, Exists
from alsh.support.arrays import Flags, Rows


class Reading(Enum):
    """How a column takes its key's values."""

    VALUES = "each value, in a list too"
    TEXTS = "each text, as it is written, even if it is a date"
    GROUPS = "the whole value as a code, unless it is None"


class ColumnName(NamedTuple):
    key: str
    reading: Reading

    @classmethod
    def of(cls, test: Among | Beyond | Exists) -> "ColumnName":
        as_written = isinstance(test, Beyond) and test.as_written
        return cls(test.key, Reading.TEXTS if as_written else Reading.VALUES)


class Column(NamedTuple):
    """`holds` says which rows have the key.

    There is a lane for each kind of value that it has had: `int`, `float`, `Instant`, and `str`
    for codes into the dictionary, which also has None, False and True.
    """

    holds: Growing
    lanes: dict[type, Lane]
    dictionary: Dictionary

    @classmethod
    def blank(cls) -> "Column":
        return cls(Growing(np.empty(0, bool)), {}, Dictionary())

    @property
    def rows(self) -> int:
        return len(self.holds.array)

    def plus(self, rows: int, owners: Rows, held: list[Json], reading: Reading) -> "Column":
        """This column with more `rows`, whose `owners` have `held` these values under the key."""
        holds = np.zeros(rows, bool)
        holds[owners] = True
        lanes = dict(self.lanes)
        new = {}
        for kind, (some, fields) in _by_kind(owners, held, reading).items():
            if kind is str:
                values = self.dictionary.encoded(fields)
            elif kind is Instant:
                values = np.array([one.microseconds for one in fields], np.int64)
            else:
                values = np.array(fields, np.int64 if kind is int else np.float64)
            new[kind] = some, values
            if kind not in lanes:
                lanes[kind] = Lane.blank(self.rows, values.dtype)
        nothing = owners[:0], owners[:0]
        lanes = {kind: lane.plus(rows, *new.get(kind, nothing)) for kind, lane in lanes.items()}
        return Column(self.holds.plus(holds), lanes, self.dictionary)

    def only(self, kept: Flags) -> "Column":
        """This column without some rows, nor the words that only they had."""
        kept = kept[: self.rows]
        lanes, dictionary = {k: lane.only(kept) for k, lane in self.lanes.items()}, Dictionary()
        if (lane := lanes.get(str)) is not None:
            used = np.zeros(len(self.dictionary.words), bool)
            used[lane.values.array] = used[lane.others.array] = True
            codes = np.cumsum(used, dtype=np.int32) - 1
            values, others = Growing(codes[lane.values.array]), Growing(codes[lane.others.array])
            lanes[str] = lane._replace(values=values, others=others)
            dictionary = Dictionary(map(self.dictionary.words.__getitem__, np.flatnonzero(used)))
        return Column(Growing(self.holds.array[kept]), lanes, dictionary)

    def groups(self) -> tuple[Rows, Flags]:
        """Each row's code, and whether it has one."""
        lane = self.lanes.get(str) or Lane.blank(self.rows, np.dtype(np.int32))
        return lane.values.array, lane.has.array

    def passing(self, test: Among | Beyond | Exists) -> Flags:
        """A new mask of the rows that pass."""
        if isinstance(test, Exists):
            return self.holds.array.copy()
        masks = [
            mask
            for kind, lane in self.lanes.items()
            if (mask := self._in_lane(kind, lane, test)) is not None
        ]
        for other in masks[1:]:
            masks[0] |= other
        return masks[0] if masks else np.zeros(self.rows, bool)

    def _in_lane(self, kind: type, lane: Lane, test: Among | Beyond) -> Flags | None:
        if isinstance(test, Among):
            wanted = [one for value in test.values if (one := self._held(kind, value)) is not None]
            return lane.passing(lambda values: is_among(values, wanted)) if wanted else None
        _, compare, bound, _ = test
        if isinstance(bound, str):
            return (
                lane.passing(self.dictionary.beyond(compare, bound).take) if kind is str else None
            )
        if isinstance(bound, Instant) != (kind is Instant) or kind is str:
            return None
        compare, number = _exactly(kind, compare, bound)
        return lane.passing(lambda values: compare(values, number))

    def _held(self, kind: type, value: Field) -> Any:
        """The number that stands for a value in a lane, or None if none can."""
        if isinstance(value, str | bytes):
            return self.dictionary.codes.get(value) if kind is str else None
        if isinstance(value, Instant):
            return value.microseconds if kind is Instant else None
        if kind is int:
            return int(value) if value == int(value) and -(2**63) <= value < 2**63 else None
        return float(value) if kind is float and float(value) == value else None


def _exactly(
    kind: type, compare: Comparison, bound: int | float | Instant
) -> tuple[Comparison, int | float]:
    """The same test with a bound of the lane's kind. NumPy would round integers to floats."""
    if isinstance(bound, Instant):
        return compare, bound.microseconds
    if kind is int:
        return compare, math.floor(bound) if compare in (gt, le) else math.ceil(bound)
    if (near := float(bound)) == bound:
        return compare, near
    if compare in (gt, ge):
        return ge if near > bound else gt, near
    return le if near < bound else lt, near


def _by_kind(owners: Rows, held: list[Any], reading: Reading) -> dict[type, tuple[Rows, Any]]:
    """The fields for each lane, and their owners."""
    if reading is Reading.GROUPS:
        known = [value is not None for value in held]
        labels = [_label(value) for value in held if value is not None]
        return {str: (owners[known], labels)} if labels else {}
    types = set(map(type, held))
    if list in types:
        owners = np.repeat(owners, [len(one) if type(one) is list else 1 for one in held])
        held = [one for value in held for one in (value if type(value) is list else [value])]
        types = set(map(type, held))
    found: dict[type, tuple[Rows, Any]] = {}
    for kind in types - {list, dict} if reading is Reading.VALUES else types & {str}:
        some, values = owners, held
        if len(types) > 1:
            some = owners[[type(one) is kind for one in held]]
            values = [one for one in held if type(one) is kind]
        if kind in (int, float):
            found[kind] = some, values
            continue
        convert = as_field if reading is Reading.VALUES else shortened
        distinct = {one: convert(one) for one in set(values)}
        fields = list(map(distinct.__getitem__, values))
        if Instant in set(map(type, distinct.values())):
            dated = np.array([type(one) is Instant for one in fields])
            found[Instant] = some[dated], [one for one in fields if type(one) is Instant]
            some, fields = some[~dated], [one for one in fields if type(one) is not Instant]
        if fields:
            before, earlier = found.get(str, (owners[:0], []))
            found[str] = np.append(before, some), earlier + fields
    return found


def _label(value: Json) -> Field:
    if isinstance(value, list | dict):
        return shortened(json.dumps(value, sort_keys=True)).encode()
    return as_field(value)
