import copy
import errno
import os
import pickle
import signal
import stat
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from alsh.support.archive import DTYPES, archive_kind, load_archive, save_archive
from alsh.support.saving import Saveable
from tests.support.fuzzing import fuzz_loader, join, seal, split

FIELDS = {"count": np.int64(3), "metric": "ip", "store": None, "scale": 0.1}
ARRAYS = {"ids": np.array([5, 2**32 + 1, 7]), "vectors": np.arange(6, dtype="f4").reshape(3, 2)}

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")
either_way = pytest.mark.parametrize("mmap", [False, True])


class Toy(Saveable):
    _KIND = "Toy"
    _LAZY = ("vectors",)

    def __init__(self, ids, vectors):
        self.ids, self.vectors = ids, vectors

    def _to_archive(self):
        return FIELDS, {"ids": self.ids, "vectors": self.vectors}

    @classmethod
    def _from_archive(cls, archive):
        count = archive.integer("count", 0, 100)
        archive.choice("metric", ("ip", "l2"))
        archive.real("scale", 0)
        vectors = archive.array("vectors", np.float32, (count, None), finite=True)
        return cls(archive.array("ids", np.int64, (count,)), vectors)


@pytest.fixture
def path(tmp_path):
    save_archive(tmp_path / "索引 ファイル.alsh", "Toy", FIELDS, ARRAYS)
    return tmp_path / "索引 ファイル.alsh"


@either_way
def test_arrays_of_every_dtype_and_layout_come_back_aligned(tmp_path, mmap):
    grid = np.arange(60).reshape(3, 4, 5)
    arrays = {dtype: (grid % 7).astype(dtype) for dtype in DTYPES}
    arrays |= {"strided": grid.T[::2], "swapped": grid.astype(">i4"), "scalar": np.array(2.5)}
    arrays |= {"none": np.zeros((0, 9), np.float16)}
    save_archive(tmp_path / "a", "Any", {}, arrays)
    archive = load_archive(tmp_path / "a", "Any", mmap=mmap)
    for name, array in arrays.items():
        loaded = archive.array(name, array.dtype.name, array.shape)
        np.testing.assert_array_equal(loaded, array)
        assert loaded.flags.writeable and loaded.flags.c_contiguous
        assert loaded.size == 0 or loaded.ctypes.data % 64 == 0


def test_the_bytes_are_as_documented(path):
    header, parts = split(path.read_bytes())
    assert header["kind"] == archive_kind(path) == "Toy"
    assert header["fields"] == FIELDS
    assert parts == [array.tobytes() for array in ARRAYS.values()]
    assert join(header, parts) == path.read_bytes()


def test_accessors_return_what_was_saved(path):
    archive = load_archive(path, "Toy")
    assert archive.integer("count", 3, 3) == 3
    assert archive.real("scale") == 0.1
    assert archive.choice("store", ("float32", None)) is None
    assert archive.has("ids") and archive.has("store") and not archive.has("other")


@pytest.mark.parametrize(
    ("call", "arguments", "cause"),
    [
        ("integer", ("count", 0, 2), "'count' is 3; expected an integer from 0 to 2"),
        ("integer", ("scale", 0, 2), "'scale' is 0.1; expected an integer"),
        ("integer", ("other", 0, 2), "no field 'other'"),
        ("real", ("scale", 1, 2), "'scale' is 0.1; expected 1 to 2"),
        ("real", ("metric",), "'metric' is 'ip'"),
        ("choice", ("metric", ("l2", None)), "expected one of 'l2', None"),
        ("array", ("other", "f4", ()), "no array 'other'"),
        ("array", ("ids", "i4", (3,)), "expected int32"),
        ("array", ("vectors", "f4", (None, 3)), r"expected float32 of shape \(any, 3\)"),
        ("array", ("vectors", "f4", (None,)), r"of shape \(3, 2\)"),
        ("require", (False, "the cells overlap"), "is damaged: the cells overlap"),
    ],
)
def test_accessors_refuse(path, call, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        getattr(load_archive(path, "Toy"), call)(*arguments)


@either_way
def test_every_altered_byte_and_every_truncation_is_refused(path, mmap):
    data = path.read_bytes()
    for at in range(len(data)):
        altered = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
        for spoilt, cause in (altered, path.name), (data[:at], "truncated" if at else "empty"):
            path.unlink()  # rewriting in place would wait for the disk
            path.write_bytes(spoilt)
            with pytest.raises(ValueError, match=cause):
                load_archive(path, "Toy", mmap=mmap)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: join(*split(data), version=4), "version 4.*upgrade alsh"),
        (lambda data: data + bytes(64), "64 bytes more"),
        (lambda data: pickle.dumps(ARRAYS), "not an alsh file"),
        (lambda data: seal(b"[" * 100_000), "malformed"),
        (lambda data: seal(b"[]"), "malformed"),
        (lambda data: seal(b'{"kind": "Index", "fields": {}, "arrays": []}'), "'Index'; expected"),
    ],
)
def test_refusals_name_their_cause(path, change, cause):
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ValueError, match=cause):
        load_archive(path, "Toy")


