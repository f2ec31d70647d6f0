"""The jobs of a cell: what all recipes share."""

import posixpath
import re
from collections.abc import Iterable, Sequence

from farm.config.matrix.tables import Stage
from farm.files import sha256_of_data
from farm.model.image import LockedImage
from farm.model.job import Job, Limits, Step, Wanted
from farm.model.tags import python_tag
from farm.recipes import on_windows
from farm.recipes.context import Context
from farm.recipes.known import RECIPES
from farm.runner.protocol import Finishing, encode
from farm.runner_program import program_for

# Nothing about the controller or the moment may reach a build.
_STEADY = {
    "TZ": "UTC",
    "LANG": "C.UTF-8",
    "LC_ALL": "C.UTF-8",
    "USER": "root",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "PIP_NO_INDEX": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
}


def wanted(requires: Iterable[str], python: str, image: LockedImage, installs: bool = False) -> Wanted:
    """The lock's key for these requirements. `installs` says that there is something else to install."""
    names = set(requires)
    if image.platform.startswith("win") or ((names or installs) and "uv" not in image.tools):
        names.add("pip")
    return Wanted(python, image.platform, image.glibc or "", tuple(sorted(names)))


def build_requirements(context: Context) -> Wanted:
    build = context.cell.build
    requires = (*RECIPES[build.recipe].requires(context), *build.requires)
    if context.is_windows and build.repair and "delvewheel" not in context.image.tools:
        requires += ("delvewheel",)
    return wanted(requires, context.cell.python, context.image)


def build_job(context: Context, requirements: tuple[str, ...], watched: Sequence[str] = ()) -> Job:
    """The job finds out whether the build reads the `watched` paths of the source."""
    build, places = context.cell.build, context.places
    # Bazel knows a program outside its workspace only by path, so each environment has a path of its own.
    venv = f"{places.root}/venv-{python_tag(context.cell.python)}-{sha256_of_data(requirements)[:12]}"
    steps = [
        Step("prepare", context.runner("prepare", venv), cwd=places.root),
        *([Step("watch", context.runner("unread", *watched))] if watched else []),
        *_commands(context, "before", build.before),
        *RECIPES[build.recipe].steps(context),
        *_commands(context, "run", build.run),
        *([Step("outputs", context.runner("outputs", *build.outputs))] if build.outputs else []),
        Step("repair", context.runner("finish", encode(_finishing(context))), cwd=places.root),
    ]
    env = {
        "SOURCE_DATE_EPOCH": str(context.project.epoch),
        "FARM_OUT": context.native(places.out),
        "PIP_FIND_LINKS": places.requirements,
    }
    if context.image.cuda:
        # Otherwise nvcc writes the random names of its temporary files into objects.
        env["NVCC_APPEND_FLAGS"] = "--objdir-as-tempdir"
    folder = posixpath.normpath(f"{places.source}/{context.project.subdirectory}")
    return _job(context, build, steps, folder, venv, env, context.project.digest, requirements)


def test_job(context: Context, commands: Iterable[str]) -> Job:
    test, places = context.cell.test, context.places
    venv = f"{places.root}/venv"
    steps = [
        Step("install", context.runner("prepare", venv, *test.files), cwd=places.root),
        *_commands(context, "test", commands),
    ]
    # Tests that do not ask for the source neither wait for it nor run again when it changes.
    wants_source = test.files or any("FARM_SOURCE" in step.shell for step in steps)
    env = {"FARM_SOURCE": context.native(places.source)} if wants_source else {}
    source = context.project.digest if wants_source else None
    return _job(context, test, steps, places.tests, venv, env, source, ())


def _commands(context: Context, name: str, commands: Iterable[str]) -> list[Step]:
    if context.is_windows:
        commands = [line for command in commands for line in on_windows.lines(command)]
    return [Step(name, shell=command) for command in commands]


def _finishing(context: Context) -> Finishing:
    image, build = context.image, context.cell.build
    level = build.manylinux or (image.layers and image.glibc and image.glibc.replace(".", "_"))
    platform = f"manylinux_{level}_{image.platform.removeprefix('linux_')}" if level else None
    folders = [f"{layer.prefix}/{lib}" for layer in image.layers for lib in ("lib", "lib64")]
    folders = [folder for folder in folders if not folder.startswith("/opt/python/")]
    return Finishing(build.repair, platform, image.pythons, build.system_libraries, folders)


def _job(
    context: Context,
    stage: Stage,
    steps: list[Step],
    cwd: str,
    venv: str,
    env: dict[str, str],
    source: str | None,
    requirements: tuple[str, ...],
) -> Job:
    cell, places = context.cell, context.places
    values = {f"FARM_{name.upper()}": value for name, value in cell.values.items()}
    values |= {"FARM_CELL": cell.id, "FARM_PYTHON_TAG": python_tag(cell.python)}
    folders = {"HOME": context.native(places.home), "VIRTUAL_ENV": context.native(venv)}
    own, first = dict(stage.env), f"{venv}/bin:{places.shims}:{places.compilers}:"
    if context.is_windows:
        env = on_windows.environment(context) | env
        own = {name.upper(): value for name, value in own.items()}
        first = context.native(f"{venv}/Scripts;{places.shims};")
    env = context.image.env | _STEADY | folders | env | values | own
    if not context.is_windows:
        for name, folder in (("PKG_CONFIG_PATH", f"{venv}/lib/pkgconfig"), ("CMAKE_PREFIX_PATH", venv)):
            env[name] = ":".join(filter(None, [folder, env.get(name)]))
    # A PATH of the user's says `$PATH` for the image's, and the farm's own folders come first either way.
    env["PATH"] = first + re.sub(
        r"\$\{PATH\}|\$PATH|%PATH%", lambda _: context.image.env["PATH"], env["PATH"]
    )
    bazel = context.image.tools.get("bazel")
    program = program_for("windows" if context.is_windows else "linux", steps, bool(bazel))
    return Job(
        image=context.image.identity,
        runner=program.digest,
        runner_key=program.key,
        python=context.python,
        source=source,
        requirements=requirements,
        steps=tuple(steps),
        cwd=cwd,
        env=env,
        limits=Limits(stage.timeout, stage.silence, stage.cpus, stage.memory),
        secrets=tuple(stage.secrets),
        bazel=bazel,
    )
