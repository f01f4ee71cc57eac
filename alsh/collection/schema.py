"""The tables of a collection, and the migration of those of format 1."""

import json
from pathlib import Path

from alsh.collection.database import CHUNK, Database, Erasure, Position, Settings, checksum

APPLICATION_ID = int.from_bytes(b"alsh")
VERSION = 2

_ITEMS = (
    """CREATE TABLE items (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, metadata TEXT NOT NULL,
        checksum INTEGER
    )""",
    "CREATE TABLE vectors (number INTEGER PRIMARY KEY, vector BLOB NOT NULL)",
)
_OTHERS = (
    f"CREATE TABLE settings ({', '.join(Settings._fields)})",
    """CREATE TABLE commits (
        sequence INTEGER PRIMARY KEY, stamp INTEGER NOT NULL, number INTEGER NOT NULL,
        removed BLOB NOT NULL
    )""",
    "CREATE TABLE sample (vector BLOB PRIMARY KEY)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
)
_TABLES = {
    1: {"settings", "items", "vectors", "removals"},
    2: {"settings", "items", "vectors", "commits", "sample"},
}


def version_of(database: Database) -> int:
    """The format version, or 0 if there are no tables yet. Any other database is refused."""
    rows = database.rows(
        "SELECT name, application_id, user_version "
        "FROM sqlite_master, pragma_application_id, pragma_user_version"
    )
    if not rows:
        return 0
    _, application, version = rows[0]
    if application != APPLICATION_ID:
        raise ValueError(f"{database.name} is another program's database; expected a collection")
    if version > VERSION:
        raise ValueError(
            f"{database.name} has format version {version}, and this alsh reads up to version "
            f"{VERSION}; upgrade alsh"
        )
    database.require(version in _TABLES, f"it has format version {version}")
    for table in _TABLES[version] - {name for name, *_ in rows}:
        database.require(False, f"it has no table {table!r}")
    return int(version)


def create(database: Database, settings: Settings) -> None:
    """Make the tables, in a transaction that the caller has begun."""
    for statement in _ITEMS:
        database.rows(statement)
    _finish(database, settings, 0)


def migrate(database: Database, folder: Path) -> None:
    """Bring format 1 up to date, in a transaction that the caller has begun."""
    settings, last = database.settings(), database.position().number
    numbers = database.names(0)[0]
    database.rows("ALTER TABLE items ADD COLUMN checksum INTEGER")
    for start in range(0, len(numbers), CHUNK):
        items = database.items(numbers[start : start + CHUNK], settings.dimensions or 0)
        rows = zip(items.numbers.tolist(), items.ids, items.metadata, items.vectors, strict=True)
        sums = [(checksum(*row[:3], row[3].astype("<f4").tobytes()), row[0]) for row in rows]
        database.sqlite.executemany("UPDATE items SET checksum = ? WHERE number = ?", sums)
    removals = database.rows("SELECT 1 FROM removals LIMIT 1")
    settings = settings._replace(unerased=Erasure.VECTORS if removals else Erasure.METADATA)
    for table in ("settings", "fields", "removals"):
        database.rows(f"DROP TABLE IF EXISTS {table}")
    _finish(database, settings._replace(columns=_command_lines_columns(folder)), last)


def _command_lines_columns(folder: Path) -> tuple[str, ...] | None:
    """Beside format 1, the command line kept the names of the coordinates in a file."""
    try:
        names = json.loads((folder / "columns.json").read_bytes())
    except (FileNotFoundError, ValueError, RecursionError):
        return None
    return tuple(names) if type(names) is list and set(map(type, names)) == {str} else None


def _finish(database: Database, settings: Settings, last: int) -> None:
    for statement in _OTHERS:
        database.rows(statement)
    database.version = VERSION
    database.set_settings(settings)
    database.record(Position(0, 0, last).next(last, 0), b"")
