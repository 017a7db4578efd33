"""The fault proxy: one address for BigQuery, GCS and tokens. It adds behaviour and runs no SQL."""

import asyncio
import contextlib
import functools
import json
import socket
import struct
import tempfile

import aiohttp
from aiohttp import web
from anyio.from_thread import start_blocking_portal
from multidict import CIMultiDict
from yarl import URL

from airsql.devtools.servers.host import HOST
from tests.support.google import paging, roles
from tests.support.google.contention import TOO_FAST
from tests.support.google.emulators import PROJECT, emulators
from tests.support.google.identities import Identities, private_key_text
from tests.support.google.jobs import Ledger
from tests.support.google.messages import Reply, Request
from tests.support.google.script import Hold, Script

BAD_GATEWAY = b"<html><title>Error 502 (Server Error)</title><p>That's an error.</p></html>"
HOP_HEADERS = {"content-length", "transfer-encoding", "connection", "keep-alive", "expect", "authorization"}


class Google(Script):
    """Both emulators and the proxy, which serves from a thread of this process while a ``with`` block lasts.

    ``env`` points a process at it, default credentials included. ``bigquery_url`` and ``storage_url`` reach
    the emulators past the proxy, and the Storage Read API, at ``read_url``, has no proxy. It asks this one
    before it opens a session, and ``read_sessions`` counts those. A list of datasets holds only ``datasets``,
    those made since the last reset, so that no test searches those of all the others.
    """

    project = PROJECT

    def __enter__(self):
        self._identities = Identities()
        self._metadata_turn = asyncio.Lock()
        self._ledger = Ledger(self, self._forward)
        with contextlib.ExitStack() as cleanup:
            self._portal = cleanup.enter_context(start_blocking_portal())
            self.reset()
            self.host = cleanup.enter_context(self._portal.wrap_async_context_manager(self._serving()))
            self.url = f"http://{self.host}"
            self.bigquery_url, self.storage_url, self.read_url = cleanup.enter_context(emulators(self.url))
            key_file = cleanup.enter_context(tempfile.NamedTemporaryFile("w", suffix=".json"))
            print(
                json.dumps(self.key(f"default@{PROJECT}.iam.gserviceaccount.com")), file=key_file, flush=True
            )
            cleanup.callback(self.reset)
            self._cleanup = cleanup.pop_all()
        self.env = {
            "BIGQUERY_EMULATOR_HOST": self.host,
            "BIGQUERY_STORAGE_EMULATOR_HOST": self.read_url,
            "STORAGE_EMULATOR_HOST": self.url,
            "IAM_CREDENTIALS_EMULATOR_HOST": self.url,
            "GOOGLE_APPLICATION_CREDENTIALS": key_file.name,
        }
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def reset(self):
        """Forget faults, settings, requests and jobs. Jobs still held never run."""
        super().reset()
        self._portal.call(self._ledger.abandon)
        self._ledger = Ledger(self, self._forward)
        self.requests = []
        self.read_sessions = 0
        self.datasets = set()

    @property
    def jobs(self):
        """The jobs submitted since the last reset, by id."""
        return dict(self._ledger.jobs)

    def calls(self, name):
        """The requests for one method, such as ``"jobs.get"``, oldest first."""
        return [request for request in list(self.requests) if request.name == name]

    def hold(self, match="", state="RUNNING"):
        """Keep jobs whose id or configuration mentions ``match`` in ``state`` until they are released."""
        self.holds.append(hold := Hold(match, state, functools.partial(self._portal.call, self._release)))
        return hold

    def key(self, email):
        """A service account's key file, as a dict, whose tokens come from the proxy."""
        account = {"type": "service_account", "project_id": PROJECT, "client_email": email}
        return account | {"private_key": private_key_text(), "token_uri": f"{self.url}/token"}

    def connection(self, **extra):
        """The fields of an Airflow connection, which is anonymous unless extras are given."""
        extra = {"project": PROJECT, **(extra or {"is_anonymous": True})}
        return {"conn_type": "google_cloud_platform", "extra": extra}

    def expire_tokens(self):
        self._identities.tokens.clear()

    def _release(self, hold, ids, run):
        if not ids and hold in self.holds:
            self.holds.remove(hold)
        self._ledger.release(ids or hold.jobs, run)

    @contextlib.asynccontextmanager
    async def _serving(self):
        self._session = aiohttp.ClientSession(auto_decompress=False, skip_auto_headers=["Accept-Encoding"])
        runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)
        async with self._session:
            await runner.setup()
            try:
                await web.TCPSite(runner, HOST, 0, backlog=4096).start()
                yield f"{HOST}:{runner.addresses[0][1]}"
            finally:
                await runner.cleanup()

    async def _handle(self, incoming):
        if incoming.path == "/read-session":
            lacking = roles.lacking(self.roles, "readsessions.create")
            self.read_sessions += not lacking
            return web.Response(status=403 if lacking else 200, text=lacking)
        body = await incoming.content.read()
        request = Request(incoming.method, incoming.rel_url, CIMultiDict(incoming.headers), body)
        request.headers.pop("Content-Encoding", None)
        request.identity = self._identities.owner(request)
        self.requests.append(request)
        fault = self.take_fault(request)
        await asyncio.sleep(self.latency)
        if fault and fault.action:
            await asyncio.to_thread(fault.action)
        if fault is None or fault.how in ("drop", "meanwhile"):
            reply = await self._answer(request)
        elif fault.how == "html":
            reply = Reply(502, BAD_GATEWAY, CIMultiDict({"Content-Type": "text/html"}))
        else:
            reply = Reply.error(fault.reason, fault.message, fault.status)
        if fault and fault.how in ("reset", "drop"):
            _reset(incoming.transport)
        else:
            request.status = reply.status
        return web.Response(status=reply.status, body=reply.body, headers=_end_to_end(reply.headers))

    async def _answer(self, request):
        if request.name == "token":
            return self._identities.grant(request, self.token_lifetime)
        # The address of an upload session is its own credential.
        required = self.require_tokens and not request.name.endswith(".upload")
        if not request.identity and (
            required or request.name == "impersonate" or "Authorization" in request.headers
        ):
            return Reply.error("authError", "Request had invalid authentication credentials.", 401)
        if request.name == "impersonate":
            return self._identities.impersonate(request, self.token_lifetime)
        if refusal := roles.refusal(self.roles, request):
            return refusal
        if request.name.startswith(("datasets.", "tables.")):
            return await self._about_metadata(request)
        answer = {
            "jobs.insert": self._ledger.insert,
            "jobs.upload": self._ledger.upload,
            "jobs.list": self._ledger.list,
            "objects.list": functools.partial(
                paging.page_objects, forward=self._forward, size=self.page_objects
            ),
            "objects.insert": functools.partial(paging.insert_object, forward=self._forward),
        }.get(request.name, self._ledger.about_job if "job" in request.parts else self._forward)
        if self.page_rows and request.name in ("jobs.getQueryResults", "tabledata.list"):
            return await paging.page_rows(request, answer, self.page_rows)
        return await answer(request)

    async def _about_metadata(self, request):
        if request.method == "GET":
            reply = await self._ledger.locations.placed(request)
            if request.name != "datasets.list" or reply.status != 200:
                return reply
            listed = reply.json.get("datasets") or []
            own = [each for each in listed if each["datasetReference"]["datasetId"] in self.datasets]
            return Reply.of(reply.json | {"datasets": own})
        if request.name == "datasets.insert":
            self.datasets.add(request.json["datasetReference"]["datasetId"])
        if self.clock_speed and request.name in ("tables.insert", "tables.patch", "tables.update"):
            name = request.parts["table"] or request.json["tableReference"]["tableId"]
            if self._ledger.contention.is_too_fast(
                (request.parts["project"], request.parts["dataset"], name)
            ):
                return Reply.error(**TOO_FAST)
        # The emulator does not make two changes at once atomic. BigQuery answers the second with 409 or 412.
        async with self._metadata_turn:
            return await self._ledger.locations.placed(request)

    async def _forward(self, request):
        is_bigquery = request.path.removeprefix("/upload").startswith("/bigquery/")
        url = URL(
            (self.bigquery_url if is_bigquery else self.storage_url) + request.url.raw_path_qs, encoded=True
        )
        async with self._session.request(
            request.method,
            url,
            headers=_end_to_end(request.headers),
            data=request.body or None,
            allow_redirects=False,
        ) as response:
            return Reply(response.status, await response.read(), CIMultiDict(response.headers))


def _end_to_end(headers):
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in HOP_HEADERS)


def _reset(transport):
    if transport is not None:
        transport.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
        )
        transport.abort()
