"""A connection that names no project takes one from its process, and a try's processes may disagree."""

import pytest

from airsql.backends.google.bigquery import DIALECT
from airsql.errors import AirsqlError
from airsql.jobs.base import advance
from airsql.runtime.attempt import Attempt, Place
from tests.faults.running import execute


async def test_a_job_is_not_sent_again_in_another_default_project(
    bq, google, table, add_connection, monkeypatch
):
    conn_id = add_connection(google.connection(is_anonymous=True, project=""))
    job = execute(conn_id, f"INSERT INTO `{bq.project}.{table}` VALUES (1)", dialect=DIALECT)

    def run(project, attempt):
        monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", project)
        return advance(job, attempt)

    hold = google.hold()
    sent = await run(bq.project, Attempt(place=Place.WORKER, inline_seconds=1))
    assert hold.jobs
    hold.release()
    returned = await run("of-the-triggerer", Attempt(sent.checkpoint, Place.TRIGGERER))
    assert (returned.state, returned.checkpoint.inline) == ("open", True)
    with pytest.raises(AirsqlError, match="names no project"):
        await run("of-another-worker", Attempt(returned.checkpoint, Place.WORKER))
    done = await run(bq.project, Attempt(returned.checkpoint, Place.WORKER))
    assert (done.result().facts["project_id"], bq.rows("SELECT n FROM t")) == (bq.project, [(1,)])
