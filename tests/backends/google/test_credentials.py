"""Each request is made as the identity that was asked for, or not at all."""

import asyncio
import json
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from airsql.backends.google import hosts
from airsql.backends.google.client import client
from airsql.errors import AirsqlError
from airsql.runtime.connections import look_up
from tests.backends.google.running import Run, until

A, B, C = (f"{name}@p-{name}.iam.gserviceaccount.com" for name in "abc")


async def caller(google, conn_id, **options):
    """Make a request, and return whose token it had."""
    async with client(await look_up(conn_id, since=time.time()), options) as api:
        await api.call("GET", f"{hosts.bigquery()}/bigquery/v2/projects/{google.project}/datasets")
    return google.calls("datasets.list")[-1].identity


async def test_every_source_of_credentials(google, add_connection, tmp_path):
    key, subject = tmp_path / "key.json", tmp_path / "subject"
    key.write_text(json.dumps(google.key(A)))
    subject.write_text("workload")
    federated = {
        "type": "external_account",
        "audience": "pool",
        "subject_token_type": "jwt",
        "token_url": f"{google.url}/token",
        "credential_source": {"file": str(subject)},
    }
    for extra, identity in [
        ({"key_path": str(key), "keyfile_dict": "", "is_anonymous": "False"}, A),
        ({"extra__google_cloud_platform__keyfile_dict": key.read_text()}, A),
        ({"credential_config_file": federated}, "workload"),
        ({"credential_config_file": json.dumps(federated), "impersonation_chain": B}, B),
        ({"key_path": ""}, f"default@{google.project}.iam.gserviceaccount.com"),
    ]:
        assert await caller(google, add_connection(google.connection(**extra))) == identity


async def test_an_anonymous_connection_looks_for_no_credential(google, add_connection, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "/missing.json")
    assert await caller(google, add_connection(google.connection())) is None
    assert len(google.requests) == 1


async def test_a_chain_scopes_and_a_quota_project(google, add_connection):
    extra = {"impersonation_chain": f"{B}, {C}", "scope": "s1, s2", "quota_project_id": "payer"}
    conn_id = add_connection(google.connection(keyfile_dict=google.key(A), **extra))
    assert await caller(google, conn_id) == C
    [request] = google.calls("impersonate")
    assert request.identity == A
    assert (request.json["delegates"], request.json["scope"]) == (
        [f"projects/-/serviceAccounts/{B}"],
        ["s1", "s2"],
    )
    assert google.requests[-1].headers["X-Goog-User-Project"] == "payer"
    assert await caller(google, conn_id, impersonation_chain=[B]) == B


async def test_the_chosen_identity_makes_every_call_of_a_job(google, add_connection):
    conn_id = add_connection(google.connection(keyfile_dict=google.key(A)))
    await Run(conn_id, "SELECT 1", options={"impersonation_chain": B})
    google.hold()
    run = Run(conn_id, "SELECT 1", options={"impersonation_chain": B})
    await until(lambda: google.calls("jobs.get"))
    await run.kill()
    calls = {
        (request.name, request.identity) for request in google.requests if request.name.startswith("jobs.")
    }
    assert calls == {(f"jobs.{name}", B) for name in ("insert", "get", "getQueryResults", "cancel")}


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"key_secret_project_id": "SECRET"}, "key_secret_project_id needs key_secret_name"),
        ({"delegate_to": "SECRET"}, "delegate_to is not supported"),
        ({"client_id": "a", "client_secret": "SECRET"}, "client_id needs idp_issuer_url"),
        ({"keyfile_dict": '{"private_key": "SECRET'}, "keyfile_dict is not valid JSON"),
        ({"keyfile_dict": {"type": "other", "private_key": "SECRET"}}, "keyfile_dict.*valid type"),
        ({"keyfile_dict": {"type": "service_account", "private_key": "SECRET"}}, "usable.*client_email"),
        ({"keyfile_dict": {"token_uri": "", "client_email": A, "private_key": "SECRET"}}, "usable"),
        ({"key_path": "/missing/SECRET"}, "key_path cannot be read"),
        ({"key_path": "a", "keyfile_dict": "SECRET"}, "key_path and keyfile_dict exclude"),
        ({"is_anonymous": True, "impersonation_chain": B}, "is_anonymous cannot go with impersonation_chain"),
    ],
)
async def test_a_bad_connection_is_refused_by_name_without_its_secret(google, add_connection, extra, message):
    conn_id = add_connection(google.connection(**extra))
    with pytest.raises(AirsqlError, match=f"{conn_id}.*{message}") as caught:
        await caller(google, conn_id)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))
    assert not google.requests


async def test_malformed_default_credentials_are_an_error(google, add_connection, monkeypatch, tmp_path):
    (tmp_path / "key.json").write_text("{")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    with pytest.raises(AirsqlError, match="is not a valid json file"):
        await caller(google, add_connection(google.connection(key_path="")))


async def test_waiters_share_a_token_and_not_their_cancellation(google, add_connection):
    conn_id = add_connection(google.connection(keyfile_dict=google.key(A)))
    google.latency = 0.1
    google.fail("token", 503)
    first, *others = [asyncio.create_task(caller(google, conn_id)) for _ in range(20)]
    await until(lambda: google.calls("token"))
    first.cancel()
    assert await asyncio.gather(*others) == [A] * 19
    assert [request.status for request in google.calls("token")] == [503, 200]


def test_a_loop_ends_without_waiting_for_a_slow_token(google, add_connection):
    """A worker's loop ends when its task defers, times out or is killed."""
    conn_id = add_connection(google.connection(keyfile_dict=google.key(A)))
    asked, ended = threading.Event(), threading.Event()
    google.before("token", lambda: (asked.set(), ended.wait(30)))

    async def give_up():
        calling = asyncio.create_task(caller(google, conn_id))
        await until(asked.is_set)
        assert calling.cancel()

    with ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(asyncio.run, give_up()).result(timeout=15)
        finally:
            ended.set()


async def test_a_rotated_key_is_picked_up_by_a_waiting_task(google, add_connection):
    conn_id = add_connection(google.connection(keyfile_dict=google.key(A) | {"private_key_id": "old"}))
    hold = google.hold()
    run = Run(conn_id, "SELECT 1")
    await until(lambda: hold.jobs)
    add_connection(google.connection(keyfile_dict=google.key(A) | {"private_key_id": "new"}), conn_id)
    google.fail("token", 400, "invalid_grant")
    google.expire_tokens()
    hold.release()
    assert (await run).results[0].rows == [(1,)]


async def test_a_refused_key_or_token_fails_promptly(google, add_connection):
    conn_id = add_connection(google.connection(keyfile_dict=google.key(A)))
    google.fail("token", 400, "invalid_grant")
    with pytest.raises(AirsqlError, match=f"token request of connection '{conn_id}'.*invalid_grant"):
        await caller(google, conn_id)
    google.fail("datasets.list", 401, "authError", times=1000)
    with pytest.raises(AirsqlError, match="401 authError") as caught:
        await caller(google, conn_id)
    assert len(google.calls("datasets.list")) == 2
    assert "ya29" not in "".join(traceback.format_exception(caught.value))
