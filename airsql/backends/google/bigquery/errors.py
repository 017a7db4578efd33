"""What a failed job means."""

from __future__ import annotations

import re

from airsql.backends.google.bigquery.api import JobRef, Resource, failure
from airsql.errors import AirsqlError

_THROTTLED = frozenset({"rateLimitExceeded", "jobRateLimitExceeded"})
_INTERNAL = frozenset({"backendError", "internalError", "badGateway", "jobBackendError", "jobInternalError"})
_CONTENTION = re.compile(r"due to concurrent update|Too many DML statements outstanding", re.IGNORECASE)
_ADVICE = {
    "accessDenied": "Grant the connection's account the permission named, or impersonate one that has it.",
    "notFound": "Check the name, and that the job's location is that of its datasets.",
    "invalidQuery": "Check the rendered SQL, which the job's page in the Google console shows.",
    "invalid": "Check the job's configuration and its data.",
    "duplicate": "Choose another name, or a write mode that takes an existing table.",
    "stopped": "It was cancelled or ran out of time. Clear the task to run it again.",
    "quotaExceeded": "Wait for the quota to refill, or have it raised.",
    "bytesBilledLimitExceeded": "Scan less, or raise maximum_bytes_billed.",
    "resourcesExceeded": "Make the query smaller or simpler.",
}
_MORE_ERRORS = 3


class JobFailedError(AirsqlError):
    """A BigQuery job ended with an error.

    :ivar job: Its resource.
    :ivar reason: BigQuery's word for the cause, such as ``invalidQuery``.
    :ivar detail: BigQuery's own message.
    """

    def __init__(self, job: Resource, conn_id: str, *, may_be_partial: bool = False) -> None:
        error = failure(job) or {}
        self.job = job
        self.reason = str(error.get("reason", ""))
        self.detail = str(error.get("message", ""))
        # A load names its bad rows only in the further errors.
        further = dict.fromkeys(other.get("message", "") for other in job["status"].get("errors") or [])
        details = [self.detail, *[text for text in further if text not in self.detail][:_MORE_ERRORS]]
        advice = _ADVICE.get(self.reason, "")
        if self.is_internal or self.is_throttled or self.is_contention:
            advice = "Retry the task."
        if may_be_partial:
            advice += (
                " The script is not one transaction, so it was not run again: its earlier statements may have"
                " taken effect, and running it again would repeat them."
            )
        said = " ".join(text.rstrip(". ") + "." for text in details)
        super().__init__(
            f"BigQuery job {JobRef.of(job)} on connection {conn_id!r} failed ({self.reason}): {said} "
            f"{advice.strip()}".strip()
        )

    @property
    def is_contention(self) -> bool:
        """Whether other writers of a table were in the way, so that the same job will succeed after them."""
        return bool(_CONTENTION.search(self.detail))

    @property
    def is_throttled(self) -> bool:
        """Whether a rate limit was in the way."""
        return self.reason in _THROTTLED

    @property
    def is_internal(self) -> bool:
        """Whether BigQuery itself failed. That is usually transient, but some queries cause it every time."""
        return self.reason in _INTERNAL


class ReadRefusedError(AirsqlError):
    """The Storage Read API refused a call.

    :ivar code: The name of gRPC's status.
    """

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code
