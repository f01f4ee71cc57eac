"""What `where`, `update` and a search for words mean, stated slowly on dicts."""

import datetime
import math
import operator
import re

ORDER = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def moment(value):
    """A datetime with a zone, if the value is a date, a time or the ISO text of one."""
    if isinstance(value, datetime.date):
        value = value.isoformat()
    if not (isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d", value)):
        return None
    try:
        parsed = datetime.datetime.fromisoformat(value)
    except ValueError:
        return None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=datetime.UTC)


def kind(value):
    return float if type(value) is int else type(value)


def compares(value, relation, operand):
    if moment(value) and moment(operand):
        return relation(moment(value), moment(operand))
    return kind(value) is kind(operand) and relation(value, operand)


def paths(value, path=()):
    """Every value at every depth, with the keys that lead to it."""
    for one in value if isinstance(value, list) else [value]:
        for key, inner in one.items() if isinstance(one, dict) else ():
            yield (*path, key), inner
            yield from paths(inner, (*path, key))


def under(metadata, key):
    return [value for path, value in paths(metadata) if ".".join(path) == key]


def passes(held, wanted):
    values = [one for value in held for one in (value if isinstance(value, list) else [value])]
    if not isinstance(wanted, dict):
        return any(compares(value, operator.eq, wanted) for value in values)

    def test(name, operand):
        if name == "$exists":
            return bool(held) == operand
        if name in ORDER:
            return any(compares(value, ORDER[name], operand) for value in values)
        options = operand if name in ("$in", "$nin") else [operand]
        return any(passes(held, one) for one in options) != (name in ("$ne", "$nin", "$not"))

    return all(test(*pair) for pair in wanted.items())


def matches(metadata, where):
    def holds(key, wanted):
        if key == "$not":
            return not matches(metadata, wanted)
        if key in ("$and", "$or"):
            return (all if key == "$and" else any)(matches(metadata, one) for one in wanted)
        return passes(under(metadata, key), wanted)

    return all(holds(*pair) for pair in where.items())


def patched(metadata, patch):
    result = {key: value for key, value in metadata.items() if patch.get(key, 0) is not None}
    for key, value in patch.items():
        if isinstance(value, dict):
            old = result.get(key)
            result[key] = patched(old if isinstance(old, dict) else {}, value)
        elif value is not None:
            result[key] = value
    return result


def bm25(texts, query):
    """The score of each text that has any of the words, with FTS5's constants."""
    words = {id: text.lower().split() for id, text in texts.items()}
    usual, scores = sum(map(len, words.values())) / max(len(words), 1), {}
    for word in dict.fromkeys(query.lower().split()):
        having = {id: one.count(word) for id, one in words.items() if word in one}
        rarity = max(math.log((len(words) - len(having) + 0.5) / (len(having) + 0.5)), 1e-6)
        for id, count in having.items():
            damping = 1.2 * (0.25 + 0.75 * len(words[id]) / usual)
            scores[id] = scores.get(id, 0) + rarity * count * 2.2 / (count + damping)
    return scores
