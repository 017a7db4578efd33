"""The server has no hash join for long text, so a join without an index compares every pair of rows."""

import re

import pandas as pd
import pytest

from airsql.backends.mysql.session import Session
from tests.replication.replicas import Replica
from tests.write.test_snapshot import snapshot

ROWS = 1000


@pytest.mark.parametrize("reopens", [True, False], ids=["as on MariaDB", "as on MySQL"])
async def test_no_statement_compares_every_pair_of_rows(desk, maria, add_connection, monkeypatch, reopens):
    monkeypatch.setattr(Session, "reopens_temporary_tables", reopens)
    run, slow = Session.run, []

    async def counted(session, sql, *arguments):
        staged = re.findall(r"airsql_staged_\w+", sql)
        assert reopens or len(staged) == len(set(staged))
        if not sql.startswith(("CREATE TEMPORARY", "UPDATE", "DELETE")):
            return await run(session, sql, *arguments)
        query = sql.partition(" AS ")[2] if sql.startswith("CREATE") else sql
        if query:
            plan = (await run(session, f"EXPLAIN {query}", 1 << 20)).rows
            # A table is scanned for each row of another if it follows that one, or is in such a subquery.
            for before, step in zip([(None,), *plan], plan, strict=False):
                is_inner = before[0] == step[0] and int(before[8] or 0) > 2
                is_inner |= step[1] == "DEPENDENT SUBQUERY"
                if is_inner and step[3] in ("ALL", "index") and step[8] != "2":
                    slow.append((query[:60], step))
        return await run(session, sql, *arguments)

    monkeypatch.setattr(Session, "run", counted)
    frame = pd.DataFrame({"id": [f"k{n}" for n in range(ROWS)], "v": range(ROWS)})
    await desk.write(frame, "append")
    await desk.merge(frame)
    for day in (1, 2):
        await snapshot(desk, frame.assign(v=frame.v * day), day, table=desk.table("history"))
    maria.rows("CREATE TABLE src (id varchar(20) PRIMARY KEY) SELECT * FROM t")
    replica = Replica(maria, maria, source_conn=add_connection(maria.connection))
    await replica.run()
    maria.rows("DELETE FROM src WHERE v % 7 = 0")
    await replica.run()
    assert replica.rows() == replica.source_rows()
    assert desk.rows("COUNT(*), COUNT(valid_to)", desk.table("history")) == [(2 * ROWS - 1, ROWS - 1)]
    assert not slow
