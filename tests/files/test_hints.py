"""Rows that are not data, and values that do not fit. The options that an error names load the file."""

import ast
import csv
import datetime as dt
import io
import json
import re
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airsql.errors import AirsqlError
from airsql.files import inputs
from tests.support.files import load

SALES = {"shop": pa.string(), "n": pa.int64()}
N = {"n": pa.int64()}


async def following(path, hint, types=None):
    """Load a file with the options that its refusal names."""
    with pytest.raises(AirsqlError, match=re.escape(hint)):
        await load(path, types)
    call = ast.parse(f"File({hint})", mode="eval").body
    return await load(path, types, **{word.arg: ast.literal_eval(word.value) for word in call.keywords})


@pytest.fixture(params=["csv", "xlsx"])
def table_file(request, saved, tmp_path):
    def save(text):
        if request.param != "xlsx":
            return saved(text)
        book = openpyxl.Workbook()
        for cells in csv.reader(io.StringIO(text)):
            book.active.append([int(cell) if cell.isdigit() else cell or None for cell in cells])
        book.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return save


@pytest.mark.parametrize("types", [SALES, None], ids=["typed", "new"])
@pytest.mark.parametrize(
    ("rows", "hint", "kept"),
    [
        ("a,1 | b,2 | Subtotal,3 | c,4", "{'shop': ['Subtotal']}", [1, 2, 4]),
        ("TOTAL:,7 | a,1 | b,2", "{'shop': ['TOTAL:']}", [1, 2]),
        ("a,1 | a Total,1 | b,2 | b Total,2 | Grand Total,3", "{'shop': ['* Total', 'Grand Total']}", [1, 2]),
        ("a,1 | b,2 | Total for Q1,3 | c,4", "{'shop': ['Total for *']}", [1, 2, 4]),
        ("Total Wine,1 | b,2 | Total East,3 | c,4", "{'shop': ['Total East']}", [1, 2, 4]),
        ("a,1 | ИТОГО,7 | b,2 | 合計,3", "{'shop': ['ИТОГО', '合計']}", [1, 2]),
        ("a,1 |  a TOTAL ,1 | b,2", "{'shop': ['* TOTAL']}", [1, 2]),
        ("a,1 | Note: estimates, | b,2", "{'shop': ['Note: estimates']}", [1, 2]),
    ],
)
async def test_subtotals_and_notes_are_asked_about(table_file, types, rows, hint, kept):
    path = table_file("shop,n\n" + rows.replace(" | ", "\n") + "\n")
    assert (await following(path, f"skip_where={hint}", types))["n"].to_pylist() == kept
    assert len(await following(path, "skip_where={}", types)) == rows.count("|") + 1


@pytest.mark.parametrize(
    ("text", "hint", "rows"),
    [
        ("a,b,n\nx,y,1\nx,Total,1\nz,y,2\n", "skip_where={'b': ['Total']}", 2),
        ("a,b,c,d,n\nx,x,x,x,1\n,,,Subtotal,1\nx,x,x,x,2\n", "skip_where={'d': ['Subtotal']}", 2),
        ("shop,n\na,1\nb,2\nTotal sales,3", "skip_footer=1", 2),
        ("shop,n\na,1\nb,2\nSource: ONS,\n", "skip_footer=1", 2),
        ("id,n\n1,1\n2,2\nAll in thousands,", "skip_footer=1", 2),
        ("id,n\n1,1\n2,2\nAll in thousands,\n", "skip_footer=0", 3),
    ],
)
async def test_a_label_may_be_further_right_or_in_the_last_row(table_file, text, hint, rows):
    assert len(await following(table_file(text), hint)) == rows


async def test_a_name_with_the_word_total_is_data_and_the_header_again_is_not(table_file):
    path = table_file("shop,n\na,1\nTotal Recall,1990\nshop,n\nSummer,2\nSum,\nThe Sum,7\n")
    assert (await load(path))["n"].to_pylist() == [1, 1990, 2, None, 7]


