"""Build Bazel targets, and collect the wheels among their outputs."""

from farm.plan.cells import Cell
from farm.plan.job import Step
from farm.recipes.context import Complain, Context


def check(context: Context, complain: Complain) -> None:
    if not context.cell.build.targets:
        complain("targets", 'The bazel recipe needs something to build. Add, for example, ["//:wheel"].')
    if "bazel" not in context.image.tools:
        complain(
            "image", f"The image {context.image.name} has no Bazel. Add it there, or name another image."
        )


def requires(context: Context) -> tuple[str, ...]:
    return ()


def default_test(cell: Cell) -> list[str]:
    return []


def steps(context: Context) -> list[Step]:
    build = context.cell.build
    events = f"{context.places.reports}/bazel.events.json"
    # Without the second flag, Bazel uploads the files that events name to a gRPC cache.
    reporting = (f"--build_event_json_file={events}", "--nobuild_event_json_file_path_conversion")
    return [
        Step("build", ("bazel", "build", *build.flags, *reporting, "--", *build.targets)),
        Step("collect", context.runner("bazel_wheels", events)),
    ]
