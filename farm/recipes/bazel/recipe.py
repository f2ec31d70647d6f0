"""Build Bazel targets, and collect the wheels among their outputs."""

from collections.abc import Sequence

from farm.config.matrix.cells import Cell
from farm.model.job import Step
from farm.recipes.context import Complain, Context


def check(context: Context, complain: Complain) -> None:
    if not context.cell.build.targets:
        complain("targets", 'The bazel recipe needs something to build. Add, for example, ["//:wheel"].')
    check_image(context, complain)


def check_image(context: Context, complain: Complain) -> None:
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
    return [*building(context, build.flags, build.targets), collecting(context)]


def building(context: Context, flags: Sequence[str], targets: Sequence[str]) -> list[Step]:
    """The canaries have the same flags, so that Bazel keeps their outputs for the rest."""
    command, canary = ("bazel", "build", *flags), context.cell.build.canary
    # Without the second flag, Bazel uploads the files that events name to a gRPC cache.
    reporting = (f"--build_event_json_file={_events(context)}", "--nobuild_event_json_file_path_conversion")
    return [
        *([Step("canary", (*command, "--", *canary))] if canary else []),
        Step("build", (*command, *reporting, "--", *targets)),
    ]


def collecting(context: Context) -> Step:
    return Step("collect", context.runner("bazel_wheels", _events(context)))


def _events(context: Context) -> str:
    return f"{context.places.scratch}/bazel.events.json"
