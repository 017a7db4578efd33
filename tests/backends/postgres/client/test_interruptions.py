"""A login or a cancel request that is itself cancelled, at each turn of the event loop."""

from functools import partial

import pytest

from airsql.backends.postgres.client import driver
from airsql.backends.postgres.client.options import resolve
from airsql.runtime.connections import Connection
from tests.support.interruptions import errors_logged_on_cancelling


@pytest.mark.parametrize(
    "extra",
    [
        {"sslmode": "disable"},
        {"sslmode": "prefer"},
        {"sslmode": "require", "channel_binding": "require"},
    ],
    ids=["plain", "tls", "bound"],
)
async def test_a_cancelled_login_logs_no_error(pg, tls_postgres, extra):
    fields = pg.connection if extra["sslmode"] == "disable" else tls_postgres.connection()
    target = resolve(Connection("c", **fields, extra=extra), {})

    async def log_in():
        (await driver.connect(target)).terminate()

    assert await errors_logged_on_cancelling(log_in) == []


async def test_a_cancelled_cancel_request_logs_no_error(tls_postgres):
    session = await driver.connect(resolve(Connection("c", **tls_postgres.connection()), {}))
    try:
        assert await errors_logged_on_cancelling(partial(driver.request_cancel, session)) == []
    finally:
        session.terminate()
