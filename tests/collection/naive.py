"""What `where` means, stated slowly on a dict."""

import operator

ORDER = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def kind(value):
    return float if type(value) is int else type(value)


def passes(values, wanted):
    if not isinstance(wanted, dict):
        return any(kind(value) is kind(wanted) and value == wanted for value in values)

    def test(name, operand):
        if name in ORDER:
            return any(kind(v) is kind(operand) and ORDER[name](v, operand) for v in values)
        options = operand if name in ("$in", "$nin") else [operand]
        return any(passes(values, one) for one in options) != (name in ("$ne", "$nin", "$not"))

    return all(test(*pair) for pair in wanted.items())


def matches(metadata, where):
    def holds(key, wanted):
        if key == "$not":
            return not matches(metadata, wanted)
        if key in ("$and", "$or"):
            return (all if key == "$and" else any)(matches(metadata, one) for one in wanted)
        held = metadata.get(key, [])
        return passes(held if isinstance(held, list) else [held], wanted)

    return all(holds(*pair) for pair in where.items())
