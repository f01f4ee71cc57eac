"""A folder, a glob or a list of files that together hold one matrix."""

import glob
import mmap
import os
import re
import tempfile
from collections.abc import Iterable, Sequence

import numpy as np

from alsh.formats.files import ALIASES, FORMATS
from alsh.formats.guards import BATCH_BYTES, as_file, suffix_of
from alsh.support.atomic import FilePath
from alsh.support.buffers import mapped
from alsh.support.checks import Array

Source = FilePath | Sequence[FilePath]


def list_files(source: Source, format: str | None = None) -> list[str]:
    """The files of a source. Names that differ only in numbers go by those: part-2, part-10."""
    if not isinstance(source, str | os.PathLike):
        files = [name for one in source for name in list_files(one, format)]
    elif os.path.isdir(name := os.fsdecode(source)):
        files = _in_folder(name, format)
    elif os.path.exists(name) or not (files := sorted(glob.glob(name, recursive=True))):
        return [as_file(name)]
    if not files:
        raise ValueError("path names no file; expected at least one")
    stems = [re.sub("[0-9]+", "0", file) for file in files]
    first = {stem: place for place, stem in reversed(list(enumerate(stems)))}
    numbers = (list(map(int, re.findall("[0-9]+", file))) for file in files)
    return [file for *_, file in sorted(zip(map(first.get, stems), numbers, files, strict=True))]


def is_pattern(source: Source) -> bool:
    """Whether a source has a folder or a glob, which gives shards however few it finds."""
    return not all(
        map(os.path.isfile, [source] if isinstance(source, str | os.PathLike) else source)
    )


def _in_folder(folder: str, format: str | None) -> list[str]:
    """Spark's _SUCCESS, hidden files and a README are no shards."""
    names = sorted(name for name in os.listdir(folder) if not name.startswith((".", "_")))
    kinds = {name: ALIASES.get(suffix_of(name), suffix_of(name)) for name in names}
    found = set(kinds.values()) & {format} or set(kinds.values()) & {"npy", "parquet"}
    if len(found := found or set(kinds.values()) & set(FORMATS)) != 1:
        raise ValueError(
            f"{folder} is a folder with {' and '.join(sorted(found)) or 'no'} shards; name them "
            f"with a glob, such as '{os.path.join(folder, '**', '*.parquet')}'"
        )
    return [os.path.join(folder, name) for name in names if kinds[name] in found]


def stack_on_disk(blocks: Iterable[Array], beside: str) -> Array:
    """Rows as one mapped float32 matrix, in a file without a name, beside another if it can be."""
    folder, width = os.path.dirname(os.path.abspath(beside)), 0
    folder = folder if os.access(folder, os.W_OK) else tempfile.gettempdir()
    with tempfile.TemporaryFile(dir=folder) as file:
        for block in blocks:
            step = 1 + BATCH_BYTES // (4 * (width := block.shape[1]))
            for start in range(0, len(block), step):
                file.write(np.ascontiguousarray(block[start : start + step], np.float32).data)
        file.flush()
        return mapped(file, folder, mmap.ACCESS_READ).view(np.float32).reshape(-1, width)
