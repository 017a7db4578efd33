"""A file that could be read in two ways is refused, and each option that the error names loads it."""

import ast
import re
from decimal import Decimal

import pyarrow as pa
import pytest

from airsql.errors import AirsqlError
from tests.support.files import load

PIPE = 'id\tt\n1\t"Rolling in\n2\tDeal\n3\tPipe 12"\n'
TOTALS = "shop,sales\nNorth,2\nSouth,3\nTotal,5\n"
UNITS = "id,mass\n,kg\n1,2\n2,3\n"
WRAPPED = '{"count": 2, "data": {"rows": [{"id": 1}, {"id": 2}]}}'

# The file's name and content, an option as the error spells it, and the last column as it then loads.
QUESTIONS = [
    ("t.tsv", PIPE, "quote=''", ['"Rolling in', "Deal", 'Pipe 12"']),
    ("t.tsv", PIPE, "quote='\"'", ["Rolling in\n2\tDeal\n3\tPipe 12"]),
    ("t.csv", 'id,t\n1,"a\n2,b"', "quote=''", ['"a', 'b"']),
    ("t.csv", PIPE.replace("\t", ","), "quote=''", ['"Rolling in', "Deal", 'Pipe 12"']),
    ("t.tsv", 'id\tt\n1\t"Heroes"\n2\tLow\n', "quote=''", ['"Heroes"', "Low"]),
    ("t.csv", 'id,t\n1,"Weird" Al\n', "quote=''", ['"Weird" Al']),
    ("t.csv", 'id,t\n1,"open\n2,b\n', "quote=''", ['"open', "b"]),
    ("t.csv", 'id,t\n1,"say \\"hi\\", C:\\dir\\\\"\n', r"escape='\\'", ['say "hi", C:\\dir\\']),
    ("t.csv", 'id,t\n1,"12\\""\n', r"escape='\\'", ['12"']),
    ("t.csv", "'id','t'\n'1','it''s'\n", 'quote="\'"', ["it's"]),
    ("t.csv", "id,t\n1,'a'\n2,'b'\n", "quote='\"'", ["'a'", "'b'"]),
    ("t.csv", "id,t\n1,a\n2,b\n3,'c, d'\n", 'quote="\'"', ["a", "b", "c, d"]),
    ("t.csv", 'shop,floors\nNorth,2\nSouth,"1,3"\n', "decimal_mark='.'", ["2", "1,3"]),
    ("t.csv", 'shop,floors\nNorth,2\nSouth,"1,3"\n', "decimal_mark=','", [2, Decimal("1.3")]),
    ("t.csv", "id$name\n1$Ana\n", "delimiter='$'", ["Ana"]),
    ("t.csv", "id$name\n1$Ana\n", "delimiter=','", ["1$Ana"]),
    ("t.csv", "id,t\n1,\\N\n2,\\N\n", r"null_text='\\N'", [None, None]),
    ("t.csv", "id,t\n1,\\N\n2,b\n", "null_text=''", ["\\N", "b"]),
    ("t.csv", TOTALS, "skip_footer=1", [2, 3]),
    ("t.csv", TOTALS + ",\n\n", "skip_footer=1", [2, 3]),
    ("t.csv", TOTALS, "skip_footer=0", [2, 3, 5]),
    ("t.csv", UNITS, "header_rows=2", [2, 3]),
    ("t.csv", UNITS, "header_rows=1", ["kg", "2", "3"]),
    ("t.csv", "Ann,2021\nBo,1999\n", "header=False", [2021, 1999]),
    ("t.json", WRAPPED, "json_path='data.rows'", [1, 2]),
    ("t.json", WRAPPED, "format='jsonl'", ['{"rows": [{"id": 1}, {"id": 2}]}']),
    ("t.json", '{"id": {"3": 1, "7": 2}}', "format='json_columns'", [1, 2]),
    ("t.jsonl", '{"id": 1, "a b": 1, "a b ": 2}', "columns={'a b ': None}", [1]),
]


@pytest.mark.parametrize(("name", "content", "option", "expected"), QUESTIONS)
async def test_the_option_that_an_error_names_loads_the_file(saved, name, content, option, expected):
    path = saved(content, name)
    with pytest.raises(AirsqlError, match=re.escape(option)):
        await load(path)
    key, _, value = option.partition("=")
    assert (await load(path, **{key: ast.literal_eval(value)})).columns[-1].to_pylist() == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('id,t\n1,"Main St\nParis, FR"\n', {"id": [1], "t": ["Main St\nParis, FR"]}),
        ('"id","t"\n1,"a\n2,b"\n', {"id": [1], "t": ["a\n2,b"]}),
        ('id\tt\n1\t"a"\n2\t"b"\n', {"id": [1, 2], "t": ["a", "b"]}),
        ('id\tt\n1\t"12"" pipe"\n2\tb\n', {"id": [1, 2], "t": ['12" pipe', "b"]}),
        ('"t"\n"\\N"\n', {"t": ["\\N"]}),
        (",id,name\n0,7,Ana\n1,8,Bo\n", {"id": [7, 8], "name": ["Ana", "Bo"]}),
        ('"","id"\n"1",7\n"2",8\n', {"id": [7, 8]}),
        (",id\n2021,7\n2022,8\n", {"column_1": [2021, 2022], "id": [7, 8]}),
        (",id\nAna,7\n", {"column_1": ["Ana"], "id": [7]}),
        ("country,2021,2022\nPeru,5,6\n", {"country": ["Peru"], "2021": [5], "2022": [6]}),
        ("country,1/22/20\nPeru,5\n", {"country": ["Peru"], "1/22/20": [5]}),
        ("id,n\n1,-\n2,3\n3,4\n", {"id": [1, 2, 3], "n": ["-", "3", "4"]}),
        ("t,t,t\n1,2,3\n", {"t": [1], "t_2": [2], "t_3": [3]}),
        ("first name\nAnn Lee\n", {"first name": ["Ann Lee"]}),
    ],
)
async def test_a_file_with_one_likely_meaning_needs_no_option(saved, content, expected):
    assert (await load(saved(content))).to_pydict() == expected


