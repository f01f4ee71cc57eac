import errno
import os

import pytest

from alsh.support import buffers


def unsupported(*_):
    raise OSError(errno.ENOTSUP, "not supported")


@pytest.mark.skipif(os.name != "posix", reason="counts blocks")
@pytest.mark.parametrize("system", ["this one", "macOS", "a file system that cannot reserve"])
def test_a_scratch_file_has_its_blocks_before_it_is_mapped(tmp_path, monkeypatch, system):
    if system == "macOS":
        monkeypatch.delattr(os, "posix_fallocate", raising=False)
    elif system != "this one":
        monkeypatch.setattr(os, "posix_fallocate", unsupported, raising=False)
    with open(tmp_path / "scratch", "w+b") as file:
        buffers._reserve(file, size := 2**21 + 5)
        status = os.fstat(file.fileno())
    assert status.st_size == size and 512 * status.st_blocks >= size
