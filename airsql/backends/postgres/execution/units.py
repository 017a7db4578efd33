"""Dividing a script into the transactions that it runs as."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from airsql.backends.postgres import DIALECT
from airsql.backends.postgres.execution.program import Step
from airsql.backends.postgres.execution.steps import as_step
from airsql.errors import AirsqlError
from airsql.model.statements import Script
from airsql.sqltext.classifier import Category, Statement, classify

_ENDS = (Category.COMMIT, Category.ROLLBACK)
_INTO_TEMPORARY = re.compile(r"\bINTO( LOCAL| GLOBAL)? TEMP(ORARY)?\b")
_SET_CONFIG = re.compile(
    r"SELECT (PG_CATALOG \. )?SET_CONFIG \( '[^']*' , '([^']|'')*' , (?P<is_local>TRUE|FALSE) \)"
)


@dataclass
class Unit:
    """Statements that commit together, by their positions in the script.

    :param alone: It is one statement of an autocommit script, which may refuse to be in a transaction.
    :param settings: Its statements that change a setting for the rest of the session.
    :param every_setting: Those, with the ones that change a setting for its transaction alone.
    :param leaves_temporary: It makes a temporary table or view that outlasts its transaction.
    :param steps: Its statements as a program, with ``None`` for any that only a client can run.
    """

    statements: dict[int, str] = field(default_factory=dict)
    opening: str = "BEGIN"
    commits: bool = True
    alone: bool = False
    changes_rows: bool = False
    settings: list[str] = field(default_factory=list)
    every_setting: list[str] = field(default_factory=list)
    leaves_temporary: bool = False
    steps: list[Step | None] = field(default_factory=list)

    def add(self, position: int, sql: str, statement: Statement, *, is_wanted: bool) -> Unit:
        """Take in a statement."""
        self.statements[position] = sql
        self.steps.append(as_step(sql, statement, is_wanted=is_wanted))
        self.changes_rows |= statement.category is Category.DML
        # A statement can be long, so all of it is read only if it may matter.
        may_matter = statement.head[0] in ("CREATE", "SELECT") and re.search("(?i)TEMP|SET_CONFIG", sql)
        text = " ".join(DIALECT.words(sql)) if may_matter else ""
        set_config = _SET_CONFIG.fullmatch(text)
        if lasts := statement.category is Category.SET or (set_config and set_config["is_local"] == "FALSE"):
            self.settings.append(sql)
        if lasts or set_config or statement.head[:2] == ["SET", "LOCAL"]:
            self.every_setting.append(sql)
        if statement.temporary or _INTO_TEMPORARY.search(text):
            self.leaves_temporary |= "ON COMMIT DROP" not in text
        return self


def divide(script: Script) -> list[Unit]:
    """Return one unit or, under autocommit, one for each statement and each BEGIN ... COMMIT block."""
    if script.read_only:
        return [Unit(dict(enumerate(script.statements)), "BEGIN READ ONLY")]
    units: list[Unit] = []
    wanted = set(script.fetch)
    current = None if script.autocommit else Unit()
    for position, sql in enumerate(script.statements):
        statement = classify(DIALECT, sql)
        _refuse_unrepeatable(sql, statement)
        if statement.category is Category.BEGIN:
            current = current or Unit()
            if not current.statements:
                current.opening = sql
        elif statement.category in _ENDS:
            commits = statement.category is Category.COMMIT
            if not script.autocommit and not (commits and position == len(script.statements) - 1):
                raise AirsqlError(
                    f"The script runs as one transaction, which its {statement.head[0]} would end early. "
                    "Remove it, or set autocommit=True."
                )
            if current:
                current.commits = commits
                units.append(current)
            current = None
        elif current is None:
            units.append(Unit(alone=True).add(position, sql, statement, is_wanted=position in wanted))
        elif statement.head[:2] == ["SET", "TRANSACTION"]:
            current.opening += f"; {sql}"
        else:
            current.add(position, sql, statement, is_wanted=position in wanted)
    return [*units, current] if current else units


def need_one_session(units: list[Unit]) -> bool:
    """Tell whether a unit may rely on something, other than a setting, that an earlier one left behind.

    Any other statement may have done so unseen, through a function or a trigger.
    """
    return any(len(unit.statements) > len(unit.settings) for unit in units[:-1])


def _refuse_unrepeatable(sql: str, statement: Statement) -> None:
    is_chained = statement.category in _ENDS and statement.head[-3:] == ["AND", "CHAIN", ";"]
    if is_chained or statement.head[:2] == ["PREPARE", "TRANSACTION"]:
        raise AirsqlError(f"airsql cannot make sure that this happens once: {sql}")