@pytest.mark.parametrize(
    ("text", "hint", "rows"),
    [
        ("shop,n\na,2\nb,3\n,5\n", "skip_footer=1", 2),
        ("shop,n\na,2\nb,3\n,5\n", "skip_footer=0", 3),
        ("shop,n\na,2\n,4\nb,3\nc,1\n,10\n", "skip_footer=1", 4),
        ("id,shop,n,mean\n1,a,2,4\n2,b,3,6\n,,5,5\n3,c,1,1\n,,1,1\n", "skip_where={'id': ['']}", 3),
        ("area,shop,n\nN,a,2\nN,b,3\nN,,5\nS,c,1\nS,,1\n", "skip_where={'shop': ['']}", 3),
        ("shop,n\n" + "a,7\n" * 600 + ",4200\n", "skip_footer=1", 600),
    ],
    ids=range(6),
)
async def test_sums_without_a_label_are_asked_about(table_file, text, hint, rows):
    assert len(await following(table_file(text), hint)) == rows


@pytest.mark.parametrize(
    "text",
    [
        "shop,n\na,2\nb,3\n,6\n",
        "shop,n\na,0\nb,1\n,1\n",
        "id,shop,n\n1,a,2\n2,b,3\n3,,5\n",
        "shop,n,note\na,2,x\nb,3,y\n,5,z\n",
        "shop,n\n,1\na,2\nb,3\n,5\nc,1\n",
    ],
)
async def test_a_row_that_only_lacks_its_label_is_data(saved, text):
    assert len(await load(saved(text))) == text.count("\n") - 1


async def test_a_subtotal_at_the_end_of_a_block_is_not_missed(saved, monkeypatch):
    monkeypatch.setattr(inputs, "BLOCK_BYTES", len(start := "shop,n\na,1\nb,2\nTotal,3\n"))
    loaded = await following(saved(start + "c,4\n"), "skip_where={'shop': ['Total']}")
    assert loaded["n"].to_pylist() == [1, 2, 4]


async def test_joined_exports_are_asked_about_but_their_totals_are_data(saved):
    path = saved('"n","shop"\n1,"a"\n1,"Total"\n' * 2)
    assert len(await following(path, "skip_where={'shop': ['shop']}")) == 4
    assert len(await load(saved("\ufeffshop,n\na,1\n" * 2))) == 2


async def test_skip_where_is_never_ignored(saved):
    with pytest.raises(AirsqlError, match="skip_where has 'shpo', but"):
        await load(saved("shop,n\na,1\n"), skip_where={"shpo": "a"})
    with pytest.raises(AirsqlError, match="skip_where is for CSV and Excel"):
        await load(saved('{"n": 1}', "t.jsonl"), skip_where={"n": "1"})
    with pytest.raises(AirsqlError, match="line 4, column 'n'"):
        await load(saved("shop,n\na,1\nb,2\nc,x\n"), N, skip_where={"#1": "a"})


@pytest.mark.parametrize(
    ("content", "hint", "expected"),
    [
        ('id,t,n\r\n1,"a,\nb"\r\n\r\n \r\n2,b,3\r\n3', "pad_rows=True", [None, 3, None]),
        ("id,n\n1,2\n2,3,x,\n3,4\n", "pad_rows=True, columns={'#3': None, '#4': None}", [2, 3, 4]),
    ],
)
async def test_rows_of_another_length(saved, content, hint, expected):
    assert (await following(saved(content), hint))["n"].to_pylist() == expected


async def test_one_error_names_every_field_that_the_header_does_not(table_file):
    path = table_file("id,,n,,\n" + "1,,1,,\n" * 70 + "2,,2,,x\n3,y,3,,\n")
    loaded = await following(path, "columns={'#2': 'column_2', '#5': 'column_5'}")
    assert loaded[70:].select(["column_2", "column_5"]).to_pydict() == {
        "column_2": [None, "y"],
        "column_5": ["x", None],
    }


