import datetime as dt
import math
import random
from decimal import Decimal, localcontext
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from airflow.sdk.serde import deserialize, serialize

from airsql.arrow import decimal_objects, pandas_frames, parallel
from airsql.arrow.frames import from_frame
from airsql.arrow.pandas_frames import to_frame
from airsql.errors import AirsqlError
from airsql.model.source import Batches

MOMENT = dt.datetime(2024, 2, 3, 4, 5, 6, 7, dt.UTC)
ID = UUID(int=7)
BIG = 2**53 + 1

# The value, its Arrow type, its dtype, and the cell if that is not the value.
COLUMNS = {
    "int": (BIG, pa.int64(), "Int64", None),
    "unsigned": (2**64 - 1, pa.uint64(), "UInt64", None),
    "bool": (False, pa.bool_(), "boolean", None),
    "text": ("", pa.string(), "string", None),
    "category": ("a", pa.dictionary(pa.int8(), pa.string()), "string", None),
    "view": ("a", pa.string_view(), "string", None),
    "float": (0.1, pa.float64(), "double[pyarrow]", None),
    "price": (Decimal("1.10"), pa.decimal128(10, 2), "decimal128(10, 2)[pyarrow]", None),
    "wide": (Decimal("0.1234567890123456789012"), pa.decimal256(76, 38), "object", None),
    "zoned": (MOMENT, pa.timestamp("us", "UTC"), "datetime64[us, UTC]", None),
    "early": (dt.datetime.min, pa.timestamp("us"), "datetime64[us]", None),
    "date": (dt.date.max, pa.date32(), "date32[day][pyarrow]", None),
    "time": (MOMENT.time(), pa.time64("us"), "time64[us][pyarrow]", None),
    "span": (dt.timedelta(3, 0, 1), pa.duration("us"), "timedelta64[us]", None),
    "days": ((0, 2, 0), pa.month_day_nano_interval(), "timedelta64[ns]", dt.timedelta(2)),
    "months": ((1, 2, 0), pa.month_day_nano_interval(), "string", "P1M2D"),
    "bytes": (b"\0", pa.binary(), "binary[pyarrow]", None),
    "json": ('{"a": 1}', pa.json_(), "string", None),
    "uuid": (ID.bytes, pa.uuid(), "string", str(ID)),
    "list": ([BIG, None], pa.list_(pa.int64()), "object", None),
    "floats": ([0.5, None], pa.list_(pa.float64()), "string", "[0.5,null]"),
    "struct": ({"a": BIG}, pa.struct({"a": pa.int64()}), "string", f'{{"a":{BIG}}}'),
}
TABLE = pa.table({name: pa.array([value, None], type_) for name, (value, type_, _, _) in COLUMNS.items()})


def through_xcom(frame):
    return deserialize(serialize(frame))


def objects(*values):
    return pd.DataFrame({"v": pd.Series(values, dtype=object)})


def test_dtypes_are_nullable():
    assert to_frame(TABLE).dtypes.astype(str).to_dict() == {name: c[2] for name, c in COLUMNS.items()}


@pytest.mark.parametrize("carry", [pd.DataFrame.copy, through_xcom])
def test_values_are_exact(carry):
    frame = carry(to_frame(TABLE))
    for name, (value, _, _, cell) in COLUMNS.items():
        first, second = frame[name].tolist()
        assert (list(first) if name == "list" else first) == (cell or value), name
        assert pd.isna(second), name


def test_nan_is_not_null():
    frame = through_xcom(to_frame(pa.table({"v": [math.nan, None]})))
    assert frame["v"].isna().tolist() == [False, True]
    assert repr(from_frame(frame)["v"].to_pylist()) == "[nan, None]"


@pytest.mark.parametrize("empty", [TABLE[:0], pa.Table.from_batches([], TABLE.schema)])
def test_an_empty_frame_keeps_its_columns(empty):
    frame = through_xcom(to_frame(empty))
    assert (list(frame), len(frame), frame["int"].dtype) == (list(COLUMNS), 0, "Int64")


def test_a_frame_can_be_changed_in_place():
    frame = to_frame(TABLE[:1])
    for name in set(COLUMNS) - {"list"}:
        frame.loc[0, name] = None
    assert frame.drop(columns="list").isna().all(axis=None)


def test_numbers_without_a_declared_scale_lose_their_padding():
    spelt = ["0", "100", "-1.5", "1E-7", "1.5E-7", "1E-38", "10.01"]
    frame = to_frame(pa.table({"v": pa.array(map(Decimal, spelt), pa.decimal256(76, 38))}))
    assert list(map(str, frame["v"])) == spelt


