"""What the manual shows: the names in its reference, and the flags on any of its pages."""

import argparse
import dataclasses
import inspect
import pkgutil
import re
from pathlib import Path

import alsh
from alsh import cli

DOCS = Path(alsh.__file__).parent.parent / "docs"
ENTRY = re.compile(r"^::: (\S+)(?:\n +options: .*members: \[(.*)\])?", re.MULTILINE)


def parameters(function):
    """Each parameter's name, kind and default."""
    return [
        [one.name, one.kind.name, None if one.default is one.empty else repr(one.default)]
        for one in inspect.signature(function).parameters.values()
    ]


def documented():
    """Each object by its path for users. A class, as a result, also by its name alone."""
    for path, members in ENTRY.findall((DOCS / "reference.md").read_text(encoding="utf-8")):
        value, name = pkgutil.resolve_name(path), path.rpartition(".")[2]
        if inspect.ismodule(value):
            for member in members.split(", ") if members else value.__all__:
                yield f"{path}.{member}", getattr(value, member)
        if name in alsh.__all__:
            yield f"alsh.{name}", value
        if inspect.isclass(value):
            yield name, value


def signatures():
    """The parameters of every documented function and method. A field or a property has None."""
    found = {}
    for path, value in documented():
        found[path] = parameters(value) if "." in path else None
        if not inspect.isclass(value):
            continue
        if dataclasses.is_dataclass(value):
            names = (field.name for field in dataclasses.fields(value))
            found |= {f"{path}.{name}": None for name in names if not name.startswith("_")}
        for owner in value.__mro__:
            for member in vars(owner) if owner.__module__.startswith("alsh") else ():
                if not member.startswith(("_", "set_")):
                    held = getattr(value, member)
                    found[f"{path}.{member}"] = parameters(held) if callable(held) else None
    return found


def flags(shown=False):
    """The choices and the default of each command's flags: all, or those `shown` in the manual."""
    commands = argparse.ArgumentParser().add_subparsers()
    for command in cli.SUBCOMMANDS:
        command.register(commands)
    manual = " ".join(page.read_text(encoding="utf-8") for page in DOCS.glob("*.md"))
    return {
        f"{name} {flag}": [list(action.choices or ()), repr(action.default)]
        for name, parser in commands.choices.items()
        for action in parser._actions
        for flag in action.option_strings
        if not shown or re.search(rf"(?<![\w-]){flag}(?![\w-])", manual)
    }
