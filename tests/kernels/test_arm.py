"""The kernels come out as NEON code, and give the same results under emulation."""

import re
from collections import Counter
from functools import cache, partial

import numpy as np
import pytest

from alsh.index.search.efforts import Setting
from alsh.index.search.exclusions import NO_EXCLUSIONS
from alsh.index.search.workspace import Needs, workspaces
from alsh.kernels.search.search import search_blocks
from tests.index.helpers import assert_same
from tests.kernels import arm
from tests.kernels.common import test_lanes
from tests.kernels.search.cases import built, random_queries

emulated = pytest.mark.skipif(
    not (arm.COMPILER and arm.EMULATOR), reason="needs gcc-aarch64-linux-gnu and qemu-user-static"
)
# For each operation, the instructions that 128 bits at a time call for.
WANTED = {
    ("marked", ""): {"tbl": 4, "bsl|bit|bif": 4},
    ("adders", ""): {"bsl|bit|bif": 4},
    ("pair_products", ""): {"smlal2?": 4},
    ("byte_products", ""): {"smull2?|smlal2?": 4},
    ("byte_products", "+dotprod"): {"sdot": 2},
    ("halves", ""): {"fcvtl2?": 4},
}


@cache
def operations(features):
    names = [name for name, own in WANTED if own == features]
    kernels = (f"{test_lanes.__name__}:{name}" for name in names)
    return dict(zip(names, arm.assemblies(features, *kernels), strict=True))


@pytest.mark.parametrize(("name", "features"), WANTED)
def test_an_operation_has_its_vector_instructions(name, features):
    counts = Counter(re.findall(r"^\t(\w+)\t.*\bv\d+\.", operations(features)[name], re.MULTILINE))
    for pattern, least in WANTED[name, features].items():
        assert sum(counts[one] for one in counts if re.fullmatch(pattern, one)) >= least, counts


@emulated
@pytest.mark.parametrize(("name", "features"), WANTED)
def test_an_operation_matches_its_twin(name, features, tmp_path):
    run = partial(arm.emulate, operations(features)[name], tmp_path)
    test_lanes.CHECKS[name][1](run, np.random.default_rng(0))


@emulated
def test_a_search_gives_the_same_bits_as_on_this_processor(tmp_path):
    (assembly,) = arm.assemblies("+dotprod", "alsh.kernels.search.search:search_blocks")
    assert "smlal" in assembly and "sdot" in assembly
    queries = random_queries(0, 23)
    for state in (
        built(0, store=None),
        built(0, store="int8"),
        built(1, store="float16"),
        built(1, walks=True),
        built(2, walks=True),
        built(2, certified=True),
    ):
        layout, effort = state.scanner.layout, Setting.uniform(0.3, 0, 2, 2).effort(30, 30)
        work, results = workspaces.meeting(Needs.of(layout, 30)), []
        for kernel in search_blocks, partial(arm.emulate, assembly, tmp_path):
            results.append((np.zeros((23, 30), np.float32), np.zeros((23, 30), np.int64)))
            given = layout, effort, state.scanner.admitted(), work, queries, len(queries)
            kernel(*given, *NO_EXCLUSIONS, *results[-1])
        assert_same(*results)
