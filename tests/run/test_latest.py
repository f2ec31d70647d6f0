"""Which run `latest` means."""

import pytest

from farm.errors import InputError
from farm.model.records import RunRecord
from farm.operations.latest import latest_run
from farm.planning.project_id import project_of
from farm.store.folder import FolderStore
from farm.store.runs import Damaged, Runs
from tests.rigs.fake_farm import FakeFarm
from tests.rigs.files import write_files
from tests.rigs.git import git, repository
from tests.rigs.tiny import script

URL = "https://example.com/team/thing"


def matrix(source='path = "."'):
    return f"[source]\n{source}\n[matrix]\npython = '3.12'"


def named(name):
    return {"release.toml": matrix(), "pyproject.toml": f"project.name = '{name}'"}


class World:
    def __init__(self, root):
        self.root, self.runs = root, Runs(FolderStore(root / "store"))

    def folder(self, name, files):
        return write_files(self.root / name, files)

    def run(self, project, matrix_file=None, **fields):
        """Without a matrix file, it is a run of a version that recorded no project's id."""
        run = f"20260101-0000{len(self.runs.ids()):02}-000aaaaaa"
        fields["project_id"] = matrix_file and project_of(self.root / matrix_file).id
        self.runs.save_run(RunRecord(run=run, project=project, started=1, updated=1, **fields))
        return run

    def latest(self, folder, sure=False):
        return latest_run(self.runs, self.root / folder, sure).run


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


def test_a_folder_means_its_project_in_any_checkout_and_elsewhere_the_newest(world):
    for folder, name in (("a", "Project_A"), ("a2", "project-a"), ("b", "b"), ("c", "c")):
        world.folder(folder, named(name) | {"docs/x": ""})
    world.run("project-a", "a/release.toml")
    a, b = world.run("project-a", "a2/release.toml"), world.run("b")
    world.run("project-a", verifies=a)
    assert [world.latest(folder, sure=True) for folder in ("a", "a/docs", "b")] == [a, a, b]
    assert world.latest(".") == b
    with pytest.raises(InputError, match=rf"several projects: b \({b}\), project-a \({a}\)"):
        world.latest(".", sure=True)
    with pytest.raises(InputError, match="no run 'latest' of c,"):
        world.latest("c")


def test_a_store_of_one_project_needs_no_folder(world):
    world.folder("user", {"pyproject.toml": "project.name = 'never-built'"})
    world.run("a")
    newest = world.run("a")
    assert [world.latest(folder, sure=True) for folder in (".", "user")] == [newest] * 2


@pytest.mark.parametrize("in_git", [False, pytest.param(True, marks=pytest.mark.real)])
def test_sources_that_only_share_a_folders_name_are_different_projects(world, in_git):
    for folder in "abc":
        world.folder(f"all/{folder}", {"wheels.toml": matrix('path = "src"'), "src/setup.py": ""})
    source = {"commit": git(repository(world.root / "all", {}), "rev-parse", "HEAD")} if in_git else {}
    a, b = (world.run("src", f"all/{folder}/wheels.toml", source=source) for folder in "ab")
    assert [world.latest(f"all/{folder}", sure=True) for folder in ("a", "a/src", "b")] == [a, a, b]
    with pytest.raises(InputError, match="may be another project's"):
        world.latest("all/c", sure=True)
    with pytest.raises(InputError, match="several projects"):
        world.latest(".", sure=True)


@pytest.mark.real
def test_checkouts_of_a_project_without_a_name_are_tied_by_their_commits(world):
    first = repository(world.root / "first", {"release.toml": matrix()})
    git(world.root, "clone", "--quiet", first, "second")
    run = world.run("first", "first/release.toml", source={"commit": git(first, "rev-parse", "HEAD")})
    world.run("other")
    assert world.latest("second", sure=True) == run


@pytest.mark.parametrize(
    ("before", "after", "origin"),
    [
        (f"git = '{URL}.git'\nref = 'v1'", f"git = '{URL}.git'\nref = 'v2'", {"url": f"{URL}.git"}),
        ("pypi = 'Real.Name==1'", "pypi = 'real-name==2'", {}),
        (
            f"url = '{URL}/v1.0.zip'\nsha256 = '{'a' * 64}'",
            f"url = '{URL}/v2.0.zip'\nsha256 = '{'b' * 64}'",
            {"sha256": "a" * 64},
        ),
    ],
)
def test_a_remote_source_is_known_without_fetching_it(world, before, after, origin):
    world.folder("p", {"release.toml": matrix(before)})
    old = world.run("real-name", source=origin)
    world.run("other")
    assert world.latest("p", sure=True) == old
    new = world.run("real-name", "p/release.toml")
    world.run("other")
    world.folder("p", {"release.toml": matrix(after)})
    assert world.latest("p", sure=True) == new


def test_matrix_files_of_several_projects_in_one_folder(world):
    world.folder(
        "all", {f"{name}.toml": matrix(f"path = '{name}'") for name in "ab"} | {"a/x": "", "b/x": ""}
    )
    a, b = world.run("a", "all/a.toml"), world.run("b", "all/b.toml")
    world.run("other")
    assert (world.latest("all"), world.latest("all/a", sure=True)) == (b, a)
    with pytest.raises(InputError, match="several projects"):
        world.latest("all", sure=True)


def test_a_matrix_file_below_the_projects_top(world):
    world.folder("p", {"setup.py": "", "ci/wheels.toml": matrix('path = ".."')})
    run = world.run("p", "p/ci/wheels.toml")
    world.run("other")
    assert world.latest("p", sure=True) == run


def test_only_a_newer_damaged_run_stands_in_the_way(world):
    older, run = world.run("a"), world.run("a")
    world.runs.store.put(f"runs/{older}/run.json", b"{")
    assert world.latest(".", sure=True) == run
    world.runs.store.put(f"runs/{world.run('a')}/run.json", b"{")
    with pytest.raises(Damaged):
        world.latest(".")


def test_commands_take_the_run_that_was_submitted_from_their_folder(fake_farm, tmp_path):
    farm, other = fake_farm, FakeFarm(tmp_path / "other", FARM_HOME=str(fake_farm.home))
    run = script(farm).submit().json["run"]
    script(other).submit()
    assert farm("status", "latest", "--json").json["run"] == run
    publish = "publish", "latest", "--to", tmp_path / "index", "--allow-untested", "--json"
    assert farm(*publish).json["run"] == run
    assert "several projects" in farm(*publish, cwd=tmp_path, expect=2).err
