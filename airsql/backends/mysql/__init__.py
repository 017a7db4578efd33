"""MySQL and MariaDB, through asyncmy.

``database.py`` is the interface that jobs call. A ``session`` is one connection, which kills its statement if
it is cancelled. DDL commits by itself here, so ``scripts`` cuts a script into the parts that commit together,
and ``publishing`` makes a write's change of shape all or nothing. Both record their work in ``receipts``.
``engines`` finds writes that no rollback undoes, and ``zones`` keeps moments exact. ``reading`` and
``loading`` move rows as Arrow, and ``poller`` serves sensors with ``probes``. This module imports no driver.
"""

from airsql.backends.mysql.dialect import DIALECT
from airsql.backends.registry import DatabaseBackend

BACKEND = DatabaseBackend(DIALECT, "airsql.backends.mysql.database:MySQL", ("database", "schema"))
