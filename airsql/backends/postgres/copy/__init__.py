"""Rows into, out of and between Postgres servers through COPY.

``reading`` decodes COPY's binary format into Arrow with numpy, a column at a time. For a CSV export it
can have Postgres write the ``lines`` instead. ``writing`` converts Arrow batches within each column's
``limits`` and encodes them, in the binary format where every column has one.
``piping`` passes the bytes from one server to another without decoding them, if their types agree.
Rows must leave a server through ``streams.copy_out``, since asyncpg's own COPY loses those before a notice.

Every function takes a plain asyncpg connection inside the caller's transaction, and leaves no session state.
Piping between equal types needs no pyarrow, which takes longer to import than a small table does to copy.
"""

from typing import TYPE_CHECKING

from airsql import lazy
from airsql.backends.postgres.copy.catalog import describe
from airsql.backends.postgres.copy.piping import pipe

if TYPE_CHECKING:
    from airsql.backends.postgres.copy.reading import read_batches
    from airsql.backends.postgres.copy.types import column_types
    from airsql.backends.postgres.copy.writing import write_batches
else:
    __getattr__ = lazy.exports(
        globals(),
        f"{__name__}.reading:read_batches",
        f"{__name__}.types:column_types",
        f"{__name__}.writing:write_batches",
    )

__all__ = ["column_types", "describe", "pipe", "read_batches", "write_batches"]
