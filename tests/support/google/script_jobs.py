"""Gives the emulator's scripts child jobs like BigQuery's: each with its own rows, type and line.

The statements that ran before a failure have theirs too.
"""

import threading
import time

from local_bigquery.catalog import tables
from local_bigquery.engine import database
from local_bigquery.jobs import query, runner, store
from local_bigquery.models import JobStatistics
from local_bigquery.sql import script
from sqlglot import exp

_current = threading.local()
_TYPES = {exp.Transaction: "BEGIN_TRANSACTION", exp.Commit: "COMMIT_TRANSACTION"}


def _noting_lines(parse):
    def statement(parser):
        line = parser.tokens[parser.i].line
        parsed = parse(parser)
        parsed.line = line
        return parsed

    return statement


def _following_lines(start):
    def init(interpreter, cursor, context, run_sql, report):
        def reporting(statistics):
            _current.children.append((_current.line, None, statistics))
            report(statistics)

        start(interpreter, cursor, context, run_sql, reporting)
        interpreter.handlers = {kind: _at_line(kind, run) for kind, run in interpreter.handlers.items()}

    return init


def _at_line(kind, handler):
    def handle(statement):
        # What a procedure or a text runs counts as the line that started it.
        outer = _current.nested
        if not outer:
            _current.line = getattr(statement, "line", 0)
        _current.nested = outer or kind in ("CALL", "EXECUTE")
        try:
            return handler(statement)
        finally:
            _current.nested = outer

    return handle


def _keeping_rows(run):
    def statement(cursor, tree, context, destination, *rest):
        statistics = run(cursor, tree, context, destination, *rest)
        own = None
        if destination and context.system["script.job_id"]:
            own = destination.replace(tableId=f"{destination.tableId}_{len(_current.children)}")
            source, copy = (tables.name(*tables.reference(table)) for table in (destination, own))
            with database.cursor() as outside_the_transaction:
                outside_the_transaction.execute(f"CREATE TABLE {copy} AS FROM {source}")
        statistics = statistics.replace(statementType=_TYPES.get(type(tree), statistics.statementType))
        _current.children.append((_current.line, own, statistics))
        return statistics

    return statement


def _from_the_start(execute):
    def run(*arguments, **options):
        _current.children, _current.line, _current.nested = [], 0, False
        return execute(*arguments, **options)

    return run


def _describing_children(run):
    def query_job(job, *rest):
        reference, _current.children = job.jobReference, []
        try:
            statistics = run(job, *rest)
        except Exception:
            now = time.time_ns() // 1_000_000
            for index, (_, _, done) in enumerate(_current.children):
                name = f"script_job_{reference.jobId}_{index}"
                facts = JobStatistics(parentJobId=reference.jobId, creationTime=str(now + index), query=done)
                store.save(runner._done(runner._job(reference.projectId, name, job.configuration), facts))
            raise
        now = time.time_ns() // 1_000_000
        for index, (line, rows, _) in enumerate(_current.children if statistics.numChildJobs else []):
            child = store.load(reference.projectId, f"script_job_{reference.jobId}_{index}")
            origin = {"evaluationKind": "STATEMENT", "stackFrames": [{"startLine": line}]}
            more = {"scriptStatistics": origin, "creationTime": str(now + index)}
            child.configuration.query.destinationTable = rows
            store.save(child.replace(statistics=JobStatistics.model_validate(child.statistics.dump() | more)))
        return statistics

    return query_job


def install():
    script.Parser.statement = _noting_lines(script.Parser.statement)
    script.Interpreter.__init__ = _following_lines(script.Interpreter.__init__)
    query._statement = _keeping_rows(query._statement)
    query.execute = _from_the_start(query.execute)
    runner._query = _describing_children(runner._query)
