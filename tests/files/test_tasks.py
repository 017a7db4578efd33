"""Files through whole tasks, where the database has a part in the result."""

import shutil
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import airsql
from airsql import File, Table, sql
from airsql.errors import AirsqlError


def load(db, file, **options):
    return airsql.run(sql.load_file(file, Table(db.conn_id, f"{db.schema}.t"), **options))


def export(db, query, file, **options):
    return airsql.run(sql.export_file(sql=query, source_conn=db.conn_id, output_file=file, **options))


def test_numbers_arrive_as_written_or_not_at_all(pg, saved):
    pg.rows(f"CREATE TABLE {pg.schema}.t (x float8, price numeric, n integer)")
    with pytest.raises(AirsqlError, match="line 2, column 'x'"):
        load(pg, saved("x\n9007199254740993\n"))
    load(pg, saved('price,n\n19.99,"6,718"\n'))
    assert pg.rows(f"SELECT x, price::text, n FROM {pg.schema}.t") == [(None, "19.99", 6718)]


def test_a_name_that_the_database_cannot_hold_can_be_mapped(pg, saved):
    path = saved(f"id,{'question ' * 8}?\n1,yes\n")
    with pytest.raises(AirsqlError, match=r"63 bytes.*columns="):
        load(pg, path)
    load(pg, File(path, columns={"question " * 8 + "?": "answer"}))
    assert pg.rows(f"SELECT id, answer FROM {pg.schema}.t") == [(1, "yes")]


@pytest.mark.parametrize("exists", [True, False])
def test_a_misspelt_key_commits_no_row(pg, saved, exists):
    if exists:
        pg.rows(f"CREATE TABLE {pg.schema}.t (id bigint, card_no text)")
    path = saved('{"id": 1, "card_no": "4111"}\n' * 100_000, "t.jsonl")
    with pytest.raises(AirsqlError, match="has 'card', but"):
        load(pg, File(path, columns={"card": None}))
    load(pg, File(path, columns={"card_no": None, "?cvv": None}))
    assert pg.rows(f"SELECT count(*) FROM {pg.schema}.t WHERE t::text NOT LIKE '%4111%'") == [(100_000,)]
    assert pg.rows(f"SELECT count(*) FROM {pg.schema}.t") == [(100_000,)]


def test_ids_without_a_name_do_not_give_way_to_a_serial_column(pg, saved):
    pg.rows(f"CREATE TABLE {pg.schema}.t (id serial, name text)")
    path = saved(",name\n4711,Ana\n815,Bo\n")
    with pytest.raises(AirsqlError, match="could be data"):
        load(pg, path)
    load(pg, File(path, columns={"#1": "id"}))
    assert pg.rows(f"SELECT * FROM {pg.schema}.t ORDER BY id") == [(815, "Bo"), (4711, "Ana")]


def test_the_option_for_nul_characters_is_one_that_a_load_has(pg, saved):
    path = saved("id,t\n1,a\0b\n")
    with pytest.raises(AirsqlError, match="strip_nul=True"):
        load(pg, path)
    load(pg, path, strip_nul=True)
    assert pg.rows(f"SELECT t FROM {pg.schema}.t") == [("ab",)]


def test_a_sum_is_exported_as_a_decimal_that_readers_keep(pg, tmp_path):
    query = "SELECT sum(n) AS total, avg(n) / 7 AS mean FROM (VALUES (99.9::numeric(10, 2)), (99.9)) v (n)"
    [(total, mean)] = pg.rows(query)
    export(pg, query, tmp_path / "t.csv", if_empty="fail")
    assert (tmp_path / "t.csv").read_text() == f'"total","mean"\n199.80,{mean}\n'
    export(pg, query, tmp_path / "t.parquet")
    assert duckdb.sql(f"FROM '{tmp_path}/t.parquet'").fetchall() == [(total, mean)]


def test_a_late_number_with_more_digits_widens_the_export(pg, tmp_path):
    query = "SELECT n / 1e1 + (n / 60000) * 1e-15 AS n, repeat('x', 100) FROM generate_series(1, 60000) n"
    export(pg, query, tmp_path / "t.parquet")
    numbers = pq.read_table(tmp_path / "t.parquet")["n"]
    assert (numbers.type, len(numbers)) == (pa.decimal128(38, 20), 60_000)
    assert numbers[-1].as_py() == Decimal("6000.000000000000001")


def test_partition_folders_in_a_bucket_reach_bigquery(pg, bq, bucket):
    query = "SELECT n::int8 AS id, date '2024-01-01' + n % 2 AS day FROM generate_series(1, 3) n"
    written = export(pg, query, File(bucket.uri("orders/part.parquet"), bucket.conn_id, partition_by="day"))
    assert str(written) == bucket.uri("orders/day=*/part-000000*.parquet")
    load(bq, written)
    assert bq.rows(f"SELECT id, day FROM {bq.schema}.t ORDER BY id") == pg.rows(query)


@pytest.mark.parametrize("name", ["orders.csv", "orders-*.csv"])
@pytest.mark.parametrize("folder", ["", "n=1/"])
def test_a_sharded_export_neither_returns_nor_removes_a_neighbour(pg, tmp_path, saved, folder, name):
    ends = ("eu-000000000000", "2024", "00000-c000", "202401311200", "000000000000-eu")
    neighbours = [saved("id\n9\n" if folder else "id,n\n9,1\n", f"{folder}orders-{end}.csv") for end in ends]
    file = File(tmp_path / name, partition_by="n" if folder else None)
    load(pg, export(pg, "SELECT 1 AS id, 1 AS n", file, shard_size_mb=None if "*" in name else 1))
    assert pg.rows(f"SELECT id, n FROM {pg.schema}.t") == [(1, 1)]
    assert all(path.exists() for path in neighbours)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_partitioned_export_returns_only_the_partitions_that_it_wrote(pg, tmp_path, kind):
    file = File(tmp_path / f"part.{kind}", partition_by=["a", "b"])
    query = "SELECT n AS id, n % 2 AS a, 'x/' || n AS b FROM generate_series({}) n"
    for span, ids in {"1, 3": [1, 2, 3], "3, 4": [3, 4], "1, 0": [], "5, 6": [5, 6]}.items():
        load(pg, written := export(pg, query.format(span), file), if_exists="replace")
        assert pg.rows(f"SELECT id, b FROM {pg.schema}.t ORDER BY id") == [(n, f"x/{n}") for n in ids]
    shutil.rmtree(tmp_path / "a=0")
    with pytest.raises(AirsqlError, match="in the partition 'a=0/b=x%2F6'"):
        load(pg, written)


def test_an_export_does_not_guess_whether_a_padded_number_is_its_own(pg, tmp_path, saved):
    other = saved("id\n9\n", "invoice-000000004711.csv")
    with pytest.raises(AirsqlError, match=r"000000004711\.csv is named like a shard"):
        export(pg, "SELECT 1 AS id", tmp_path / "invoice-*.csv")
    assert list(tmp_path.iterdir()) == [other]
