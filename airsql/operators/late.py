"""What operators need only once they run, imported on first use.

Imported with the operators, the jobs and the SQL text layer would double what airsql adds to a DAG's parse.
Operators write ``late.Execute(...)`` in their methods, and import the same names for annotations alone.
"""

from typing import TYPE_CHECKING

from airsql import lazy

if TYPE_CHECKING:
    from airsql.attempt import Attempt, Place, Ticket
    from airsql.connections import Endpoint, look_up_now
    from airsql.databases import dialect_of
    from airsql.jobs.appear import Appear
    from airsql.jobs.base import Envelope, advance
    from airsql.jobs.bigquery import InsertJob
    from airsql.jobs.empty import EmptySourceError, SomeRows
    from airsql.jobs.execute import Execute
    from airsql.jobs.files import ExportFile, FileRows
    from airsql.jobs.frame import ReadFrame
    from airsql.jobs.memory import Input, MemoryRows
    from airsql.jobs.metadata import Metadata
    from airsql.jobs.peek import Peek, selected
    from airsql.jobs.rows import FrameRows, QueryRows
    from airsql.jobs.wait import Wait
    from airsql.jobs.write import DropTemporary, WriteTable
    from airsql.operators.scope import Scope
    from airsql.statements import Query, Schedule, Script
    from airsql.text.draft import Spelled, is_frame
    from airsql.text.templating import Sql
else:
    __getattr__ = lazy.exports(globals())
