"""`python -m bench` lists the benchmarks, and `python -m bench NAME ...` runs one.

A benchmark is a module of this folder that defines `arguments(parser)` and `run(options)`. The
first line of its docstring is its entry in the list, and the whole is its `--help`.
"""

import argparse
import ast
import importlib
import os
import sys
from pathlib import Path

from bench import harness


def benchmarks():
    """Each benchmark's docstring, by name. Nothing is imported, so no peer need be installed."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("[a-z]*.py")):
        module = ast.parse(path.read_text(encoding="utf-8"))
        if {"arguments", "run"} <= {getattr(node, "name", None) for node in module.body}:
            found[path.stem] = ast.get_docstring(module)
    return found


def parser_for(name):
    module = importlib.import_module(f"bench.{name}")
    parser = argparse.ArgumentParser(
        f"python -m bench {name}",
        description=module.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    module.arguments(parser)
    parser.set_defaults(run=module.run)
    add = parser.add_argument_group("options of every benchmark").add_argument
    add("--data", type=Path, default=harness.data_folder(), help="sources (default: $ALSH_DATA)")
    add("--results", type=Path, default=harness.cache_folder() / "results", help="for JSON files")
    add("--cpu-time", action="store_true", help="time by the processor, on a busy machine")
    return parser


def main(words):
    known = benchmarks()
    if not words or words[0] not in known:
        print("usage: python -m bench NAME [--help] ...\n")
        for name, text in known.items():
            print(f"  {name:<18}{text.splitlines()[0]}")
        return 0 if words in ([], ["-h"], ["--help"]) else f"\nno benchmark is named {words[0]}"
    options = parser_for(words[0]).parse_args(words[1:])
    # Through the environment, these also reach the processes that a benchmark starts.
    os.environ["ALSH_DATA"] = str(options.data)
    if options.cpu_time:
        os.environ[harness.CPU_TIME] = "1"
    print(", ".join(f"{name} {value}" for name, value in harness.machine().items()), end="\n\n")
    options.run(options)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