async def test_a_short_first_row_without_a_header_is_padded(saved):
    loaded = await load(saved("a\nb,2\n"), SALES, header=False, pad_rows=True)
    assert loaded.to_pydict() == {"shop": ["a", "b"], "n": [None, 2]}


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.json", "t.xlsx", "t.parquet"])
@pytest.mark.parametrize(
    ("type_", "value", "hint", "expected"),
    [
        (pa.int64(), "n/a", "null_text='n/a'", None),
        (pa.int64(), " #DIV/0! ", "null_text='#DIV/0!'", None),
        (pa.int64(), "NaN", "null_text='NaN'", None),
        (pa.int64(), "<5", "null_text='<5'", None),
        (pa.int64(), "12 kg", "units='kg'", 12),
        (pa.decimal128(9, 2), "-$1,234.50", "units='$'", Decimal("-1234.5")),
        (pa.float64(), "(£2.5)", "units='£'", -2.5),
        (pa.bool_(), "unknown", "null_text='unknown'", None),
        (pa.date32(), "0000-00-00", "null_text='0000-00-00'", None),
        (pa.date32(), "01.02.24", "date_format='%d.%m.%y'", dt.date(2024, 2, 1)),
    ],
)
async def test_a_dirty_value(saved, tmp_path, name, type_, value, hint, expected):
    row, path = {"id": 1, "n": value}, tmp_path / name
    if name == "t.xlsx":
        (book := openpyxl.Workbook()).active.append(list(row))
        book.active.append(list(row.values()))
        book.save(path)
    elif name == "t.parquet":
        pq.write_table(pa.Table.from_pylist([row]), path)
    else:
        saved({"t.csv": f'id,n\n1,"{value}"', "t.json": json.dumps([row])}.get(name, json.dumps(row)), name)
    assert (await following(path, hint, {"n": type_}))["n"].to_pylist() == [expected]


@pytest.mark.parametrize("value", ["(7.25)", "7.25-", "$7", "7 €", "7%", "\uff17\uff0e\uff12"])
async def test_a_new_column_of_near_numbers_stays_text_with_a_warning(saved, caplog, value):
    assert (await load(saved(f"id,n\n1,{value}\n")))["n"].to_pylist() == [value]
    assert "Column 'n' looks like numbers" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "n\n\uff17\n", "line 2.*digits 0 to 9"),
        ("t.xlsx", "", "is empty"),
        ("t.csv", "id,n\n1,2\n3", "cut off"),
    ],
)
async def test_a_refusal_names_its_cause(saved, name, content, cause):
    with pytest.raises(AirsqlError, match=cause):
        await load(saved(content, name), N)


async def test_units_make_numbers_of_a_new_column(saved):
    loaded = await load(saved("n,t\n$1.5,$ sign\n2 kg,kg\n"), units=["$", "kg"])
    assert loaded.to_pydict() == {"n": [Decimal("1.5"), 2], "t": ["$ sign", "kg"]}


@pytest.mark.parametrize(
    ("name", "content", "hint"),
    [
        ("t.jsonl", '{"n": 1}\n{"n": 2}\n{"n": ', "skip_footer=1"),
        ("t.jsonl", '```json\n{"n": 1}\n{"n": 2}\n```\n', "skip_rows=1, skip_footer=1"),
        ("t.json", '```json\n[{"n": 1},\n{"n": 2}]\n```\n', "skip_rows=1, skip_footer=1"),
        ("t.json", '// exported\n[{"n": 1}, {"n": 2}]', "skip_rows=1"),
        ("t.json", '{"n": NaN, "rows": [{"n": 1}, {"n": 2}]}', "json_path='rows'"),
    ],
)
async def test_json_with_something_around_its_rows(saved, name, content, hint):
    assert (await following(saved(content, name), hint))["n"].to_pylist() == [1, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"n": 1},\n{"n": 2},\n]', "at row 3, .*no comma after the last item"),
        ('{"n": 1}\n{"n": 2,}\n', "line 2: .*no comma after the last item"),
        ('{\n"rows": [\n{"n": 1},\n]\n}', "at line 4, .*no comma after the last item"),
        ('[{"n": 1}, // first\n{"n": 2}]', "at row 2, .*no comments"),
        ("[{'n': 1}]", "at row 1, .*no single quotes"),
        ('{"n": 1},\n{"n": 2}\n', "line 1: .*no comma after a row"),
        ('[{"n": 1}\n{"n": 2}]', "at row 2, .*comma is missing"),
        ("<!DOCTYPE html>\n<html>", "line 1: .*HTML"),
        ('var rows = [{"n": 1}];', "line 1: .*JavaScript"),
        ('"[{\\"n\\": 1}]"', "line 1: .*encoded twice"),
        ('[{"n": 1}]'.encode("utf-16-le"), "its encoding"),
        ('[{"n": 1}, {"n"', "at row 2, .*cut off"),
        ('{\n"rows": [\n{"n": 1}', "at line 3, .*cut off"),
    ],
)
async def test_broken_json_is_refused_with_its_cause_and_place(saved, content, message):
    with pytest.raises(AirsqlError, match=message):
        await load(saved(content, "t.json"), N)


