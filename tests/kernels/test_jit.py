"""The cache of compiled kernels."""

import ast
import gc
import importlib.util
import logging
import os
import re
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from numba.core import config

from alsh.kernels import jit, reporting
from tests.support.processes import forking, run_python

TOY = "from alsh.kernels.jit import kernel\n@kernel\ndef answer():\n    return {}\n"


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    (path := tmp_path / "toy.py").write_text(TOY.format(41))
    return path


def run(path):
    """The kernel's answer in a module that is loaded afresh, and whether it was compiled."""
    jit._source_digest.cache_clear()
    spec = importlib.util.spec_from_file_location("toy", path)
    module = importlib.util.module_from_spec(spec)
    exec(compile(path.read_text(), path, "exec"), vars(module))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "toy", module)
        return module.answer(), bool(module.answer.stats.cache_misses)


def entries(path):
    return list(path.parent.rglob("*.kernel"))


def test_a_kernel_is_compiled_once_and_says_so(toy, caplog):
    for compiled in True, False:
        jit._announce.cache_clear()
        caplog.clear()
        with caplog.at_level(logging.WARNING, "alsh"):
            assert run(toy) == (41, compiled)
        assert ("compiling" in caplog.text) == compiled


def test_min_and_max_are_as_in_python(toy):
    calls = "min(2, 1.5), max(1, 3, 2), max(1.0, n), max(n, 1.0), min(-1, np.uint8(1))"
    toy.write_text("import numpy as np\nn = np.nan\n" + TOY.format(calls))
    np.testing.assert_equal(run(toy)[0], (1.5, 3, 1.0, np.nan, -1))


def test_a_compilation_reports_each_piece_and_leaves_the_collector_on(toy, monkeypatch):
    reports = []
    monkeypatch.setattr(reporting, "progress", lambda _: nullcontext(lambda *x: reports.append(x)))
    pieces = "@step\ndef inner():\n    return 1\n@step\ndef outer():\n    return inner()\n"
    toy.write_text("from alsh.kernels.jit import step\n" + pieces + TOY.format("outer()"))
    assert run(toy) == (1, True) and gc.isenabled()
    (name, first), (_, second) = reports
    assert name == "answer" and 0 < first < second < 1


def test_an_edit_replaces_the_cached_kernel(toy):
    run(toy)
    toy.write_text(TOY.format(42))
    assert run(toy) == (42, True) and len(entries(toy)) == 1


@pytest.mark.parametrize("callee", ["callee", "common/callee", "search/deeper/callee"])
def test_an_edit_to_an_imported_module_is_noticed(toy, monkeypatch, callee):
    monkeypatch.setattr(jit, "__file__", str(toy.with_name("jit.py")))
    toy.with_name("jit.py").write_text(f"from alsh.kernels.{callee.replace('/', '.')} import x")
    (path := toy.parent / f"{callee}.py").parent.mkdir(parents=True, exist_ok=True)
    for source, compiled in ("x = 1", True), ("x = 1", False), ("x = 2", True):
        path.write_text(source)
        assert run(toy) == (41, compiled)


def test_every_kernel_module_imports_the_others_in_the_form_that_the_cache_follows():
    for path in Path(jit.__file__).parent.rglob("*.py"):
        followed = jit._IMPORT.findall(path.read_bytes())
        imports = [
            line
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
            if isinstance(node, ast.Import | ast.ImportFrom)
            and re.match(r"from \.|.*\bkernels\b", line := ast.unparse(node))
        ]
        assert len(imports) == len(followed), path
        assert jit._source_digest(path)  # which raises if one of them names a folder


def test_changed_flags_are_noticed(toy, monkeypatch):
    run(toy)
    monkeypatch.setattr(config, "BOUNDSCHECK", not config.BOUNDSCHECK)
    assert run(toy) == (41, True)


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:-9], lambda data: data[:999] + bytes(99) + data[1098:]],
)
def test_a_damaged_cache_is_compiled_again_and_mended(toy, damage):
    run(toy)
    (entry,) = entries(toy)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [run(toy), run(toy)] == [(41, True), (41, False)]