def test_a_named_index_becomes_columns():
    frame = pd.DataFrame({"a": [1], "b": [2], 3: [math.nan]})
    expected = [{"a": 1, "b": 2, "3": None}]
    for indexed in (
        frame,
        frame.set_index(["a", "b"]),
        frame.set_index("a", drop=False),
        frame.set_axis([9]),
    ):
        assert from_frame(indexed).to_pylist() == expected
    with pytest.raises(AirsqlError, match="2 columns are named 'a'"):
        from_frame(frame.rename_axis("a"))


@pytest.mark.parametrize(
    ("values", "type_", "expected"),
    [
        ([BIG, math.nan, pd.NA], pa.int64(), [BIG, None, None]),
        ([2**70, 1], pa.decimal128(22, 0), None),
        ([Decimal("1.5"), 20], pa.decimal128(3, 1), None),
        ([ID, None], pa.uuid(), None),
        ([MOMENT, MOMENT.astimezone(dt.timezone.max)], pa.timestamp("us", "UTC"), None),
        ([pd.Timestamp(1), pd.NaT], pa.timestamp("ns"), [pd.Timestamp(1), None]),
        ([MOMENT.timetz()], pa.string(), ["04:05:06.000007+00:00"]),
        ([np.array([1, 2]), []], pa.list_(pa.int64()), [[1, 2], []]),
        ([{"a": 1}, {"a": None}], pa.struct({"a": pa.int64()}), None),
        ([{"a": 1}, {"b": Decimal("1.10")}, None], pa.json_(), ['{"a":1}', '{"b":1.10}', None]),
        ([[1, "é"], {}], pa.json_(), ['[1,"é"]', "{}"]),
        ([{}], pa.json_(), ["{}"]),
        ([[0.5, True]], pa.json_(), ["[0.5,true]"]),
    ],
)
def test_object_columns(values, type_, expected):
    column = from_frame(objects(*values))["v"]
    assert (column.type, column.to_pylist()) == (type_, expected or values)


@pytest.mark.parametrize(
    "values",
    [
        (1, "1"),
        ("a", b"a"),
        (0.5, True),
        (0.5, BIG),
        (0.5, Decimal(1)),
        (MOMENT.date(), MOMENT),
        (MOMENT, MOMENT.replace(tzinfo=None)),
        ({"a": 1}, "text"),
        (Decimal("NaN"),),
        (Decimal("Infinity"),),
        (Decimal("1e80"),),
        (object(),),
    ],
)
def test_object_columns_without_one_exact_type_are_refused(values):
    with pytest.raises(AirsqlError, match="Column 'v' of the DataFrame"):
        from_frame(objects(*values))


def test_categories_periods_and_sparse_columns():
    frame = pd.DataFrame(
        {
            "category": pd.Categorical(["a", None]),
            "period": pd.PeriodIndex(["2024-02", None], freq="M"),
            "bin": pd.cut([1, 9], [0, 5]),
            "sparse": pd.arrays.SparseArray([1.5, math.nan]),
        }
    )
    first, second = from_frame(frame).to_pylist()
    assert first == {"category": "a", "period": "2024-02", "bin": "(0, 5]", "sparse": 1.5}
    assert set(second.values()) == {None}


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"n": [1]}).describe(),
        pd.DataFrame({"n": [1]}, pd.date_range("2024-01-01", periods=1)),
        pd.concat({"a": pd.DataFrame({"n": [1]})}),
    ],
)
def test_an_unnamed_index_of_labels_is_not_lost(frame):
    with pytest.raises(AirsqlError, match=r"index.*rename_axis.*reset_index\(drop=True\)"):
        from_frame(frame)
    assert from_frame(frame.reset_index(drop=True)).column_names == ["n"]


def test_any_frame_that_exports_arrow_is_taken():
    views = pa.array(["a"], pa.string_view())
    columns = {
        "n": [2**53 + 1],
        "category": pa.DictionaryArray.from_arrays(pa.array([0], pa.uint32()), views),
        "words": pa.LargeListArray.from_arrays([0, 1], views),
    }

    class Foreign:
        """Exports the types that a Polars frame does."""

        def __arrow_c_stream__(self, requested_schema=None):
            return pa.table(columns).__arrow_c_stream__(requested_schema)

    table = from_frame(Foreign())
    assert table.to_pylist() == [{"n": 2**53 + 1, "category": "a", "words": ["a"]}]
    assert "view" not in str(table.schema)


def test_wide_decimals_keep_their_places_across_chunks():
    one, two = Decimal("1.50"), Decimal("-2.25")
    chunks = [[one, None, two, one], [], [None], [two, two]]
    column = pa.chunked_array(chunks, pa.decimal128(30, 2))[1:]
    values = to_frame(pa.table({"v": column}))["v"].tolist()
    assert list(map(str, values)) == ["None", "-2.25", "1.50", "None", "-2.25", "-2.25"]


