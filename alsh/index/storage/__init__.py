"""An index as the fields and arrays of a file, and back. docs/file-format.md lists them."""

from alsh.index.storage.loading import restore
from alsh.index.storage.saving import ON_DISK, contents

__all__ = ["ON_DISK", "contents", "restore"]
