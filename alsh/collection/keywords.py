"""Texts as SQLite's FTS5 is given them, and a user's words as a query that can only find words."""

import re

from alsh.collection.values import Json, is_unicode

MAX_WORDS = 1024

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_UNSPACED = re.compile(
    "[\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af]"
)


def searchable(value: Json) -> str:
    """The words of a text, a whole number, or a list of them.

    FTS5 must be given the same again to delete an item, so this is part of the stored format.
    """
    if isinstance(value, list):
        return "\n".join(map(searchable, value))
    text = str(value).replace("\0", " ") if type(value) in (str, int) else ""
    return text if text.isascii() else _UNSPACED.sub(r" \g<0> ", text)


def as_query(text: object, name: str) -> str:
    """Any of the words between spaces. Each is a quoted phrase, so that XK-137 stays whole."""
    if not isinstance(text, str):
        raise TypeError(f"{name} is {text!r:.60}; expected a string")
    if not is_unicode(text):
        raise ValueError(f"{name} is {text!r:.60}; expected valid Unicode")
    words = dict.fromkeys(text.split())
    if len(words) > MAX_WORDS:
        raise ValueError(f"{name} has {len(words):,} words; expected at most {MAX_WORDS:,}")
    return " OR ".join('"{}"'.format(searchable(word).replace('"', '""')) for word in words)
