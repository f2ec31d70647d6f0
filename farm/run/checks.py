"""Refuse a cell that cannot work, before anything is started."""

from collections.abc import Callable

from farm.errors import did_you_mean
from farm.plan.cells import Cell
from farm.plan.compat import CHECK_NAMES, Combination, check
from farm.recipes.context import Context
from farm.recipes.known import RECIPES
from farm.spec.locked_image import LockedImage
from farm.spec.toml_file import TomlFile
from farm.spec.toml_lines import Key


def axis_key(file: TomlFile, axis: str, value: str) -> Key:
    """Where in `[matrix]` a value comes from."""
    table = file.data.get("matrix", {})
    if value in (listed := table.get(axis, [])) and isinstance(listed, list):
        return "matrix", axis, listed.index(value)
    includes = table.get("include")
    for number, include in enumerate(includes if isinstance(includes, list) else []):
        if isinstance(include, dict) and include.get(axis) == value:
            return "matrix", "include", number, axis
    return "matrix", axis


def suits(cell: Cell, image: LockedImage, file: TomlFile) -> bool:
    """Whether the image has the cell's Python and CUDA."""
    if cell.python not in image.pythons:
        file.complain(
            axis_key(file, "python", cell.python),
            f"The image {image.name} has no Python {cell.python}, only {', '.join(image.pythons) or 'none'}. "
            "Use one of those, or define an image that has it.",
        )
    wrong_cuda = cell.cuda and cell.cuda != image.cuda
    if wrong_cuda:
        file.complain(
            axis_key(file, "accelerator", cell.accelerator),
            f"The image {image.name} has {f'CUDA {image.cuda}' if image.cuda else 'no CUDA'}, "
            f"and {cell.accelerator} needs {cell.cuda}. Name an image that has it in build.image.",
        )
    return cell.python in image.pythons and not wrong_cuda


def check_cell(context: Context, file: TomlFile, warn: Callable[[str], None], cache_is_on: bool) -> None:
    cell = context.cell

    def complain(setting: str, text: str) -> None:
        file.complain(cell.origin("build", setting), text)

    RECIPES[cell.build.recipe].check(context, complain)
    for name in set(cell.build.ignore_checks) - set(CHECK_NAMES):
        complain("ignore_checks", f"There is no check {name!r}. {did_you_mean(name, CHECK_NAMES)}")
    for finding in check(_combination(context)):
        text = f"{finding.message} {finding.way_out}".strip()
        if finding.name in cell.build.ignore_checks:
            continue
        if finding.refused:
            complain("image", f'{text} To try anyway, add "{finding.name}" to build.ignore_checks.')
        else:
            warn(f"{text} ({finding.name})")


def _combination(context: Context) -> Combination:
    tools = context.image.tools
    uses_bazel = context.cell.build.recipe == "bazel"
    wanted_bazel = context.project.read(".bazelversion") if uses_bazel else None
    return Combination(
        os="windows" if context.cell.platform.startswith("win") else "linux",
        cuda=context.cell.cuda,
        gcc=tools.get("gcc"),
        msvc=tools.get("msvc"),
        bazel=tools.get("bazel") if uses_bazel else None,
        bazelversion=wanted_bazel.decode(errors="replace") if wanted_bazel else None,
    )
