import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alsh.cli.output import as_spreadsheet_text, write_rows


def written(rows, format):
    file = io.StringIO(newline="")
    write_rows(file, ["a", "b"], rows, format)
    return file.getvalue()


@pytest.mark.parametrize(
    "label",
    ["=1+1", "+44", "-x", "@a", "\tx", " =A1", "＝A1", "007", "1e5", "1.50", "1,5", "3/4", "1-2"]
    + ["12:30", "5%", "$5", "(5)", "SEPT2", "1 March", "TRUE", "#N/A", "123456789012", "9 pm"],
)
def test_labels_that_a_spreadsheet_would_change_are_marked_as_text(label):
    assert as_spreadsheet_text(label) == "'" + label


@pytest.mark.parametrize("label", ["pear", "31", "0", "Heat (1995)", "may", "e5", "a=b", "表", ""])
def test_other_labels_are_left_alone(label):
    assert as_spreadsheet_text(label) == label


def test_numbers_stay_numbers():
    rows = [(np.int64(2**63 - 1), np.float32(-0.1)), (None, np.nan)]
    assert written(rows, "csv") == "a,b\n9223372036854775807,-0.1\n,\n"
    assert (
        written(rows, "jsonl") == '{"a": 9223372036854775807, "b": -0.1}\n{"a": null, "b": null}\n'
    )


@given(st.lists(st.text(st.sampled_from('a1=,"\r\n\u2028 é')), max_size=4))
def test_any_label_survives(labels):
    rows = [(label, 1) for label in labels]
    assert [json.loads(line)["a"] for line in written(rows, "jsonl").splitlines()] == labels
    cells = list(csv.reader(io.StringIO(written(rows, "csv"), newline="")))
    assert [row[0].removeprefix("'") for row in cells[1:]] == labels
