"""The manual's Python comes from files that tests run, its links lead somewhere, and it omits no name."""

import importlib
import re
import runpy
from pathlib import Path

import pytest

from airsql import settings, sql

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
PUBLIC = ["operators", "operators.bigquery", "sensors", "transfers", "triggers"]

pages = pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)


def without_indentation(text):
    return "\n".join(line.strip() for line in text.splitlines() if line.strip())


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pages
def test_python_is_quoted_from_an_example(page):
    examples = [without_indentation(path.read_text()) for path in ROOT.glob("examples/**/*.py")]
    snippets = map(without_indentation, re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    assert [snippet for snippet in snippets if not any(snippet in text for text in examples)] == []


@pages
def test_links_lead_somewhere(page):
    def leads_somewhere(path, anchor):
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text())
    assert [link for link in links if not leads_somewhere(*link)] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_reference_names_everything_public():
    names = [name for module in PUBLIC for name in importlib.import_module(f"airsql.{module}").__all__]
    names += [value.name for value in vars(settings).values() if isinstance(value, settings.Setting)]
    names += [f"sql.{name}" for name in sql.__annotations__]
    reference = (ROOT / "docs/reference.md").read_text()
    assert [name for name in names if f"{name}`" not in reference] == []


def test_help_after_a_benchmarks_name_goes_to_the_benchmark(monkeypatch):
    monkeypatch.setattr("sys.argv", ["run.py", "bench", "parsing", "--help"])
    assert runpy.run_path(ROOT / "run.py")["parse_arguments"]()[1] == ["--help"]
