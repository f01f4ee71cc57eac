"""word2vec, fastText and GloVe: each word, and then its coordinates."""

import re
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
from pyarrow import compute

from alsh.formats.cells import is_number
from alsh.formats.guards import BATCH_BYTES, parsing
from alsh.formats.numbers import Numbers
from alsh.formats.records import Choices, Piece, lines_of, rows_of
from alsh.formats.table import as_column
from alsh.formats.text import Line, next_block, open_bytes, read_lines

_COUNTS = re.compile(r"\s*([0-9]{1,20})[ \t]+([0-9]{1,9})\s*")
# A word ends at a tab, or else before the first number. It may be any other kind of blank.
_ENTRY = re.compile(r" *([^\t]++(?=\t)|[^ ]++(?: ++(?![-+]?\.?[0-9]\S*(?: |$))[^ ]++)*|)(.*)")


def _lines(path: str, choices: Choices) -> Iterator[Line]:
    lines = read_lines(path, choices.encoding, choices.skip_lines)
    return ((number, line) for number, text in lines if (line := text.strip(" \t\n")))


def _entries(lines: list[Line]) -> tuple[list[str], list[str]]:
    found = [entry for _, text in lines if (entry := _ENTRY.match(text))]
    return [entry[1] for entry in found], [entry[2].strip() for entry in found]


def looks_like_words(path: str, choices: Choices) -> bool:
    """Whether a .txt file holds word vectors, rather than a table."""
    words, rests = _entries(list(islice(_lines(path, choices), 50)))
    if len(words) < 1 or choices.header or choices.id_column is not None or choices.separator:
        return False
    if len(words) > 1 and _COUNTS.fullmatch(f"{words[0]} {rests[0]}"):
        return len(rests[1].split()) > 1 or not is_number(words[1])
    values = rests[0].split()
    numbered = values == list(map(str, range(len(values))))  # as pandas' header is
    plain = all(map(is_number, values)) and not re.search(
        r"^# |\w[,;][-. ]*[0-9]", f"{words[0]} {rests[0]}"
    )
    return plain and not numbered and 2 * sum(map(is_number, words)) <= len(words)


def read_words(path: str, choices: Choices) -> Iterator[Piece]:
    """Words as labels. A first line of two integers gives the number of words and their width."""
    lines, found, parser = _lines(path, choices), 0, Numbers(choices.decimal or ".")
    first = next(lines, (1, ""))
    if choices.header is not False and (counts := _COUNTS.fullmatch(first[1])):
        count, width = int(counts[1]), int(counts[2])
    else:
        count, width, lines = None, len(_entries([first])[1][0].split()), chain([first], lines)

    def parse(block: list[Line]) -> Piece:
        (words, rests), place = _entries(block), lines_of(path, block)
        lists = compute.ascii_split_whitespace(as_column(rests))
        widths = np.asarray(compute.list_value_length(lists)) * list(map(bool, rests))
        if len(odd := np.flatnonzero((widths != width) | (widths == 0))):
            held = f"has {widths[odd[0]]} values after its word"
            raise ValueError(f"{place(odd[0])} {held}; expected {width or 'some'}")
        values = parser.parse(compute.list_flatten(lists), lambda at: place(at // width), "f4")
        return Piece(values.reshape(-1, width), place, labels=words)

    while block := next_block(lines):
        found += len(block)
        yield parse(block)
    if count not in (None, found):
        raise ValueError(f"{path} is damaged: it claims {count:,} words, and holds {found:,}")


def read_binary_words(path: str, choices: Choices) -> Iterator[Piece]:
    """After the line of counts, each word is followed by a space and its float32 values."""
    with parsing(path, "binary word2vec"), open_bytes(path) as file:
        counts = _COUNTS.fullmatch(file.readline(64).decode("latin-1"))
        if not counts or re.match(rb"\S+ [-+.0-9eE \n]{12}", data := file.read(BATCH_BYTES)):
            raise ValueError(
                f"{path} is not binary word2vec; pass format=vec if it is text, and if PyTorch or "
                "fastText wrote it, load it there and save the vectors as .npy"
            )
        count, width, found = int(counts[1]), int(counts[2]), 0
        entry = re.compile(rb"\n?([^ ]{1,4096}) (.{%d})|.+" % (4 * width), re.DOTALL)
        while entries := [one for one in entry.finditer(data) if one[1]]:
            values = np.frombuffer(b"".join(one[2] for one in entries), "<f4").reshape(-1, width)
            words = [one[1].decode(choices.encoding or "utf-8") for one in entries]
            yield Piece(values, rows_of(path, found), labels=words)
            data, found = data[entries[-1].end() :] + file.read(BATCH_BYTES), found + len(words)
        if found != count or data.strip():
            raise ValueError(f"{path} is damaged: it claims {count:,} words, and holds {found:,}")
