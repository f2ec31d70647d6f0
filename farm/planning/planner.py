"""From a matrix file to a run's plan. Every mistake is found before anything is started."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from farm import progress
from farm.config.lock import Lock
from farm.config.matrix.cells import Cell, cells_of
from farm.config.matrix.selectors import select
from farm.config.matrix.tables import MatrixFile
from farm.config.settings import Settings
from farm.config.toml.file import TomlFile
from farm.errors import InputError
from farm.images.catalog import Catalog
from farm.inputs.package_index import PackageIndex
from farm.inputs.source import Snapshot
from farm.model.image import Image, LockedImage
from farm.model.plan import BUILD, GPU_TEST, TEST, CellPlan, RunPlan, SourceFacts, Stage
from farm.planning.checks import NoPool, axis_key, check_cell, choose_pool, forbidden_name, suits
from farm.planning.pinning import Pinning
from farm.planning.project import ProjectFiles, take_source
from farm.planning.sharing import inputs_but_the_python
from farm.pools.base import Offer
from farm.recipes.context import Context
from farm.recipes.jobs import as_nightly, build_job, build_requirements, test_job, wanted
from farm.recipes.known import RECIPES
from farm.recipes.pep517 import has_little_to_share, needed_at_run_time


@dataclass(frozen=True)
class Draft:
    """What is known of a cell. Without the network, that may fall short of a plan."""

    cell: Cell
    image: str
    pool: str | None
    plan: CellPlan | None


@dataclass(frozen=True)
class Planned:
    plan: RunPlan
    drafts: list[Draft]
    snapshots: Mapping[str, Snapshot]
    pinning: Pinning


class Planner:
    def __init__(
        self,
        path: Path,
        settings: Settings,
        offers: Mapping[str, Offer],
        lock: Lock,
        *,
        locking: bool,
        running: bool,
    ) -> None:
        """`locking` resolves what the lock lacks. `running` also demands pools and secrets."""
        self._file = TomlFile(path, "Name the matrix file with --matrix, or write one with `farm init`.")
        self._path, self._settings, self._offers = path, settings, offers
        self._lock, self._locking, self._running = lock, locking, running
        self._catalog = Catalog.with_mirrors(path.absolute().parent, settings.config.mirrors)
        self._pinning = Pinning(lock, PackageIndex(settings.config.mirrors.pypi))
        self._warned: set[str] = set()
        self._images: dict[tuple[str, str], Image | InputError | None] = {}
        self._declarations: dict[tuple[str, str], Image | None] = {}
        self._defaults: dict[tuple[str, str], str] = {}

    def plan(
        self, only: Sequence[str] = (), *, no_cache: bool = False, nightly: Callable[[str], str] | None = None
    ) -> Planned:
        """`nightly` gives the date for the wheels' version, from the source's digest."""
        cache_is_on = not no_cache and self._settings.config.cache.mode != "off"
        file = self._file
        matrix = file.validate(MatrixFile)
        everything = cells_of(matrix, file, self._warn)
        if not everything:
            raise file.error()
        cells = everything if file.has_problems() else select(everything, only)
        cells = list(map(_with_default_test, cells))
        references = {cell.id: self._reference(cell) for cell in cells}
        pools = {cell.id: self._pools(cell) for cell in cells}
        for cell in cells:
            self._image(cell, references[cell.id], may_lock=False)
        # A download is not worth waiting for when there are mistakes to show already.
        if not matrix.source.path or file.has_problems("source"):
            file.raise_problems()
        project = self._source(matrix)
        whole = project.snapshot
        for system in {cell.target.system for cell in cells}:
            if problem := forbidden_name(whole.entries, system):
                file.complain(("source",), problem)

        contexts = {}
        # A setting that was dropped for its mistake would only cause further complaints.
        sound = not file.has_problems("build")
        for cell in cells if sound else ():
            if image := self._declared(cell, references[cell.id]):
                check_cell(Context(cell, image, project), file, self._warn, cache_is_on)
        may_lock = self._locking and not file.has_problems()
        for cell in cells:
            if image := self._image(cell, references[cell.id], may_lock):
                contexts[cell.id] = Context(cell, image, project)
                if sound:
                    check_cell(contexts[cell.id], file, self._warn, cache_is_on)
        self._check_test_files(cells, whole)
        file.raise_problems()
        if self._locking:
            self._complete_lock(list(contexts.values()), whole)

        drafts, date = [], nightly(whole.digest) if nightly else None
        for cell in cells:
            context = contexts.get(cell.id)
            # Any source but a folder changes as a whole.
            watched = tuple(sorted(cell.test.files)) if matrix.source.path else ()
            plan = self._cell_plan(context, pools[cell.id], date, project, watched) if context else None
            drafts.append(Draft(cell, references[cell.id] or "", pools[cell.id][BUILD], plan))
        run_plan = RunPlan(
            project=whole.name,
            source=SourceFacts(whole.digest, whole.epoch, whole.origin),
            cells=tuple(draft.plan for draft in drafts if draft.plan),
            images={context.image.identity: context.image for context in contexts.values()},
            whole_matrix=tuple(cell.id for cell in everything),
        )
        return Planned(run_plan, drafts, {whole.digest: whole}, self._pinning)

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            progress.warn(text)

    def _reference(self, cell: Cell) -> str | None:
        key = cell.platform, cell.accelerator
        try:
            if not cell.build.image and key not in self._defaults:
                self._defaults[key] = self._catalog.default_for(*key)
        except InputError as error:
            axis = "platform" if cell.accelerator == "cpu" else "accelerator"
            self._file.complain(axis_key(self._file, axis, cell.values[axis]), str(error))
            return None
        return cell.build.image or self._defaults[key]

    def _image(self, cell: Cell, reference: str | None, may_lock: bool) -> Image | None:
        if not reference:
            return None
        key = reference, cell.platform
        lacking = may_lock and self._images.get(key) is None
        if lacking:
            self._lock.allow_change(f"the image {reference} for {cell.platform}")
        try:
            if key not in self._images:
                self._images[key] = self._catalog.locked(*key, self._lock.images.get(key))
            elif lacking:
                self._images[key] = self._catalog.lock(*key)
        except InputError as error:
            self._images[key] = error
        if isinstance(image := self._images[key], InputError):
            self._file.complain(cell.origin("build", "image"), str(image))
            return None
        return image if image and suits(cell, image, self._file) else None

    def _declared(self, cell: Cell, reference: str | None) -> Image | None:
        """What an image that is not locked yet says of itself, so that a doomed cell costs no download."""
        if not reference or self._images.get((reference, cell.platform)) is not None:
            return None
        if (reference, cell.platform) not in self._declarations:
            self._declarations[reference, cell.platform] = self._catalog.declared(reference, cell.platform)
        image = self._declarations[reference, cell.platform]
        return image if image and suits(cell, image, self._file) else None

    def _pools(self, cell: Cell) -> dict[str, str | None]:
        """The pool of each of the cell's stages."""
        test = cell.test
        tables = {BUILD: "build"}
        tables |= {TEST: "test"} if test.run and test.gpu is not True else {}
        tables |= {GPU_TEST: "test"} if _gpu_commands(cell) else {}
        pools: dict[str, str | None] = dict.fromkeys(tables)
        for name, table in tables.items():
            stage = getattr(cell, table)
            try:
                pools[name] = choose_pool(stage, cell.target, name == GPU_TEST, self._offers)
            except NoPool as error:
                on_axis = error.setting == "platform"
                key = (
                    axis_key(self._file, "platform", cell.platform)
                    if on_axis
                    else cell.origin(table, error.setting)
                )
                if self._running:
                    self._file.complain(key, str(error))
                elif not self._locking:
                    self._warn(self._file.describe(key, str(error)))
            for secret in stage.secrets if self._running and pools[name] else ():
                if secret not in os.environ:
                    self._file.complain(
                        cell.origin(table, "secrets"), f"{secret} is not set. Export it first."
                    )
        return pools

    def _source(self, matrix: MatrixFile) -> ProjectFiles:
        try:
            return take_source(matrix.source, self._path, self._settings, self._lock)
        except InputError as error:
            named = re.match(r"source(?:\.(\w+))?: ", str(error))
            kind = next(key for key in ("path", "git", "url", "pypi") if getattr(matrix.source, key))
            text = str(error)[named.end() if named else 0 :]
            self._file.complain(("source", (named and named[1]) or kind), text)
            raise self._file.error() from None

    def _check_test_files(self, cells: list[Cell], whole: Snapshot) -> None:
        asked = {(path, cell.origin("test", "files")) for cell in cells for path in cell.test.files}
        for path, key in asked:
            if not any(name == path or name.startswith(f"{path}/") for name in whole.names()):
                self._file.complain(key, f"The source has no {path!r}. Give a path from its top folder.")

    def _complete_lock(self, contexts: list[Context], whole: Snapshot) -> None:
        lock = self._lock
        if whole.sdist and whole.sdist != lock.sdist:
            lock.allow_change(whole.sdist.file)
        lock.sdist = whole.sdist
        for key, image in self._images.items():
            pinned = lock.images.get(key)
            # The lock pins packages. How they are assembled is up to this version of wheelfarm.
            if image and not isinstance(image, InputError) and not (pinned and _same_packages(pinned, image)):
                lock.allow_change(f"the image {key[0]} for {key[1]}")
                lock.images[key] = image
        origins = {build_requirements(c): c.cell.origin("build", "requires") for c in contexts}
        for context in contexts:
            cell = context.cell
            if cell.test.run or _gpu_commands(cell):
                # So that --locked refuses now, and not when the wheel is built and tells the same.
                declared = needed_at_run_time(context.project) if cell.build.recipe == "pep517" else ()
                tests = wanted([*cell.test.requires, *declared], cell.python, context.image, installs=True)
                origins[tests] = cell.origin("test", "requires")
        for requirements, error in self._pinning.pin_all(origins).items():
            self._file.complain(origins[requirements], str(error))
        self._file.raise_problems()
        self._pinning.save()

    def _cell_plan(
        self,
        context: Context,
        pools: dict[str, str | None],
        nightly: str | None,
        project: ProjectFiles,
        watched: tuple[str, ...],
    ) -> CellPlan | None:
        cell, requirements = context.cell, build_requirements(context)
        pins = self._pinning.known(requirements)
        if pins is None:
            return None
        build = build_job(context, pins, watched)
        build = as_nightly(build, context, nightly) if nightly else build
        stages = [Stage(BUILD, build, pools[BUILD])]
        for name, commands in ((TEST, cell.test.run), (GPU_TEST, _gpu_commands(cell))):
            if name in pools:
                stages.append(
                    Stage(name, test_job(context, commands), pools[name], tuple(cell.test.requires))
                )
        is_pep517 = cell.build.recipe == "pep517"
        return CellPlan(
            cell.id,
            cell.values,
            tuple(stages),
            inputs_but_the_python(cell.build, requirements.requires, pins),
            cell.gates,
            little_to_share=is_pep517 and has_little_to_share(project),
            ignored_checks=tuple(cell.build.ignore_checks),
            from_backend=is_pep517 and not cell.build.run,
            key_without_tests=replace(build, source=project.digest_without(watched)).key if watched else None,
        )


def _same_packages(pinned: LockedImage, image: LockedImage) -> bool:
    return pinned.model_dump(exclude={"assembly"}) == image.model_dump(exclude={"assembly"})


def _with_default_test(cell: Cell) -> Cell:
    unset = "run" not in cell.test.model_fields_set
    commands = RECIPES[cell.build.recipe].default_test(cell) if unset else []
    return replace(cell, test=cell.test.model_copy(update={"run": commands})) if commands else cell


def _gpu_commands(cell: Cell) -> list[str]:
    return cell.test.run if cell.test.gpu is True else cell.test.gpu or []
