"""No column is loaded that was meant to be left out, and none is left out that could be data."""

import re

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from airsql.errors import AirsqlError
from airsql.files import inputs
from tests.support.files import load

PEOPLE = {"id": pa.int64(), "name": pa.string()}
PAYMENTS = {
    "t.jsonl": '{"id": 1}\n{"id": 2, "card_no": "4111"}\n',
    "t.json": '[{"id": 1, "card_no": "4111"}]',
    "by_column.json": '{"id": {"0": 1}, "card_no": {"0": "4111"}}',
}


@pytest.mark.parametrize("name", PAYMENTS)
@pytest.mark.parametrize("new_name", [None, "token"])
@pytest.mark.parametrize("types", [None, {"id": pa.int64(), "card_no": pa.string()}])
async def test_a_misspelt_key_of_json_is_refused(saved, name, new_name, types):
    with pytest.raises(AirsqlError, match=r"has 'card', but .*'card_no'.* '\?card'"):
        await load(saved(PAYMENTS[name], name), types, columns={"card": new_name})


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("t.jsonl", '{"No": 1, "Card": "4111", "Who": "Ana"}', {"id": [1], "name": ["Ana"]}),
        ("t.jsonl", '{"No": 1}', {"id": [1]}),
        ("t.csv", "No,Card,Who\n1,4111,Ana\n", {"id": [1], "name": ["Ana"]}),
        ("t.csv", "No\n1\n", {"id": [1]}),
        ("t.csv", "No,?card\n1,4111\n", {"id": [1]}),
    ],
)
async def test_a_key_that_is_marked_may_be_absent(saved, name, content, expected):
    loaded = await load(saved(content, name), PEOPLE, columns={"no": "id", "?card": None, "?who": "name"})
    assert loaded.to_pydict() == expected


async def test_an_empty_file_needs_no_key_and_one_file_of_several_is_enough(saved):
    path = saved("", "a.jsonl")
    assert not await load(path, PEOPLE, columns={"card": None})
    saved('{"id": 1}', "b.jsonl"), saved('{"id": 2, "card": "4111"}', "c.jsonl")
    loaded = await load(path.with_name("*.jsonl"), PEOPLE, columns={"card": None})
    assert loaded.to_pydict() == {"id": [1, 2]}


@pytest.fixture(params=["csv", "xlsx"])
def indexed(request, tmp_path, monkeypatch):
    """Saves a name for each label, with the labels in a first column that has no name."""
    monkeypatch.setattr(inputs, "BLOCK_BYTES", 512)
    monkeypatch.setattr("airsql.files.formats.xlsx_reader._BLOCK_CELLS", 50)

    def save(labels):
        path, rows = tmp_path / f"t.{request.param}", [["", "name"], *([label, "Ana"] for label in labels)]
        if request.param == "csv":
            path.write_text("".join(f"{label},{name}\n" for label, name in rows))
        else:
            book = openpyxl.Workbook()
            for row in rows:
                book.active.append(row)
            book.save(path)
        return path

    return save


@pytest.mark.parametrize(
    ("labels", "types"),
    [
        ([4711, 815], PEOPLE),
        ([2, 3], PEOPLE),
        ([1, 3], PEOPLE),
        ([*range(1, 200), 4711], PEOPLE),
        ([*range(200), 4711], None),
        ([*range(200), 0], None),
    ],
)
async def test_a_first_column_that_does_not_count_the_rows_is_asked_about(indexed, labels, types):
    path = indexed(labels)
    with pytest.raises(AirsqlError, match=r"columns=\{'#1': 'id'\}.*columns=\{'#1': None\}"):
        await load(path, types)
    assert (await load(path, types, columns={"#1": "id"}))["id"].to_pylist() == labels
    assert (await load(path, types, columns={"#1": None})).column_names == ["name"]


@pytest.mark.parametrize("types", [PEOPLE, None])
@pytest.mark.parametrize("first", [0, 1])
async def test_a_first_column_that_counts_every_row_is_passed_over(indexed, types, first):
    assert (await load(indexed(range(first, first + 200)), types)).to_pydict() == {"name": ["Ana"] * 200}


async def test_codes_with_leading_zeros_are_no_row_numbers(indexed):
    assert (await load(indexed(["001", "002"])))["column_1"].to_pylist() == ["001", "002"]


async def test_the_question_keeps_the_columns_that_were_given(indexed):
    with pytest.raises(AirsqlError, match=re.escape("columns={'name': None, '#1': 'id'}")):
        await load(indexed([4711]), PEOPLE, columns={"name": None})


@pytest.mark.parametrize("labels", [[4711, 815], [0, 1]])
async def test_the_index_of_json_columns_is_loaded_or_left_out_as_told(saved, labels):
    path = saved(pd.DataFrame({"name": ["Ana", "Bo"]}, index=labels).to_json(), "t.json")
    if labels[0]:
        with pytest.raises(AirsqlError, match=r"columns=\{'column_1': 'id'\}.*columns=\{'column_1': None\}"):
            await load(path, PEOPLE, format="json_columns")
    loaded = await load(path, PEOPLE, format="json_columns", columns={"column_1": "id"})
    assert loaded.to_pydict() == {"id": labels, "name": ["Ana", "Bo"]}
    loaded = await load(path, PEOPLE, format="json_columns", columns={"column_1": None})
    assert loaded.column_names == ["name"]
