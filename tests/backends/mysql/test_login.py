"""TLS, a login that is cut short, and the files that a server may ask for."""

import asyncio
import socket
from functools import partial

import pytest
from asyncmy.constants import CLIENT

from airsql.backends.mysql import login
from airsql.devtools.servers.process import run
from airsql.errors import AirsqlError, TransientError
from airsql.runtime.connections import Connection
from tests.backends.mysql.running import execute
from tests.support.interruptions import errors_logged_on_cancelling
from tests.support.mariadb import MariaDB

CIPHER = "SHOW STATUS LIKE 'Ssl_cipher'"


async def log_in(fields):
    (await login.log_in(Connection("c", **fields), None)).close()


async def test_tls_is_used_and_checked_as_the_connection_asks(add_connection, tmp_path, maria):
    for name in ("own", "other"):
        files = ["-keyout", tmp_path / f"{name}.key", "-out", tmp_path / f"{name}.pem"]
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        run(["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", *files])
    own, other = ({"ssl": {"ca": str(tmp_path / f"{name}.pem")}} for name in ("own", "other"))
    with MariaDB(tmp_path, f"--ssl-cert={tmp_path}/own.pem", f"--ssl-key={tmp_path}/own.key") as server:

        async def is_encrypted(extra):
            conn_id = add_connection(server.connection(None) | {"extra": extra})
            return bool((await execute(conn_id, CIPHER))[0][1])

        assert await is_encrypted({})
        assert await is_encrypted(own | {"ssl_mode": "VERIFY_CA"})
        assert not await is_encrypted({"ssl_mode": "DISABLED"})
        assert await errors_logged_on_cancelling(partial(log_in, server.connection(None))) == []
        for extra in (other, own | {"ssl_mode": "VERIFY_IDENTITY"}):
            with pytest.raises(AirsqlError, match="certificate verify failed"):
                await is_encrypted(extra)
    for extra, message in [({"ssl_mode": "REQUIRED"}, "asks for TLS"), ({"iam": True}, "'iam'")]:
        with pytest.raises(AirsqlError, match=message):
            await execute(add_connection(maria.connection | {"extra": extra}), CIPHER)


async def test_a_login_stops_whenever_it_is_cancelled(maria):
    assert await errors_logged_on_cancelling(partial(log_in, maria.connection)) == []


async def test_a_server_that_never_greets_is_a_passing_fault(monkeypatch):
    monkeypatch.setattr(login, "LOGIN_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        host, port = silent.getsockname()
        with pytest.raises(TransientError, match=r"did not end in 0\.1 seconds"), login.translating("c"):
            async with asyncio.timeout(10):
                await log_in({"conn_type": "mysql", "host": host, "port": port})


async def test_the_server_gets_no_local_file(desk, maria, tmp_path, monkeypatch):
    desk.create()
    (path := tmp_path / "rows.tsv").write_text("1\ta\n")
    with pytest.raises(AirsqlError, match="not allowed"):
        await execute(maria.conn_id, f"LOAD DATA LOCAL INFILE '{path}' INTO TABLE t")
    # A server that asks although the client has not offered gets nothing either.
    monkeypatch.setattr(login, "_Driver", partial(login._Driver, client_flag=CLIENT.LOCAL_FILES))
    with pytest.raises(AirsqlError, match="airsql sends none"):
        await execute(maria.conn_id, f"LOAD DATA LOCAL INFILE '{path}' INTO TABLE t")
    assert desk.rows() == []
