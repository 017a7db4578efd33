"""Running one write: the statements that modes are made of, in standard SQL."""

from __future__ import annotations

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from airsql.errors import AirsqlError
from airsql.model.statements import Column, Outcome, Result
from airsql.model.write import OVERTAKEN, THIS, Write
from airsql.write import checking
from airsql.write.guards import Guards
from airsql.write.merging import Merge
from airsql.write.modes import mode_named
from airsql.write.plan import Field, Plan, match, named, wanted_columns

if TYPE_CHECKING:
    from airsql.model.abilities import Abilities
    from airsql.runtime.attempt import Attempt
    from airsql.sqltext.dialect import Dialect

Facts = dict[str, Any]
_PERIODS = ("HOUR", "DAY", "MONTH", "YEAR")


def staging_name() -> str:
    """Return a new name for a temporary table that holds a write's rows."""
    return f"airsql_staged_{uuid.uuid4().hex}"


class Conversion(NamedTuple):
    """SQL for a value in another type, and for whether it is unchanged (``None`` if it always is)."""

    value: str
    is_exact: str | None = None


class Destination(Protocol):
    """What a writer needs to know of its database."""

    abilities: ClassVar[Abilities]
    attempt: Attempt

    @property
    def dialect(self) -> Dialect: ...


class Writer(ABC):
    """Runs a write's mode inside a transaction that the database has opened.

    A database supplies the four abstract methods, and overrides any other where it differs. Methods take
    ``rows``: a query for the plan's written columns, in the table's order, names and types.
    """

    table_options: ClassVar[tuple[str, ...]] = ()
    """Those of a Table's ``indexes``, ``grants`` and ``description`` that it applies."""

    def __init__(self, database: Destination, write: Write) -> None:
        for option in write.table.furnishings:
            if option not in self.table_options:
                raise AirsqlError(
                    f"airsql sets no {option} on {database.dialect.name}, so {write.table} takes none."
                )
        self.mode = mode_named(write.mode)(write)
        self.abilities = database.abilities
        self.dialect = database.dialect
        self.quote = database.dialect.identifier
        self.attempt = database.attempt
        self.write = write
        self.target = self.dialect.table(write.table)
        self.guards = Guards(self.error)
        self.is_staged = False
        """The rows come from a staging table, so they stay the same however often they are read."""

    @abstractmethod
    async def find(self) -> list[Field] | None:
        """Return the table's columns, or ``None`` if it is missing."""

    @abstractmethod
    async def describe(self, sql: str) -> list[Column]:
        """Return a query's columns without running it. Types are spelt as :meth:`find` spells them."""

    @abstractmethod
    async def execute(self, sql: str) -> int | None:
        """Run a statement, and return how many rows it wrote."""

    @abstractmethod
    async def fetch(self, sql: str) -> Result:
        """Run a query."""

    async def run(self, sql: str) -> Outcome:
        """Write a query's rows."""
        if self.mode.view_kind:
            return Outcome(facts=await self.define_view(sql))
        existing = await self.find()
        return await self.apply(await self.plan(await self.describe(sql), existing), sql)

    async def define_view(self, sql: str) -> Facts:
        """Make the target a view of the mode's kind, if the checks pass."""
        raise AirsqlError(
            f"airsql cannot define a {self.write.mode.replace('_', ' ')} on {self.dialect.name}."
        )

    def require_view(self, kind: str | None) -> None:
        """Refuse a target that exists and is of another kind than the mode's view."""
        if kind and kind != self.mode.view_kind:
            raise AirsqlError(
                f"{self.write.table} is a {kind.lower()}, which a {self.write.mode.replace('_', ' ')} never "
                "replaces. Drop it yourself, or choose another name."
            )

    async def plan(self, source: Sequence[Column], existing: Sequence[Field] | None) -> Plan:
        """Decide what happens to each column."""
        declared = await self.declared()
        plan = self.mode.plan(source, wanted_columns(self.write, source, declared), existing)
        undeclared = {column.name for column in plan.retyped if not match(column.name, declared)}
        plan.fallbacks = [column for column in existing or () if column.name in undeclared]
        if existing and self.write.widens and not self.mode.follows_source:
            plan.widen(self.dialect.is_wider)
        if not self.abilities.retypes_columns:
            for column in existing or ():
                plan.keep_type(column)
        if self.write.is_model and self.mode.follows_source:
            plan.take_source_order()
        return plan

    async def declared(self) -> dict[str, Field]:
        """Return the columns whose types the task states."""
        specs = [*(self.write.table.schema_fields or ())]
        specs += [{"name": name, "type": type_} for name, type_ in self.write.column_types.items()]
        if not all("name" in spec and "type" in spec for spec in specs):
            raise AirsqlError(f"Each of the schema_fields of {self.write.table} needs a name and a type.")
        return {spec["name"]: await self.declare(dict(spec)) for spec in specs}

    async def apply(self, plan: Plan, sql: str) -> Outcome:
        """Write a query's rows by a plan."""
        if self.write.expects_no_rows and plan.exists and not self.write.dry_run:
            await self._refuse_rows()
        if plan.fallbacks and not self.write.dry_run:
            sql = await self._keep_types_of_empty_columns(plan, await self.settled(sql))
        rows = self.mode.select(self, plan, sql)
        if self.write.dry_run:
            return Outcome(facts=await self._dry_run(plan, rows))
        with self.guards.explaining(), self._naming_conversions(plan):
            return Outcome(facts=await self.publish(plan, await self.mode.prepare(self, plan, rows)))

    async def prepare_merge(self, plan: Plan, rows: str) -> Merge:
        """Stage a merge's rows, and refuse those that would leave a key in the table twice."""
        self.is_staged &= plan.latest_by is None
        merge = Merge(self, plan, await self.settled(rows))
        await merge.survey()
        await merge.refuse_hidden_matches()
        return merge

    async def proves_keys_distinct(self, merge: Merge) -> bool:
        """Tell, if there is a quicker way than grouping, that no source key is repeated or holds a NULL."""
        return False

    async def publish(self, plan: Plan, rows: str) -> Facts:
        """Change the table and check it. An error rolls the change back."""
        facts = await self.change(plan, rows)
        await self.check(self.target)
        return facts

    async def change(self, plan: Plan, rows: str) -> Facts:
        """Create the table or change it, as the mode says."""
        return await (self.mode.change if plan.exists else self.mode.create)(self, plan, rows)

    async def check(self, table: str) -> None:
        """Run the checks on the table as it would be."""
        await checking.check_write(self, table)

    async def fetch_check(self, sql: str) -> Result:
        """Run a check. A database without booleans gives its truth values as Python's here."""
        return await self.fetch(sql)

    async def settled(self, rows: str) -> str:
        """Return the rows from a staging table."""
        if not self.is_staged:
            rows, self.is_staged = f"SELECT * FROM {await self.stage(rows)}", True
        return rows

    async def stage(self, rows: str) -> str:
        """Keep the rows until the write ends, and return their table's name."""
        table = staging_name()
        await self.execute(f"CREATE TEMPORARY TABLE {table} AS {rows}")
        return table

    async def create(self, plan: Plan, rows: str) -> int | None:
        """Make the table, and its schema if that is missing, with the rows in it."""
        await self.create_schema()
        await self.execute(f"CREATE TABLE {self.target} ({self.definitions(plan)})")
        return await self.insert(plan, rows)

    async def create_schema(self) -> None:
        """Make the table's schema if it is missing."""
        if self.abilities.schemas and (schema := self.dialect.name_parts(self.write.table)[:-1]):
            await self.execute(f"CREATE SCHEMA IF NOT EXISTS {'.'.join(map(self.quote, schema))}")

    async def index(self, keys: Sequence[Field]) -> None:  # noqa: B027 - optional
        """Give a new table an index on its key, where that makes later writes quicker."""

    async def insert(self, plan: Plan, rows: str) -> int | None:
        """Add the rows."""
        return await self.execute(f"INSERT INTO {self.target} {self.insert_list(plan)} {rows}")

    async def swap(self, plan: Plan, rows: str) -> int | None:
        """Put the rows in place of the table's, or of its slice."""
        rows = await self.settled(rows)
        await self.clear(plan)
        await self.reshape(plan)
        return await self.insert(plan, rows)

    async def clear(self, plan: Plan) -> None:
        """Remove the rows that are being replaced."""
        await self.execute(self.dialect.deletion(self.target, self.alias(plan), self.where or "TRUE"))

    async def merge(self, merge: Merge) -> Facts:
        """Update and insert."""
        if not self.abilities.merge_statement:
            return await merge.update_then_insert()
        return {"row_count": await self.execute(merge.statement())}

    async def reshape(self, plan: Plan) -> None:
        """Add, drop and retype columns. A table that follows its source has been cleared."""
        using = " USING NULL" * self.mode.follows_source
        for change in (
            *(f"ADD COLUMN {self.quote(column.name)} {column.type}" for column in plan.added),
            *(f"DROP COLUMN {self.quote(column.name)}" for column in plan.dropped),
            *(f"ALTER COLUMN {self.quote(c.name)} TYPE {c.type}{using}" for c in plan.retyped),
        ):
            await self.execute(f"ALTER TABLE {self.target} {change}")

    async def declare(self, spec: dict[str, Any]) -> Field:
        """Read one of ``schema_fields``. The type is users' text, so it must prove to be a type alone."""
        type_, depth = str(spec["type"]), 0
        for token in self.dialect.words(type_):
            depth += self.dialect.nesting("", token, depth)
            if depth < 0 or token == ";":
                raise AirsqlError(f"The type given for column {spec['name']!r} is not a type: {type_!r}.")
        (column,) = await self.describe(f"SELECT CAST(NULL AS {type_}\n) AS airsql_value")
        return Field(spec["name"], column.type, required=str(spec.get("mode")).upper() == "REQUIRED")

    async def estimate(self, rows: str) -> Facts:
        """Validate a query, and say what it would cost."""
        await self.describe(rows)
        return {}

    def convert(self, value: str, source: str, target: str) -> Conversion:
        """Return SQL for a value in another type. By default it is exact if it survives the way back."""
        converted = f"CAST({value} AS {target})"
        return Conversion(converted, f"CAST({converted} AS {source}) = {value}")

    def blames_a_value(self, error: Exception) -> bool:
        """Tell whether an error may come from a cast."""
        return False

    def error(self, text: str) -> str:
        """Return SQL for a boolean expression that raises an error with that text."""
        return f"ERROR({text})"

    def guarded(self, plan: Plan, rows: str, guard: str) -> str:
        """Select the rows, evaluating a guard on each of them and on no other."""
        return f"SELECT * FROM ({rows}) AS {self.alias(plan)} WHERE {guard}"

    def partition_filter(self, alias: str = "") -> str | None:
        """Return a condition that every row meets, if the table cannot be read without one."""
        return None

    @property
    def may_run_code(self) -> bool:
        """Whether the table's triggers, rules or policies may make a statement change other rows."""
        return False

    @property
    def readable(self) -> str:
        """The table's rows, for a FROM clause."""
        required = self.partition_filter()
        return f"(SELECT * FROM {self.target} WHERE {required})" if required else self.target

    def as_text(self, value: str, type_: str) -> str:
        """Return SQL for a value as text, for a message."""
        return f"CAST({value} AS TEXT)"

    def null(self, type_: str) -> str:
        """Return SQL for a NULL of some type."""
        return self.dialect.cast("NULL", type_)

    def blank(self, columns: Sequence[Column | Field]) -> str:
        """Return SQL for a subquery that has those columns and reads nothing."""
        return f"(SELECT {', '.join(f'{self.null(c.type)} AS {self.quote(c.name)}' for c in columns)})"

    def compare(self, left: str, operator: str, right: str, type_: str) -> str:
        """Compare two values of a type with ``=`` or ``>=``, as an index on that type would."""
        return f"{left} {operator} {right}"

    def same_key(self, old: str, new: str, type_: str) -> str:
        """Compare keys so that NULL matches NULL, in a way that a hash join can use."""
        return f"{old} IS NOT DISTINCT FROM {new}"

    def differs(self, old: str, new: str, type_: str) -> str:
        """Return the condition that a new value differs from the stored one."""
        return f"{old} IS DISTINCT FROM {new}"

    def insert_list(self, plan: Plan) -> str:
        """Return what stands between INSERT's table and its rows."""
        return f"({', '.join(self.quote(column.name) for column in plan.written)})"

    def definitions(self, plan: Plan) -> str:
        """Return SQL for a new table's columns."""
        return ", ".join(f"{self.quote(c.name)} {c.type}{' NOT NULL' * c.required}" for c in plan.columns)

    def alias(self, plan: Plan) -> str:
        """Name the table as a condition may: by its own name, unless that would hide a column."""
        name = self.dialect.name_parts(self.write.table)[-1]
        hides = any(column.name.casefold() == name.casefold() for column in plan.columns)
        return "airsql_table" if hides else self.quote(name)

    def partition_column(self, plan: Plan) -> Field | None:
        """Return the column that ``partition_by`` names, if it is set."""
        table, columns = self.write.table, {column.name: column for column in plan.written}
        if not table.partition_by:
            return None
        if table.partition_type.upper() not in _PERIODS:
            raise AirsqlError(f"partition_type must be one of {_PERIODS}, not {table.partition_type!r}.")
        return columns[named(table.partition_by, columns, "partition_by", self.write)]

    @property
    def where(self) -> str | None:
        """The write's ``replace_where`` or ``target_where``, in parentheses."""
        condition = self.write.replace_where or self.write.target_where
        return condition and f"({condition.replace(THIS, self.target)})"

    @contextmanager
    def _naming_conversions(self, plan: Plan) -> Iterator[None]:
        """A database that refuses a cast does not say for which column."""
        try:
            yield
        except AirsqlError as error:
            pairs = ((column, plan.sources[column.name].type) for column in plan.written)
            casts = [f"{c.name!r} from {source} to {c.type}" for c, source in pairs if source != c.type]
            if not (casts and self.blames_a_value(error)):
                raise
            raise AirsqlError(f"{error}\nWriting {self.write.table} converts {', '.join(casts)}.") from error

    async def _refuse_rows(self) -> None:
        gained = f"{self.readable} AS airsql_table WHERE {self.write.expects_no_rows}"
        if (await self.fetch(f"SELECT 1 AS one FROM {gained} LIMIT 1")).rows:
            raise AirsqlError(f"{OVERTAKEN}: {self.write.table} gained rows while its new ones were read.")

    async def _keep_types_of_empty_columns(self, plan: Plan, sql: str) -> str:
        """Retype no column that is all NULL, since its source's type may be a guess. Return the new query."""
        values = {name: self.quote(source.name) for name, source in plan.sources.items()}
        counts = ", ".join(f"COUNT({values[old.name]})" for old in plan.fallbacks)
        (found,) = (await self.fetch(f"SELECT {counts} FROM ({sql}) AS airsql_rows")).rows
        for old in [old for old, count in zip(plan.fallbacks, found, strict=True) if not count]:
            plan.keep_type(old)
            plan.sources[old.name] = Column(plan.sources[old.name].name, old.type)
            values[old.name] = f"{self.null(old.type)} AS {values[old.name]}"
        return f"SELECT {', '.join(values.values())} FROM ({sql}) AS airsql_rows"

    async def _dry_run(self, plan: Plan, rows: str) -> Facts:
        facts = await self.estimate(rows)
        if not plan.exists:
            self.partition_column(plan)
        empty = self.blank(plan.columns)
        if self.where:
            await self.describe(f"SELECT 1 AS one FROM {empty} AS {self.alias(plan)} WHERE {self.where}")
        for check in checking.queries(self.write.checks):
            sql = check.replace(THIS, "airsql_this")
            await self.describe(f"WITH airsql_this AS {empty} SELECT 1 AS one FROM ({sql}) AS airsql_rows")
        lists = {
            "Columns": plan.written,
            "Added": plan.added,
            "Dropped": plan.dropped,
            "Retyped": plan.retyped,
        }
        self.attempt.log.info(
            "Dry run: would %s %s. %s",
            self.write.mode if plan.exists else "create",
            self.write.table,
            " ".join(
                f"{label}: {', '.join(f'{column.name} {column.type}' for column in columns)}."
                for label, columns in lists.items()
                if columns
            ),
        )
        return facts
