"""Arrays that only grow, so that many versions of a collection can share them."""

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from operator import ge, gt, le
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from alsh.collection.values import Field
from alsh.collection.where import Comparison
from alsh.support.arrays import Flags, Rows

Values = NDArray[Any]  # of one dtype, which depends on the column

_FEW_VALUES = 6  # for which comparing with each is quicker than hashing
_SPAN = 1 << 14  # values hashed at a time, so that they stay in cache
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio
_UNSORTED_SHARE = 1 / 128  # of a dictionary's words, which are compared one by one


class Growing:
    """An `array` that never changes. A longer one uses the room behind it, if no other has."""

    __slots__ = ("_room", "array")

    def __init__(self, array: Values, whole: Values | None = None) -> None:
        self.array, self._room = array, [] if whole is None else [whole]

    def plus(self, more: Values) -> "Growing":
        if not len(more):
            return self
        old, new = len(self.array), len(self.array) + len(more)
        try:
            whole = self._room.pop()  # in one step, so only one thread gets it
        except IndexError:
            whole = self.array
        if len(whole) < new:
            whole = np.empty(new + new // 4, self.array.dtype)
            whole[:old] = self.array
        whole[old:new] = more
        return Growing(whole[:new], whole)


class Lane(NamedTuple):
    """Values of one dtype: one for each row that `has` any, and the `others` of their `owners`."""

    values: Growing
    has: Growing
    others: Growing
    owners: Growing

    @classmethod
    def blank(cls, rows: int, dtype: np.dtype) -> "Lane":
        arrays = np.zeros(rows, dtype), np.zeros(rows, bool), np.empty(0, dtype), np.empty(0, int)
        return cls(*map(Growing, arrays))

    def plus(self, rows: int, owners: Rows, values: Values) -> "Lane":
        """This lane with more `rows`. `owners` counts from the first of them."""
        dense, chosen = np.zeros(rows, self.values.array.dtype), np.full(rows, -1)
        chosen[owners] = places = np.arange(len(owners))
        first = chosen[owners] == places
        dense[owners[first]] = values[first]
        more = dense, chosen >= 0, values[~first], owners[~first] + len(self.has.array)
        return Lane(*map(Growing.plus, self, more))

    def only(self, kept: Flags) -> "Lane":
        values, has, others, owners = (part.array for part in self)
        stay, places = kept[owners], np.cumsum(kept) - 1
        return Lane(*map(Growing, (values[kept], has[kept], others[stay], places[owners[stay]])))

    def passing(self, test: Callable[[Values], Flags]) -> Flags:
        """The rows that have a value which passes."""
        mask = test(self.values.array)
        mask &= self.has.array
        if len(self.owners.array):
            mask[self.owners.array.take(np.flatnonzero(test(self.others.array)))] = True
        return mask


def is_among(values: Values, wanted: Sequence[int] | Sequence[float]) -> Flags:
    """`numpy.isin` for some distinct values, without its sorting."""
    if len(wanted) <= _FEW_VALUES:
        mask = values == wanted[0]
        for one in wanted[1:]:
            mask |= values == one
        return mask
    before = int(min(wanted)) - 1
    if values.dtype.kind == "i" and max(wanted) - before < _SPAN and before >= -(2**63):
        table = np.zeros(int(max(wanted)) - before + 2, bool)  # whose ends stand for all others
        table[np.array(wanted) - before] = True
        return table.take(np.subtract(values, before, dtype=np.int64), mode="clip")
    mask, left, multiplier = (
        np.zeros(len(values), bool),
        np.array(wanted, values.dtype),
        _MULTIPLIER,
    )
    bits = min(len(left).bit_length() + 7, 18)

    def places(some: Values) -> Rows:
        # Adding 0.0 gives -0.0 the bits of 0.0.
        words = (some + 0.0).view(np.uint64) if some.dtype.kind == "f" else some.astype(np.uint64)
        words *= multiplier
        words >>= np.uint64(64 - bits)
        return words.view(np.int64)

    while len(left):  # those that collide in the table get another round, with another hash
        table = np.full(1 << bits, left[0])
        table[places(left)] = left
        for start in range(0, len(values), _SPAN):
            some = values[start : start + _SPAN]
            mask[start : start + _SPAN] |= table.take(places(some), mode="wrap") == some
        left = left[table[places(left)] != left]
        multiplier = np.uint64(int(multiplier) * int(_MULTIPLIER) % 2**64)
    return mask


class Dictionary:
    """A code for each of some `words`, which are never taken back."""

    def __init__(self, words: Iterable[Field] = ()) -> None:
        self.words = list(words)
        self.codes = {word: code for code, word in enumerate(self.words)}
        self._lock = threading.Lock()
        # The texts among the first words in order, their codes, and the rank of each such word.
        self._sorted = np.empty(0, object), np.empty(0, np.int32), np.empty(0, np.int32)

    def encoded(self, words: Sequence[Field]) -> Rows:
        with self._lock:
            new = [word for word in dict.fromkeys(words) if word not in self.codes]
            first = len(self.words)
            self.words += new
            self.codes.update(zip(new, range(first, first + len(new)), strict=True))
        return np.fromiter(map(self.codes.__getitem__, words), np.int32, len(words))

    def beyond(self, compare: Comparison, bound: str) -> Flags:
        """For each code, whether its word is a text that compares so with the bound."""
        texts, _, ranks = self._sorted
        if len(self.words) - len(ranks) > 64 + _UNSORTED_SHARE * len(ranks):
            texts, _, ranks = self._sorted = self._sort()
        split = (bisect_right if compare in (gt, le) else bisect_left)(texts, bound)
        mask = ranks >= split if compare in (gt, ge) else (ranks < split) & (ranks >= 0)
        later = [type(word) is str and compare(word, bound) for word in self.words[len(ranks) :]]
        return np.append(mask, np.array(later, bool))

    def _sort(self) -> tuple[Values, Rows, Rows]:
        (texts, codes, ranks), count = self._sorted, len(self.words)
        new = {w: code for code in range(len(ranks), count) if type(w := self.words[code]) is str}
        ordered = np.array(sorted(new), object)
        places = texts.searchsorted(ordered)
        codes, ranks = np.insert(codes, places, [new[w] for w in ordered]), np.full(count, -1)
        ranks[codes] = np.arange(len(codes))
        return np.insert(texts, places, ordered), codes, ranks.astype(np.int32)
