import shutil
import sysconfig
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import asyncpg
import pytest
from packaging.requirements import Requirement

from airsql.devtools.servers.process import run

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """An sdist and the wheel made from it, built in a copy so that the checkout stays clean."""
    copy = tmp_path_factory.mktemp("source")
    for name in ("airsql", "triggers"):
        shutil.copytree(ROOT / name, copy / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    run(["uv", "build", "--quiet"], cwd=copy)
    run(["uv", "build", "--quiet", "--wheel", "--out-dir", "dist/direct"], cwd=copy)
    return copy / "dist"


@pytest.mark.parametrize("wheel", ["*.whl", "direct/*.whl"], ids=["from-sdist", "from-checkout"])
def test_wheel_holds_every_file_of_the_package_and_no_other_package(dist, wheel):
    source = dist.parent
    files = [*(source / "airsql").rglob("*"), *(source / "airsql/triggers").rglob("*")]
    with zipfile.ZipFile(next(dist.glob(wheel))) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == {str(path.relative_to(source)) for path in files if path.is_file()}
    assert {"airsql/triggers/__init__.py", "airsql/py.typed"} <= shipped


def test_wheel_offers_the_command(dist):
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as archive:
        [entry_points] = [name for name in archive.namelist() if name.endswith("entry_points.txt")]
        assert "airsql = airsql.cli:app" in archive.read(entry_points).decode()


def test_a_process_with_the_checkout_on_its_path_finds_one_airsql():
    """Airflow would register the plugin for each copy, and warn in whichever test loads plugins first."""
    found = metadata.distributions(
        name="airflow-provider-airsql", path=[str(ROOT), sysconfig.get_path("purelib")]
    )
    assert [each.locate_file("") for each in found] == [Path(sysconfig.get_path("purelib"))]


def test_only_the_tested_asyncpg_is_admitted():
    """The driver's private names differ between its minor versions."""
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (admitted,) = (each.specifier for each in map(Requirement, declared) if each.name == "asyncpg")
    tested = int(asyncpg.__version__.split(".")[1])
    assert [minor for minor in range(100) if f"0.{minor}.0" in admitted] == [tested]