@pytest.mark.parametrize("size", [*range(1, 14), 1000])
async def test_what_python_writes_for_nan_loads_wherever_a_block_ends(saved, monkeypatch, size):
    monkeypatch.setattr(inputs, "BLOCK_BYTES", size)
    texts = ["NaN", '\\" NaN \\', '"-Infinity"', "\\\\"]
    rows = [{"t": t, "n": n} for t, n in zip(texts, map(float, ["nan", "-inf", "inf", "1.5"]), strict=True)]
    assert repr((await load(saved(json.dumps(rows), "t.json"))).to_pylist()) == repr(rows)


async def test_files_that_disagree_load_without_the_column_in_question(saved, tmp_path):
    for name, extra in (("a", [True]), ("b", [1.5])):
        pq.write_table(pa.table({"n": [1], "extra": extra}), tmp_path / f"{name}.parquet")
    assert len(await following(tmp_path / "*.parquet", "columns={'extra': None}")) == 2
    saved("n\n1\n", "a.csv")
    saved("n,extra\n1,2\n", "b.csv")
    assert len(await following(tmp_path / "*.csv", "columns={'extra': None}")) == 2


@pytest.mark.parametrize("layout", ['{{"n": 1}}\n{}\n', '[{{"n": 1}},\n{}]'], ids=["lines", "array"])
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('{"n": None}', "null, true and false"),
        ("{n: 1}", "key must be in double quotes"),
        ("{\u201cn\u201d: 1}", "straight quotes"),
        ('{"n": 007}', "number is not in JSON's form"),
        ('{"n": undefined}', "must be in quotes"),
        ('{"t": "a, \'b\'" "n": 1}', "comma is missing"),
        ('{"t": "say "hi""}', "quote in a string lacks its backslash"),
        ('{"t": "C:\\dir"}', "backslash in a string must be doubled"),
        ('{"t": "a\tb"}', "tab or line break in a string"),
        ("[1, 2]", "must be an object"),
    ],
)
async def test_a_broken_row_is_refused_with_its_own_cause(saved, layout, row, cause):
    with pytest.raises(AirsqlError, match=f"(line|row) 2.*{cause}"):
        await load(saved(layout.format(row), "t.json"), N)


@pytest.mark.parametrize(
    ("values", "type_"),
    [("1.2345E+03 -7.25E+00", pa.decimal128(38, 9)), ("0.5 1e-12", pa.float64()), ("1e+2 NaN", pa.float64())],
)
async def test_an_exponent_makes_a_float_only_where_the_usual_decimal_would_not_do(saved, values, type_):
    column = (await load(saved("n\n" + values.replace(" ", "\n"))))["n"]
    assert (column.type, column[0].as_py()) == (type_, Decimal(values.split()[0]))


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("n\n1.0\n2.0\n", "whole numbers such as 1.0 have a point"),
        ("Order Date\n45323\n45376\n", "a spreadsheet's day numbers"),
        ("n,salary\n1.0,45323\n2.5,45376\n", None),
    ],
)
async def test_a_type_that_saving_may_have_changed_is_explained(saved, caplog, text, warning):
    await load(saved(text))
    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert [warning in message for message in warnings] == [True] * bool(warning)
