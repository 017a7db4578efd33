"""One test's dataset or bucket. Both go past the proxy, so they meet no fault and leave no log."""

import base64
import datetime as dt
import functools
import json
from decimal import Decimal
from urllib.parse import quote

import httpx

from tests.support.databases import unique

# Written apart from airsql's own decoder, so that a mistake there cannot hide in the tests.
_PARSERS = {
    "INTEGER": int,
    "FLOAT": float,
    "NUMERIC": Decimal,
    "BIGNUMERIC": Decimal,
    "BOOLEAN": lambda text: text == "true",
    "BYTES": base64.b64decode,
    "DATE": dt.date.fromisoformat,
    "TIME": dt.time.fromisoformat,
    "DATETIME": dt.datetime.fromisoformat,
    "TIMESTAMP": lambda text: dt.datetime.fromtimestamp(0, dt.UTC) + dt.timedelta(microseconds=int(text)),
    "JSON": json.loads,
}


class EmulatorError(Exception):
    """An emulator refused a test's own request."""


@functools.cache
def _client():
    return httpx.Client(timeout=120, trust_env=False)


def call(method, url, **options):
    response = _client().request(method, url, **options)
    if response.is_error:
        raise EmulatorError(f"{response.status_code}: {response.text}")
    return response


def _row(fields, row):
    return tuple(_value(field, cell["v"]) for field, cell in zip(fields, row["f"], strict=True))


def _value(field, value):
    if value is None:
        return None
    if field.get("mode") == "REPEATED":
        return [_value(field | {"mode": "NULLABLE"}, item["v"]) for item in value]
    if field["type"] == "RECORD":
        return dict(
            zip([child["name"] for child in field["fields"]], _row(field["fields"], value), strict=True)
        )
    return _PARSERS.get(field["type"], str)(value)


class BigQueryDataset:
    """A new dataset, named by ``schema``, with the surface of ``PostgresDatabase``."""

    name = "bigquery"

    def __init__(self, google, conn_id=None, **properties):
        self.project = google.project
        self.connection = google.connection()
        self.conn_id = conn_id
        self.schema = unique("dataset")
        self._api = f"{google.bigquery_url}/bigquery/v2/projects/{self.project}"
        self._reference = {"projectId": self.project, "datasetId": self.schema}
        google.datasets.add(self.schema)
        call("POST", f"{self._api}/datasets", json={"datasetReference": self._reference, **properties})

    def rows(self, sql):
        """Run SQL, in which a bare table name means this dataset, and return typed rows."""
        query = {"query": sql, "useLegacySql": False, "defaultDataset": self._reference, "timeoutMs": 120_000}
        query["formatOptions"] = {"useInt64Timestamp": True}
        result = call("POST", f"{self._api}/queries", json=query).json()
        if not result["jobComplete"] or result.get("pageToken"):
            raise EmulatorError("The result did not come in one reply.")
        return [_row(result["schema"]["fields"], row) for row in result.get("rows") or []]

    def table(self, name):
        """The table's REST resource."""
        return call("GET", f"{self._api}/datasets/{self.schema}/tables/{quote(name, safe='')}").json()

    def add_table(self, name, fields, **properties):
        """Create a table from its REST resource."""
        reference = self._reference | {"tableId": name}
        body = {"tableReference": reference, "schema": {"fields": fields}, **properties}
        call("POST", f"{self._api}/datasets/{self.schema}/tables", json=body)

    def tables(self):
        """The names of the dataset's tables."""
        listed = call("GET", f"{self._api}/datasets/{self.schema}/tables").json().get("tables") or []
        return [table["tableReference"]["tableId"] for table in listed]

    def dataset(self):
        """The dataset's REST resource."""
        return call("GET", f"{self._api}/datasets/{self.schema}").json()

    def patch(self, changes, table=None):
        """Change the dataset, or a table in it, and return its resource."""
        url = f"{self._api}/datasets/{self.schema}" + (f"/tables/{table}" if table else "")
        return call("PATCH", url, json=changes).json()


class Bucket:
    """A new bucket."""

    def __init__(self, google, conn_id=None):
        self.name = unique("bucket")
        self.connection = google.connection()
        self.conn_id = conn_id
        self._objects = f"{google.storage_url}/storage/v1/b/{self.name}/o"
        call("POST", f"{google.storage_url}/storage/v1/b", json={"name": self.name})

    def uri(self, name=""):
        return f"gs://{self.name}/{name}"

    def put(self, name, content):
        """Store bytes or text, and return the object's URI."""
        url = self._objects.replace("/storage/", "/upload/storage/", 1)
        call("POST", url, params={"uploadType": "media", "name": name}, content=content)
        return self.uri(name)

    def get(self, name):
        return call("GET", f"{self._objects}/{quote(name, safe='')}?alt=media").content

    def names(self, prefix=""):
        items = call("GET", self._objects).json()["items"]
        return sorted(item["name"] for item in items if item["name"].startswith(prefix))
