"""Logging in to managed and unusual servers. A relay before a real Postgres plays their differences."""

import asyncio
import ssl
import sys
import threading
from types import SimpleNamespace

import pytest

from airsql.backends.postgres.client.login import Login
from airsql.errors import AirsqlError
from airsql.runtime.connections import Connection
from tests.faults.running import Copy, execute, role, wait
from tests.support.postgres_relay import Relay
from tests.support.postgres_servers import certificate
from tests.support.waiting import eventually

BOUND = {"sslmode": "require", "channel_binding": "require"}


@pytest.fixture
def ask(add_connection):
    async def ask(fields, extra, sql="SELECT current_user"):
        conn_id = add_connection(fields | {"extra": extra})
        rows = (await Copy(execute(conn_id, sql))).results[0].rows
        assert await Copy(wait(conn_id, sql)) == rows
        return rows[0][0]

    return ask


@pytest.fixture
def impostor(tmp_path):
    """The TLS contexts of a relay that has a certificate of its own."""
    (tmp_path / "own.pem").write_bytes(b"".join(certificate("impostor")))
    as_server, as_client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    as_server.load_cert_chain(tmp_path / "own.pem")
    as_client.check_hostname, as_client.verify_mode = False, ssl.CERT_NONE
    return as_server, as_client


async def test_channel_binding_logs_in(tls_postgres, ask):
    assert await ask(tls_postgres.connection(), BOUND) == "postgres"
    with pytest.raises(AirsqlError, match="password authentication failed"):
        await ask(tls_postgres.connection() | {"password": "wrong"}, BOUND)


async def test_channel_binding_notices_another_certificate(tls_postgres, ask, impostor):
    async with Relay(tls_postgres.port, tls=impostor) as relay:
        fields = tls_postgres.connection() | {"port": relay.port}
        assert await ask(fields, {"sslmode": "require"}) == "postgres"
        with pytest.raises(AirsqlError, match="channel binding check failed"):
            await ask(fields, BOUND)


@pytest.mark.parametrize(
    "replace",
    [
        {b"SCRAM-SHA-256-PLUS": b"SCRAM-SHA-256-NONE"},
        {b"\0\0\0\x0aSCRAM": b"\0\0\0\x03SCRAM"},
        {b"\0\0\0\x0aSCRAM": b"\0\0\0\x00SCRAM"},
    ],
    ids=["no binding", "a plain password", "no password"],
)
async def test_channel_binding_accepts_no_weaker_login(tls_postgres, ask, impostor, replace):
    async with Relay(tls_postgres.port, tls=impostor, replace=replace) as relay:
        with pytest.raises(AirsqlError, match="channel_binding=require cannot be met"):
            await ask(tls_postgres.connection() | {"port": relay.port}, BOUND)
    assert tls_postgres.password.encode() not in relay.sent


@pytest.mark.parametrize(("mode", "message"), [("disable", "needs TLS"), ("prefer", "rejected SSL")])
async def test_channel_binding_needs_tls(pg, ask, mode, message):
    with pytest.raises(AirsqlError, match=message):
        await ask(pg.connection, BOUND | {"sslmode": mode})


async def test_iam_logs_in_with_the_token_of_the_providers_hook(pg, ask, monkeypatch):
    fields = role(pg)

    def get_iam_token(conn):
        assert (conn.host, conn.extra_dejson["aws_conn_id"]) == (fields["host"], "aws")
        return conn.login, fields["password"], conn.port

    module = SimpleNamespace(PostgresHook=lambda conn_id: SimpleNamespace(get_iam_token=get_iam_token))
    monkeypatch.setitem(sys.modules, "airflow.providers.postgres.hooks.postgres", module)
    assert await ask(fields | {"password": None}, {"iam": True, "aws_conn_id": "aws"}) == fields["login"]


async def test_cancelled_logins_leave_one_slow_token_for_the_next(pg, monkeypatch):
    asked, answered = [], threading.Event()

    def get_iam_token(conn):
        asked.append(conn)
        answered.wait(20)
        return conn.login, pg.connection["password"], conn.port

    module = SimpleNamespace(PostgresHook=lambda conn_id: SimpleNamespace(get_iam_token=get_iam_token))
    monkeypatch.setitem(sys.modules, "airflow.providers.postgres.hooks.postgres", module)
    login = Login(Connection("c", **pg.connection, extra={"iam": True}), {})
    for _ in range(5):
        opening = asyncio.create_task(login.open())
        await eventually(lambda: asked)
        await asyncio.sleep(0.05)
        assert opening.cancel()
    answered.set()
    await (await login.open()).close()
    assert len(asked) == 1


async def test_a_cloud_sql_connection_works_without_its_proxy(tls_postgres, ask):
    fields = tls_postgres.connection() | {"conn_type": "gcpcloudsqldb"}
    extra = {"database_type": "postgres", "project_id": "p", "location": "eu", "instance": "i"}
    extra |= {"use_proxy": "False", "use_ssl": True}
    assert await ask(fields, extra | {"sslrootcert": str(tls_postgres.root_cert)}) == "postgres"
    refused = {"root certificate": {}, "Auth Proxy": {"use_proxy": True}, "mysql": {"database_type": "mysql"}}
    for message, change in refused.items():
        with pytest.raises(AirsqlError, match=message):
            await ask(fields, extra | change)


async def test_a_server_that_cannot_check_for_its_client_works(pg, ask):
    # Windows refuses any interval but 0, with the SQLSTATE that other systems give for a negative one.
    refused = {b"interval = 1000": b"interval = -100", b"interval', '1000'": b"interval', '-100'"}
    async with Relay(pg.server.port, replace=refused) as relay:
        fields, slow = pg.connection | {"port": relay.port}, "SELECT true FROM pg_sleep(0.1)"
        assert await ask(fields, {"sslmode": "disable"}, slow) is True


@pytest.mark.parametrize("shown_by", ["version", "refusal"])
async def test_redshift_is_refused_in_plain_words(pg, ask, shown_by):
    version = pg.rows("SHOW server_version")[0][0].encode()
    replace = {
        "version": {version: b"8.0.2".ljust(len(version))},
        "refusal": {b"conforming_strings\0on": b"conforming_strings\0xx"},
    }[shown_by]
    async with Relay(pg.server.port, replace=replace) as relay:
        with pytest.raises(AirsqlError, match="Postgres 13 or later, and does not support Redshift"):
            await ask(pg.connection | {"port": relay.port}, {"sslmode": "disable"})
