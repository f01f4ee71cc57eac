"""`alsh add`, `alsh remove` and `alsh tune`: change a saved index, or a collection, in place."""

import argparse
from collections.abc import Callable
from typing import Any

import alsh
from alsh.cli.build import add_metadata_columns
from alsh.cli.options import add_output, add_reading, counted, emit, progress, refuse_flags


def register(subparsers: Any) -> None:
    def command(name: str, summary: str, change: Callable[[argparse.Namespace], Any]) -> Any:
        def run(options: argparse.Namespace) -> None:
            record = change(options)
            emit(options, list(record), [list(record.values())])

        parser = subparsers.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        subject = "a saved index" + ", or a collection's folder" * (name != "tune")
        parser.add_argument("index", metavar="INDEX", help=subject)
        parser.add_argument("--labels", metavar="FILE", help="a labels file (INDEX.labels)")
        add_output(parser)
        parser.set_defaults(run=run)
        return parser

    parser = command("add", "add items to a saved index or a collection", _add)
    parser.add_argument("items", metavar="ITEMS", help="the vectors to add")
    parser.add_argument("--replace", action="store_true", help="replace items with the same ids")
    add_metadata_columns(parser)
    add_reading(parser)

    parser = command("remove", "remove items from a saved index or a collection", _remove)
    parser.add_argument("ids", metavar="FILE", help="their ids or labels, one to a line")
    parser.add_argument("--missing-ok", action="store_true", help="skip any that are not there")

    parser = command("tune", "calibrate a saved index on a new sample of queries", _tune)
    parser.add_argument("sample", metavar="SAMPLE", help="typical queries")
    add_reading(parser)


class _Saved:
    """An index and its labels, which are loaded and saved together."""

    def __init__(self, options: argparse.Namespace) -> None:
        from alsh.cli.inputs import require_destination
        from alsh.cli.labels import Labels, labels_path, load_labels

        self._path = options.index
        self.index = alsh.Index.load(self._path)
        held = Labels(options.labels) if options.labels else load_labels(self._path, strict=True)
        self.labels = {} if held is None else dict(held.pairs())
        self.columns = None if held is None else held.columns
        for path in self._path, labels_path(self._path):
            require_destination(path)

    def save(self) -> dict[str, Any]:
        """Write both, and describe them."""
        import numpy as np

        from alsh.cli.info import describe_index
        from alsh.cli.labels import save_labels
        from alsh.formats import Vectors

        ids = np.fromiter(self.labels, np.int64, len(self.labels))
        ids = ids[np.isin(ids, self.index.ids)]
        labels = [self.labels[id] for id in ids.tolist()]
        self.index.save(self._path)
        save_labels(self._path, Vectors(np.empty((len(ids), 0)), ids, labels or None, self.columns))
        return describe_index(self.index, len(labels))


def _add(options: argparse.Namespace) -> dict[str, Any]:
    import numpy as np

    from alsh.cli import collected
    from alsh.cli.inputs import read_queries

    if collected.is_collection(options.index):
        return collected.add(options)
    refuse_flags(options, ("metadata_columns",), "is for a collection")
    saved = _Saved(options)
    index = saved.index
    items = read_queries(options, options.items, index.dimensions, saved.columns, key="train")
    if items.ids is None:
        if options.replace:
            raise ValueError(f"{options.items} has no integer ids, by which --replace finds items")
        ids = index.add(items.values)
    else:
        ids = items.ids
        if not options.replace and len(taken := ids[np.isin(ids, index.ids)]):
            raise ValueError(f"{options.index} has the id {taken[0]} already; pass --replace")
        index.upsert(items.values, ids=ids)
    if items.labels is not None:
        saved.labels.update(zip(ids.tolist(), items.labels, strict=True))
    record = saved.save()
    numbered = f", with ids from {ids[0]}" * (items.ids is None)
    progress(options, f"stored {counted(len(ids), 'item')}{numbered}")
    return record


def _remove(options: argparse.Namespace) -> dict[str, Any]:
    import numpy as np

    from alsh.cli import collected
    from alsh.cli.listed import NO_LABELS, Lookup, one_column, read_listed

    if collected.is_collection(options.index):
        return collected.remove(options)
    saved = _Saved(options)
    listed = read_listed(options.ids, Lookup(saved.labels.items), NO_LABELS, options.missing_ok)
    ids, before = one_column(options.ids, listed), len(saved.index)
    if not options.missing_ok and len(unknown := ids[~np.isin(ids, saved.index.ids)]):
        raise ValueError(f"{options.index} has no id {unknown[0]}; pass --missing-ok to skip it")
    saved.index.remove(ids, missing_ok=True)
    record = saved.save()
    progress(options, f"removed {counted(before - len(saved.index), 'item')}")
    return record


def _tune(options: argparse.Namespace) -> dict[str, Any]:
    from alsh.cli.collected import is_collection
    from alsh.cli.inputs import read_queries

    if is_collection(options.index):
        raise ValueError(f"{options.index} is a collection, which takes no sample of queries")
    saved = _Saved(options)
    sample = read_queries(
        options, options.sample, saved.index.dimensions, saved.columns, key="learn"
    )
    progress(options, f"calibrating on {counted(len(sample.values), 'query')}")
    saved.index.tune(sample.values)
    return saved.save()
