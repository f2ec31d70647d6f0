"""farm compat"""

import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from farm.cli.output import AsJson, print_json, print_table, say
from farm.errors import CheckFailed, InputError, did_you_mean
from farm.recipes.tensorflow.compat import CHECK_NAMES, Combination, TestedBuild, check, tested_builds
from farm.text import decode

Version = Annotated[str | None, typer.Option(metavar="VERSION")]


def compat(
    tensorflow: Version = None,
    os: Annotated[str | None, typer.Option("--os", metavar="OS", help="linux or windows.")] = None,
    python: Version = None,
    bazel: Version = None,
    bazelversion: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A source's .bazelversion.")
    ] = None,
    cuda: Version = None,
    cudnn: Version = None,
    gcc: Version = None,
    msvc: Annotated[
        str | None, typer.Option(metavar="VERSION", help="2019, 16.4, 14.29.30133 or 1929.")
    ] = None,
    capabilities: Annotated[
        list[str] | None,
        typer.Option("--capability", "--capabilities", metavar="LIST", help="Compute capabilities: 7.5,8.6."),
    ] = None,
    strong_inline: Annotated[
        bool | None, typer.Option("--strong-inline/--no-strong-inline", help="Eigen's strong inlining.")
    ] = None,
    ignore: Annotated[list[str] | None, typer.Option(metavar="CHECK", help="Overrule a check.")] = None,
    as_json: AsJson = False,
) -> None:
    ignored = _split(ignore)
    for name in ignored:
        if name not in CHECK_NAMES:
            raise InputError(f"--ignore: there is no check named {name!r}.", did_you_mean(name, CHECK_NAMES))
    given = Combination(
        os=os.lower() if os else None,
        python=python,
        tensorflow=tensorflow,
        bazel=bazel,
        bazelversion=_read(bazelversion) if bazelversion else None,
        cuda=cuda and re.sub(r"^cu(\d+)(\d)$", r"\1.\2", cuda),
        cudnn=cudnn,
        gcc=gcc,
        msvc=msvc,
        capabilities=_split(capabilities),
        strong_inline=strong_inline,
    )
    found = check(given)
    if not (tensorflow or cuda or (bazel and bazelversion) or (msvc and strong_inline)):
        raise InputError(
            "There is nothing to compare.", "Give --tensorflow or --cuda, and what goes with it."
        )
    findings = [finding for finding in found if finding.name not in ignored]
    overruled = [finding.name for finding in found if finding.name in ignored]
    refused = any(finding.refused for finding in findings)
    rows = tested_builds(tensorflow) if tensorflow else ()
    tested = [row for row in rows if row.os == given.system or not (os or msvc or gcc)] or list(rows)

    if as_json:
        print_json(
            {
                "refused": refused,
                "findings": [
                    {"name": f.name, "refused": f.refused, "message": f.message, "way_out": f.advice}
                    for f in findings
                ],
                "ignored": overruled,
                "tested": [asdict(row) for row in tested],
            }
        )
    else:
        for finding in findings:
            say(f"{'refused' if finding.refused else 'warning'}: {finding.message} [{finding.name}]")
            say(f"  {finding.advice}")
        for name in overruled:
            say(f"ignored: {name}")
        if not found and given != Combination(os=given.os, tensorflow=tensorflow):
            say("No check speaks against these versions.")
        if tested:
            _print_tested(tested)
    if refused:
        raise typer.Exit(CheckFailed.exit_code)


def _split(values: list[str] | None) -> tuple[str, ...]:
    return tuple(word for value in values or () for word in re.split(r"[,;\s]+", value) if word)


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return decode(file.read(4096), "replace")
    except OSError as error:
        raise InputError(
            f"--bazelversion: cannot read {path}: {error.strerror}.", "Give the path of a .bazelversion file."
        ) from error


def _print_tested(rows: Sequence[TestedBuild]) -> None:
    say(f"TensorFlow {rows[0].tensorflow} was tested with:")
    print_table(
        ("OS", "PYTHON", "COMPILER", "BAZEL", "CUDA", "CUDNN"),
        [(r.os, str(r.pythons), r.compiler, str(r.bazels), r.cuda or "-", r.cudnn or "-") for r in rows],
    )
