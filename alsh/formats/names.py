"""What a column's name says of its role. Each is to be matched whole."""

import re

ID = re.compile(
    r"(?i:(.*[\W_])?(ids?|idx|index|key|uu?id)|id[\W_].*|(user|item|movie|doc|row|product)id"
    r"|no\.?|nr\.?|row|#)|.*[a-z](Id|ID)"
)
ROW_NUMBER = re.compile(r"|Unnamed: 0|__index_level_0__")
LABEL = re.compile(r"(?i)labels?|name|word|token|title|term|item|user|text|class|target|category")
VECTOR = re.compile(r"(?i)(.*[\W_])?(embs?|embeddings?|vecs?|vectors?)")
ONLY_LABELS = re.compile(r"(?i)(?!user|item)(.*[\W_])?(label|name|word|token|title|term)s?")
QUERY = re.compile(r"(?i)query([\W_]?(id|label|name))?|qid")
USER, ITEM, RATING = (
    re.compile(rf"(?i)({names})s?([\W_]?(id|name))?")
    for names in (
        "user|customer|reviewer|visitor|member|uid|source",
        "item|movie|film|product|book|song|track|artist|anime|business|place|asin|isbn|iid|target",
        "(book-)?rating|score|star|value|weight|similarity|count|play",
    )
)


def names_rows(name: str) -> bool:
    """Whether a column of this name holds ids or labels."""
    return bool(ID.fullmatch(name) or LABEL.fullmatch(name))


def names_a_list(name: str) -> bool:
    """Whether a column of this name lists queries or items."""
    return names_rows(name) or any(
        role.fullmatch(name) for role in (QUERY, ONLY_LABELS, USER, ITEM)
    )


def is_known(name: str) -> bool:
    """Whether a name has a role, which tells a header from a note that is as wide."""
    return " " not in name and bool(names_rows(name) or VECTOR.fullmatch(name) or series_of(name))


def series_of(name: str) -> str:
    """What e0 shares with e1, and x with y. It is empty for a name that is of no series."""
    stem, numbered = re.subn(r"[0-9]+|^[w-zW-Z]$", "0", name)
    return stem.lower() if numbered else ""