@pytest.mark.parametrize(
    "type_",
    [
        *(pa.decimal256(76, scale) for scale in (38, 0, 50)),
        *(pa.decimal128(38, scale) for scale in (38, 9, 0, -3)),
    ],
    ids=str,
)
def test_decimals_made_from_integers_are_spelt_as_those_made_from_text(monkeypatch, type_):
    monkeypatch.setattr(decimal_objects, "_BLOCK_ROWS", 4)
    chance, numbers = random.Random(str(type_)), []
    edges = [0, 1, 10, 2**38, 5**20, 10**18, 2**63 - 1, 2**63, 2**64, 2**64 + 1, 2**128 + 1]
    for _ in range(300):
        zeros = chance.choice([0, 0, 1, 20, 36, 37, 38, 40])
        for _ in range(4):
            digits = chance.choice([chance.choice(edges), *map(chance.getrandbits, (4, 20, 40, 63))])
            number = chance.choice([1, -1]) * digits * 10**zeros
            numbers.append(number if abs(number) < 10**type_.precision and chance.random() < 0.8 else None)
    values = pa.array(numbers, pa.decimal256(76, 0) if type_.bit_width == 256 else pa.decimal128(38, 0))
    values = values.view(type_)
    table = pa.table({"v": pa.chunked_array([values[:7], values[7:]])})
    as_integers, results = decimal_objects._as_integers, []
    monkeypatch.setattr(
        decimal_objects, "_as_integers", lambda block: results.append(as_integers(block)) or results[-1]
    )
    with localcontext(prec=2):  # A user's own precision must round nothing.
        quick = to_frame(table)["v"]
    assert 20 < results.count(None) < len(results) - 20
    monkeypatch.setattr(decimal_objects, "_as_integers", lambda _: None)
    assert list(map(repr, quick)) == list(map(repr, to_frame(table)["v"]))
    assert [n if n is None else int(n.scaleb(type_.scale, decimal_objects._EXACT)) for n in quick] == numbers


@pytest.mark.parametrize("distinct", [7, 5000])
@pytest.mark.parametrize("least", [0, 10**30])
def test_many_decimals_arrive_exactly_whether_or_not_they_repeat(distinct, least):
    numbers = [Decimal(f"{least + n % distinct}.25") if n % 9 else None for n in range(5000)]
    table = pa.table({"v": pa.array(numbers, pa.decimal256(76, 38))})
    assert list(map(repr, to_frame(table)["v"])) == list(map(repr, numbers))


def test_decimals_that_repeat_far_apart_share_their_objects():
    values = pa.array([n % 30_000 for n in range(120_000)]).cast(pa.decimal128(38, 2))
    assert len(set(map(id, to_frame(pa.table({"v": values}))["v"]))) == 30_000


@pytest.mark.parametrize("seed", range(6))
async def test_decimals_made_while_a_stream_arrives_stay_in_their_rows(monkeypatch, seed):
    monkeypatch.setattr(pandas_frames, "_BLOCK_ROWS", 2000)
    monkeypatch.setattr(decimal_objects, "_BLOCK_ROWS", 5000)
    chance, cents, batches = random.Random(seed), [], []
    wide = pa.decimal256(76, 38)
    schema = pa.schema([("n", pa.int64()), ("v", wide), ("never", wide)])
    for _ in range(12):
        size, most, share = (
            chance.choice(among) for among in ([0, 1, 3000], [9, 10**9, 10**30], [0, 0.7, 1])
        )
        some = [chance.randrange(most) * 10 + 1 if chance.random() < share else None for _ in range(size)]
        decimals = [None] + [n and Decimal(f"{n}e-2") for n in some]
        columns = [range(len(cents) - 1, len(cents) + size), decimals, [None] * (size + 1)]
        batches.append(pa.record_batch(list(map(list, columns)), schema=schema).slice(1))
        cents += some
    frame = (await pandas_frames.fill_builder(Batches.of(schema, batches))).finish()
    assert list(frame) == schema.names
    assert frame["n"].tolist() == list(range(len(cents)))
    assert list(map(repr, frame["v"])) == [repr(n and Decimal(f"{n}e-2")) for n in cents]
    assert frame["never"].isna().all()
    assert frame["never"].dtype == pd.ArrowDtype(pa.decimal128(38, 9))


def test_columns_converted_in_threads_are_the_same_and_the_first_fault_is_named(monkeypatch):
    table = pa.concat_tables(TABLE.slice(row, 1) for row in random.Random(0).choices(range(len(TABLE)), k=50))
    frame = to_frame(table)
    written = from_frame(frame)
    monkeypatch.setattr(parallel, "_LEAST_ROWS", 0)
    monkeypatch.setattr(pa, "cpu_count", lambda: 4)
    pd.testing.assert_frame_equal(to_frame(table), frame, check_exact=True)
    assert from_frame(frame).equals(written, check_metadata=True)
    with pytest.raises(AirsqlError, match="'first'"):
        from_frame(pd.DataFrame({"fine": [1, 2], "first": [1, "a"], "second": [1, "a"]}))
