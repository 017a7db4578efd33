"""What a server says between the rows of a query costs none of them."""

import csv

import pyarrow.parquet
import pytest

from airsql import File, sql
from tests.support.databases import PostgresDatabase
from tests.transfers.routes import export, query, write

ROWS = 3000
# No client_min_messages holds back the level INFO.
NOISY = """CREATE FUNCTION noisy(n int) RETURNS int LANGUAGE plpgsql STABLE AS
    $$BEGIN IF n % 100 = 0 THEN RAISE INFO 'at %', n; END IF; RETURN n; END$$"""
SELECT = f"SELECT noisy(n) AS n FROM generate_series(1, {ROWS}) n"
EXPECTED = list(range(1, ROWS + 1))


@pytest.fixture(autouse=True)
def noisy(pg):
    pg.rows(NOISY)


@pytest.fixture
def other(postgres):
    with PostgresDatabase(postgres) as database:
        yield database


@pytest.mark.parametrize("sink", ["other", "duck"])
async def test_a_transfer_has_every_row(pg, sink, request):
    target = request.getfixturevalue(sink)
    await write(query(pg, SELECT), target)
    assert [n for (n,) in target.rows(f"SELECT n FROM {target.schema}.t ORDER BY n")] == EXPECTED


async def test_a_csv_export_has_every_row(pg, tmp_path):
    await export(query(pg, SELECT), File(str(path := tmp_path / "t.csv")))
    assert [int(row["n"]) for row in csv.DictReader(path.read_text().splitlines())] == EXPECTED


async def test_a_parquet_export_has_every_row(pg, tmp_path):
    await export(query(pg, SELECT), File(str(path := tmp_path / "t.parquet")))
    assert pyarrow.parquet.read_table(path)["n"].to_pylist() == EXPECTED


def test_a_frame_has_every_row(pg, dag, run_dag):
    @sql.dataframe(source_conn=pg.conn_id)
    def frame():
        return SELECT

    frame()
    assert run_dag(dag).xcom("frame")["n"].tolist() == EXPECTED