def test_a_full_disk_leaves_nothing_behind(toy, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert run(toy) == (41, True) and not list(toy.parent.glob("__pycache__/*"))


def test_an_index_works_where_nothing_can_be_written(toy):
    """Permissions do not bind root, so an audit hook refuses every write."""
    script = (
        "import os, sys\n"
        "def refuse(event, arguments):\n"
        "    opening = event == 'open' and arguments[2] & (os.O_WRONLY | os.O_RDWR)\n"
        "    if event == 'os.mkdir' or opening:\n"
        "        raise PermissionError(30, 'Read-only file system')\n"
        "sys.addaudithook(refuse)\n"
        "import alsh, toy\n"
        "print(toy.answer(), *alsh.Index.build([[1, 0], [10, 1]]).search([1, 0], 2)[1])"
    )
    child = run_python(script, toy.parent)
    assert child.stdout.split() == ["41", "1", "0"] and "compiling" in child.stderr
    assert entries(toy) == []


def test_a_second_process_builds_and_scans_without_compiling():
    script = (
        "import alsh\n"
        "from numba.core import event\n"
        "from alsh.index.search.scan import Scan\n"
        "from alsh.synthetic import synthetic_workload\n"
        "with event.install_recorder('numba:compile') as compiled:\n"
        "    data = synthetic_workload(50_000, 32, queries=50, sample=1000)\n"
        "    index = alsh.Index.build(data.items, queries=data.sample)\n"
        "    scans, search = set(), Scan.run\n"
        "    Scan.run = lambda *given: scans.add(given[1].size // 32) or search(*given)\n"
        "    index.search(data.queries[0]), index.search(data.queries, threads=1)\n"
        "print(len(compiled.buffer), {1, 50} <= scans)"
    )
    child = run_python(script)
    if "compiling" in child.stderr:
        child = run_python(script)
    assert child.stdout.split() == ["0", "True"] and child.stderr == ""


@pytest.mark.parametrize("chosen", ["", "chosen"])
def test_a_cache_that_cannot_be_written_is_still_read(toy, monkeypatch, chosen):
    def refuse(*_, **__):
        raise PermissionError(30, "Read-only file system")

    monkeypatch.setattr(config, "CACHE_DIR", chosen and str(toy.parent / chosen))
    run(toy)
    assert entries(toy)[0].relative_to(toy.parent).parts[0] == (chosen or "__pycache__")
    for name in "mkdir", "open", "replace":
        monkeypatch.setattr(os, name, refuse)
    assert run(toy) == (41, False)


def test_numbas_own_cache_serves_if_its_private_names_change(toy, monkeypatch):
    monkeypatch.setattr("numba.core.caching.NullCache.load_overload", lambda self, a, b, c: None)
    assert [run(toy), run(toy)] == [(41, True), (41, False)]
    assert not entries(toy) and list(toy.parent.rglob("*.nbi"))


INTERRUPTING = """
from collections import namedtuple
import numba, numpy as np
from alsh.kernels.jit import kernel, step

Pair = namedtuple("Pair", "first second")
send = numba.types.ExternalFunction("raise", numba.int32(numba.int32))

@step
def signal(number):
    if number:
        send(number)

@kernel
def results(number):
    signal(number)
    return np.ones(1), Pair(np.ones(2), 3)
"""


@pytest.mark.skipif(os.name != "posix", reason="the kernel calls the C library's raise")
def test_ctrl_c_in_a_kernel_is_a_keyboard_interrupt_even_with_the_jit_disabled(toy):
    toy.write_text(INTERRUPTING)
    script = (
        "import numba, signal, toy\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "print(toy.results(0), hasattr(numba.njit(lambda: 0), 'py_func'))\n"
        "try:\n"
        "    toy.results(int(signal.SIGINT)), toy.results(0)\n"
        "except KeyboardInterrupt:\n"
        "    print('interrupted', len(toy.results.stats.cache_hits))"
    )
    results = "(array([1.]), Pair(first=array([1., 1.]), second=3))"
    compiled, cached = (run_python(script, toy.parent, NUMBA_DISABLE_JIT=off) for off in "10")
    assert compiled.stdout == f"{results} False\ninterrupted 0\n"
    assert cached.stdout == f"{results} True\ninterrupted 1\n"


@forking
def test_a_fork_waits_for_another_threads_compilation(toy):
    script = (
        "import os, signal, threading, toy\n"
        "from numba.core.compiler_lock import global_compiler_lock\n"
        "held, forking = threading.Event(), threading.Event()\n"
        "def compile():\n"
        "    with global_compiler_lock:\n"
        "        held.set(), forking.wait(), toy.answer()\n"
        "os.register_at_fork(before=forking.set)\n"
        "threading.Thread(target=compile).start(), held.wait()\n"
        "if not os.fork():\n"
        "    signal.alarm(100)\n"
        "    os._exit(toy.answer.compile(())())\n"
        "print(os.waitstatus_to_exitcode(os.wait()[1]))"
    )
    assert run_python(script, toy.parent).stdout == "41\n"
