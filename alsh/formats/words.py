"""word2vec, fastText and GloVe text: on each line a word, and then its coordinates."""

import re
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice

import numpy as np

from alsh.formats.numbers import Numbers, batches, is_number
from alsh.formats.records import Choices, Vectors
from alsh.formats.text import read_lines

_COUNTS = re.compile(r"([0-9]{1,20})[ \t]+([0-9]{1,20})")


def _lines(path: str, choices: Choices) -> Iterator[tuple[int, list[str]]]:
    """Only spaces and tabs part fields, since a word may be any other kind of blank."""
    with closing(read_lines(path, choices.encoding)) as lines:
        for number, line in islice(enumerate(lines, 1), choices.skip_lines, None):
            if fields := list(filter(None, line.rstrip("\r\n").replace("\t", " ").split(" "))):
                yield number, fields


def looks_like_words(path: str, choices: Choices) -> bool:
    """Whether a .txt file holds word vectors, rather than a table."""
    head = [fields for _, fields in islice(_lines(path, choices), 50)]
    if not head or choices.header or choices.id_column is not None or choices.ignore_columns:
        return False
    counts = _COUNTS.fullmatch(" ".join(head[0]))
    if counts and len(head) > 1 and (len(head[1]) > 2 or not is_number(head[1][0])):
        return True
    return (
        len(head[0]) > 1
        and all("," not in field and is_number(field) for field in head[0][1:])
        and not head[0][0].startswith("#")
        and not re.search(r"\w[,;]", head[0][0])
        and 2 * sum(is_number(fields[0]) for fields in head) <= len(head)
    )


def read_words(path: str, choices: Choices) -> Vectors:
    """Words as labels. A first line of two integers gives the number of words and their width."""
    lines = _lines(path, choices)
    first = next(lines, None)
    if first is None or len(first[1]) < 2:
        raise ValueError(f"{path} does not begin with a word and numbers, or with two counts")
    if choices.header is not False and (counts := _COUNTS.fullmatch(" ".join(first[1]))):
        count, width = int(counts[1]), int(counts[2])
    else:
        count, width, lines = None, len(first[1]) - 1, chain([first], lines)
    numbers = Numbers(path, choices.decimal or ".", lambda column: f"value {column + 1}")
    words, blocks = [], []
    for batch in batches(lines, width):
        for line, fields in batch:
            # Some of GloVe's words have spaces in them, but none ends in a number.
            extra = len(fields) - width
            if extra < 1 or not width or (extra > 1 and is_number(fields[extra - 1])):
                raise ValueError(
                    f"{path}, line {line} has {len(fields) - 1} values after its word; "
                    f"expected {width}"
                )
            words.append(" ".join(fields[:extra]))
        rows = [(line, fields[-width:]) for line, fields in batch]
        blocks.append(numbers.parse(rows, np.float32))
    if count not in (None, len(words)):
        raise ValueError(
            f"{path} is truncated or damaged: it claims {count:,} words, and holds {len(words):,}"
        )
    if not words:
        raise ValueError(f"{path} has no words")
    return Vectors(np.concatenate(blocks), labels=None if choices.label_column is False else words)