async def test_rows_above_the_tables_names_are_not_taken_for_a_title(saved):
    path, types = saved("a,b\nc,d\nkey,value\ne,f\n"), {"key": pa.string(), "value": pa.string()}
    with pytest.raises(AirsqlError, match="skip_rows=0 or skip_rows=2, or header=False"):
        await load(path, types)
    assert (await load(path, types, skip_rows=0))["a"].to_pylist() == ["c", "key", "e"]
    assert (await load(path, types, skip_rows=2))["key"].to_pylist() == ["e"]
    assert (await load(path, types, header=False))["key"].to_pylist() == ["a", "c", "key", "e"]
    assert (await load(saved("Settings,\nkey,value\ne,f\n"), types))["key"].to_pylist() == ["e"]


async def test_a_table_settles_a_grouped_integer(saved):
    types = {"n": pa.int32()}
    assert (await load(saved(',n\n0,"6,718"\n1,"12,000"\n'), types)).to_pydict() == {"n": [6718, 12000]}
    for content in ("n\n6.718\n", "n;\n6,718;\n"):
        with pytest.raises(AirsqlError, match="decimal_mark"):
            await load(saved(content), types)


async def test_a_repeated_name_is_mapped_for_a_table_that_has_no_place_for_it(saved):
    path, types = saved("t,t\n1,2\n"), {"t": pa.int8(), "u": pa.int8()}
    with pytest.raises(AirsqlError, match=r"columns=\{'#2': 'new_name'\}.*columns=\{'#2': None\}"):
        await load(path, types)
    assert (await load(path, types, columns={"#2": "u"})).to_pylist() == [{"t": 1, "u": 2}]
    assert (await load(path, types, columns={"#1": None})).to_pylist() == [{"t": 2}]


async def test_a_text_column_does_not_decide_the_decimal_mark_of_another(saved):
    path = saved("floors,n\n" + '"1,3",1\n' * 300_000 + 'attic,"1,234"\n')
    with pytest.raises(AirsqlError, match=r"could be 1234 or 1\.234"):
        await load(path)


async def test_numbers_that_stay_text_are_reported_and_a_table_reads_them(saved, caplog):
    path = saved('{"n": 1.5}\n{"n": 2}\n{"n": 3}\n{"n": "(7.25)"}\n{"n": "n/a"}', "t.jsonl")
    await load(path)
    assert "Column 'n' looks like numbers, but is kept as written, as it has values such as" in caplog.text
    loaded = await load(path, {"n": pa.float64()}, null_text="n/a")
    assert loaded["n"].to_pylist() == [1.5, 2, 3, -7.25, None]


async def test_a_byte_that_the_encoding_lacks_suggests_other_encodings(saved):
    path = saved(b"t\nZo\x81\n")
    with pytest.raises(AirsqlError, match=r"not cp1252 \(byte 0x81\).* such as 'utf-8', 'latin-1', 'mac"):
        await load(path, encoding="cp1252")
    assert (await load(path, encoding="mac_roman"))["t"].to_pylist() == ["ZoÅ"]


@pytest.mark.parametrize(
    ("name", "content"),
    [("t.csv", "Order ID,secret,n\n1,x,2\n"), ("t.jsonl", '{"Order ID": 1, "secret": "x", "n": 2}')],
)
async def test_columns_are_renamed_and_left_out(saved, name, content):
    path = saved(content, name)
    loaded = await load(path, {"id": pa.int8()}, columns={"order id": "id", "secret": None})
    assert loaded.to_pylist() == [{"id": 1, "n": 2}]


async def test_a_misspelt_name_in_columns_is_refused(saved):
    with pytest.raises(AirsqlError, match="has 'secrte', but"):
        await load(saved("id,secret\n1,x\n"), columns={"secrte": None})


async def test_fields_without_a_header_are_named_by_position(saved):
    types = {"id": pa.int8(), "name": pa.string()}
    loaded = await load(saved("Ana,x,1\n"), types, header=False, columns={"#1": "name", "#2": None})
    assert loaded.to_pylist() == [{"name": "Ana", "id": 1}]


async def test_a_footer_need_not_be_csv_and_there_may_be_several_null_texts(saved):
    path = saved("id,n\n" + "1,NA\n2,n/a\n" * 200_000 + '\nSource: "a, b, c\n\nPage 1\n')
    loaded = await load(path, {"id": pa.int8(), "n": pa.int8()}, skip_footer=2, null_text=["NA", "n/a"])
    assert (len(loaded), loaded["n"].null_count) == (400_000, 400_000)
