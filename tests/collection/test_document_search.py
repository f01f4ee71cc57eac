"""The example of document search, with counts of letters in place of its encoder."""

import json
import runpy
import string
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "document_search.py"


def test_texts_are_encoded_once_and_found_after_a_restart(tmp_path, capsys):
    example, encoded = runpy.run_path(str(EXAMPLE)), []

    def encode(texts):
        encoded.extend(texts)
        return [[text.count(letter) for letter in string.ascii_lowercase] for text in texts]

    records = [{"id": 1, "text": "pear", "year": 1990}, {"text": "fig", "year": 2010}]
    for text in "lime", "peas":
        lines = map(json.dumps, [*records, {"id": "x", "text": text, "year": 2020}])
        (tmp_path / "texts.jsonl").write_text("\n".join(lines))
        example["add"](tmp_path / "docs", tmp_path / "texts.jsonl", encode)
    assert encoded == ["pear", "fig", "lime", "peas"]
    example["ask"](tmp_path / "docs", "reap", {"year": {"$gt": 2000}}, 1, encode)
    assert capsys.readouterr().out.splitlines() == [
        "3 texts, 3 of them new",
        "3 texts, 0 of them new",
        '0.75 x {"year": 2020} peas',
    ]
