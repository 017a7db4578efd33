"""What an account with only Job User and Data Editor can do."""

import pandas as pd
import pytest

from airsql.backends.google.bigquery import batching
from airsql.errors import AirsqlError
from airsql.model.write import THIS
from tests.backends.google.running import Run
from tests.support.google.roles import USUAL
from tests.transfers.routes import collect, query, whole
from tests.write.desk import Desk

OLD = [(1, "a"), (2, "b")]


@pytest.fixture
def desk(bq, google):
    google.roles = USUAL
    return Desk(bq)


async def test_every_mode_works(desk):
    table, frame = desk.table(dataset=f"{desk.db.schema}_new"), pd.DataFrame({"id": [3], "v": ["c"]})
    await desk.write(OLD, "append", table)
    await desk.write(frame, "append", table)
    await desk.write(
        [(1, "A")], "merge", table, conflict_columns=["id"], checks=[f"SELECT COUNT(*) = 3 FROM {THIS}"]
    )
    await desk.write([(2, "B")], "truncate", table, replace_where="id = 2")
    await desk.write(f"SELECT v FROM {table}", "replace")
    await desk.write(f"SELECT v FROM {desk.t}", "replace", table)
    assert desk.rows(table=table) == [("A",), ("B",), ("c",)]


async def test_a_change_of_shape_finds_row_access_policies_that_it_may_not_list(desk):
    desk.create(rows=OLD)
    desk.db.rows(f"CREATE ROW ACCESS POLICY p ON {desk.t} GRANT TO ('allUsers') FILTER USING (TRUE)")
    with pytest.raises(AirsqlError, match="without losing its row access policies"):
        await desk.write("SELECT 1 AS id", "replace")
    assert desk.rows() == OLD


async def test_only_a_whole_replace_goes_without_a_lock_that_it_may_not_create(desk, google):
    desk.create(rows=OLD)
    google.fail("tables.get", 403, "accessDenied", match="airsql_lock", times=99)
    with pytest.raises(AirsqlError, match="Data Editor on the whole dataset"):
        await desk.merge([(3, "c")])
    await desk.write([(3, "c")], "truncate")
    assert desk.rows() == [(3, "c")]


@pytest.mark.parametrize("roles", [USUAL, None])
async def test_a_small_result_opens_no_read_session(bq, google, roles, caplog):
    google.roles = roles
    assert (await collect(query(bq, "SELECT 1 AS n"))).to_pylist() == [{"n": 1}]
    assert (google.read_sessions, "page by page" in caplog.text) == (0, False)


async def test_a_large_result_is_paged_in_order_and_the_log_names_the_role(desk, google, caplog):
    google.page_rows, count = 2000, batching.SMALL_ROWS + 1
    rows = await collect(
        query(desk.db, f"SELECT n FROM UNNEST(GENERATE_ARRAY(1, {count})) AS n ORDER BY n DESC")
    )
    assert rows["n"].to_pylist() == list(range(count, 0, -1))
    assert "Read Session User" in caplog.text


async def test_pages_and_the_read_api_give_the_same_values(bq, google, monkeypatch):
    bq.rows(
        "CREATE TABLE t AS SELECT -9223372036854775807 AS i, 0.1 AS f, CAST('-inf' AS FLOAT64) AS inf, "
        "NUMERIC '1.000000001' AS n, b'\\x00\\xff' AS b, '' AS s, TRUE AS yes, DATE '0001-01-01' AS d, "
        "TIME '23:59:59.999999' AS tm, DATETIME '9999-12-31 23:59:59.999999' AS dt, "
        "TIMESTAMP '1969-12-31 23:59:59.000001' AS ts, JSON '{\"a\":1.5}' AS j, "
        "INTERVAL -14 MONTH + INTERVAL 3 DAY - INTERVAL 90 SECOND AS span, "
        "[STRUCT(1 AS a, JSON 'null' AS doc, ['x'] AS tags)] AS nested"
    )
    bq.rows("INSERT INTO t (nested) VALUES ([])")
    paged = await collect(whole(bq))
    monkeypatch.setattr(batching, "SMALL_ROWS", 0)
    streamed = await collect(whole(bq))
    assert (paged.to_pylist(), paged.schema, google.read_sessions) == (
        streamed.to_pylist(),
        streamed.schema,
        1,
    )


@pytest.mark.parametrize("is_small", [True, False])
async def test_a_table_that_cannot_be_read_directly_is_queried(bq, google, monkeypatch, is_small):
    bq.rows("CREATE TABLE t AS SELECT 1 AS n UNION ALL SELECT 2")
    bq.rows(
        f"CREATE ROW ACCESS POLICY p ON {bq.schema}.t GRANT TO ('allUsers') FILTER USING (n IN (SELECT 1))"
    )
    google.fail("tabledata.list", 403, "accessDenied", match=bq.schema)
    monkeypatch.setattr(batching, "SMALL_ROWS", 9 * is_small)
    assert (await collect(whole(bq))).to_pylist() == [{"n": 1}]


async def test_a_script_succeeds_when_its_statements_cannot_be_listed(bq, table, google):
    google.job_list = "forbidden"
    await Run(bq.conn_id, f"INSERT INTO {table} VALUES (1); INSERT INTO {table} VALUES (2)")
    outcome = await Run(bq.conn_id, f"DECLARE x INT64 DEFAULT 2; SELECT x * COUNT(*) FROM {table}", fetch=[1])
    assert outcome.results[0].rows == [(4,)]
    with pytest.raises(AirsqlError, match=r"succeeded, but .* bigquery\.jobs\.list"):
        await Run(bq.conn_id, "SELECT 1; SELECT 2", fetch=[0])
