"""`save`, `load` and pickling, for every class that has them."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Self

from alsh.support.archive import (
    Archive,
    Unread,
    archive_from_bytes,
    archive_to_bytes,
    load_archive,
    save_archive,
)
from alsh.support.atomic import FilePath
from alsh.support.checks import Array, as_flag

Contents = tuple[dict[str, Any], dict[str, Array]]


class Saveable:
    """A class names its `_KIND` and defines `_to_archive` (or `_saving`) and `_from_archive`.

    A pickle holds the bytes of the file, so it is checked, and stays readable, in the same way.
    """

    _KIND: ClassVar[str]
    _LAZY: ClassVar[tuple[str, ...]] = ()  # the arrays that `mmap=True` leaves unread
    _SHARED: ClassVar[tuple[str, ...]] = ()  # those that it maps read-only
    _unread = Unread("", {})

    def _to_archive(self) -> Contents:
        """The fields and the arrays to save."""
        raise NotImplementedError

    @classmethod
    def _from_archive(cls, archive: Archive) -> Self:
        """The object again, after checking all that its methods rely on."""
        raise NotImplementedError

    def _saving(self) -> AbstractContextManager[Contents]:
        """The contents, while they are written. A mutable class defines this, to hold its lock."""
        return nullcontext(self._to_archive())

    def save(self, path: FilePath) -> None:
        """Write this object to a file. If that fails, the file stays as it was.

        What `load(mmap=True)` left unread is verified first, so that damage gets no new checksum.
        """
        self._unread.verify()
        with self._saving() as contents:
            save_archive(path, self._KIND, *contents)

    @classmethod
    def load(cls, path: FilePath, *, mmap: bool = False) -> Self:
        """Read what `save` wrote. A damaged, truncated or newer file raises `ValueError`.

        With `mmap` the file is mapped, so processes share it, and its bulk is neither read nor
        verified on opening.
        """
        mmap = as_flag(mmap, "mmap")
        archive = load_archive(path, cls._KIND, mmap=mmap, lazy=cls._LAZY, shared=cls._SHARED)
        loaded = cls._from_archive(archive)
        object.__setattr__(loaded, "_unread", archive.unread)  # some classes are frozen
        return loaded

    def __reduce__(self) -> tuple[Any, ...]:
        self._unread.verify()
        with self._saving() as contents:
            return _unpickle, (type(self), archive_to_bytes(self._KIND, *contents))


def _unpickle(cls: type[Saveable], data: bytes) -> Saveable:
    """Pickles refer to this function by its module and name, so neither may change."""
    return cls._from_archive(archive_from_bytes(data, cls._KIND))
