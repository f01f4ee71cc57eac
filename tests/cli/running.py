"""Run the command in this process, and parse what it prints."""

import csv
import io
import json

from alsh.cli import main


def rows(capsys, *arguments):
    """The rows of a command that succeeds, as dicts."""
    status = main(list(map(str, arguments)))
    out, err = capsys.readouterr()
    assert status == 0, err
    assert all(line.startswith("alsh: ") for line in err.splitlines())
    if "jsonl" in arguments:
        return [json.loads(line) for line in out.splitlines()]
    return list(csv.DictReader(io.StringIO(out, newline="")))


def refusal(capsys, *arguments):
    """The one line of a command that fails."""
    assert main([*map(str, arguments), "--quiet"]) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1) and err.startswith("alsh: error: ")
    return err