@pytest.mark.parametrize("dtype", ["object", "V8", "bool"])
def test_no_array_holds_objects_or_impossible_truths(path, dtype):
    header, parts = split(path.read_bytes())
    header["arrays"][0]["dtype"] = dtype
    path.write_bytes(join(header, parts))
    with pytest.raises(ValueError, match="is damaged"):
        load_archive(path, "Toy")


@either_way
def test_a_claimed_terabyte_is_refused_before_any_allocation(path, mmap):
    header, parts = split(path.read_bytes())
    header["arrays"][1]["shape"] = [2**37, 2]
    path.write_bytes(join(header, parts))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="truncated.*expected 1,099,511,6"):
            load_archive(path, "Toy", mmap=mmap, lazy=("vectors",))
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_only_a_mapped_load_skips_the_lazy_arrays(path):
    data = bytearray(path.read_bytes())
    data[-64:-60] = np.float32("nan").tobytes()
    path.write_bytes(data)
    assert np.isnan(Toy.load(path, mmap=True).vectors[0, 0])
    with pytest.raises(ValueError, match="'vectors' fails its checksum"):
        Toy.load(path)
    path.write_bytes(join(*split(data)))
    with pytest.raises(ValueError, match="'vectors' holds NaN"):
        Toy.load(path)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a sparse file and lazy reservation")
def test_a_file_larger_than_memory_opens_unread(path):
    header, parts = split(path.read_bytes())
    header["arrays"][1]["shape"] = [3, 2**34]
    path.write_bytes(join(header, [parts[0], b""]))
    os.truncate(path, path.stat().st_size + 3 * 2**36)
    try:
        assert Toy.load(path, mmap=True).vectors[2, -1] == 0
    finally:
        path.unlink()


@posix
def test_a_mapping_never_changes_its_file_and_outlives_it(path):
    before, toy = path.read_bytes(), Toy.load(path, mmap=True)
    toy.ids[0] = 99
    assert path.read_bytes() == before
    toy.save(path)
    assert Toy.load(path).ids[0] == 99
    path.unlink()
    np.testing.assert_array_equal(toy.vectors, ARRAYS["vectors"])


def test_pickles_and_copies_are_independent(path):
    toy = Toy.load(path, mmap=True)
    for other in (pickle.loads(pickle.dumps(toy)), copy.deepcopy(toy)):
        np.testing.assert_array_equal(other.vectors, toy.vectors)
        assert not np.shares_memory(other.vectors, toy.vectors)


def test_fuzz(path):
    fuzz_loader(path, Toy.load, lambda toy: toy.vectors[toy.ids.argsort()], rounds=600)


def save_in_child(path, setup):
    script = (
        "import os, resource, signal, sys, numpy\n"
        "from alsh.support.archive import save_archive\n"
        f"{setup}\n"
        "save_archive(sys.argv[1], 'Toy', {}, {'big': numpy.ones(100_000)})"
    )
    return subprocess.run([sys.executable, "-B", "-c", script, path], capture_output=True)


@posix
def test_running_out_of_room_leaves_the_old_file_and_nothing_else(path):
    before = path.read_bytes()
    child = save_in_child(path, "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))")
    assert f"[Errno {errno.EFBIG}]".encode() in child.stderr
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


@posix
def test_a_kill_during_save_leaves_the_old_file(path):
    before = path.read_bytes()
    child = save_in_child(path, "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)")
    assert child.returncode == -signal.SIGKILL
    assert path.read_bytes() == before


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_a_failed_sync_leaves_the_old_file_and_nothing_else(path, monkeypatch, failure):
    def fail(descriptor):
        raise failure

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        save_archive(path, "Other", {}, {})
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


@posix
def test_the_file_is_synced_before_it_is_renamed_and_the_folder_after(path, monkeypatch):
    seen = []

    def note(descriptor):
        seen.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), archive_kind(path)))

    monkeypatch.setattr(os, "fsync", note)
    save_archive(path, "Other", {}, {})
    assert seen == [(False, "Toy"), (True, "Other")]


@posix
def test_saving_follows_links_and_keeps_permissions(path):
    link = path.with_name("l" * 255)
    link.symlink_to(path)
    path.chmod(0o600)
    save_archive(link, "Other", {}, {})
    assert link.is_symlink() and archive_kind(path) == "Other"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@posix
def test_bad_destinations_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent/index"):
        save_archive(tmp_path / "absent" / "index", "Toy", {}, {})
    with pytest.raises(IsADirectoryError):
        save_archive(tmp_path, "Toy", {}, {})
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="expected a regular file"):
        save_archive(tmp_path / "pipe", "Toy", {}, {})
