"""farm explain"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from farm.cli.arguments import size_of
from farm.cli.output import AsJson, print_json, say
from farm.report.diagnosis import explain_files
from farm.report.diagnosis.failure import Failure
from farm.report.diagnosis.slowness import Slowness
from farm.report.text import duration, size


def explain(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="A build log, or Bazel's events or profile. - is standard input."
        ),
    ],
    profile: Annotated[Path | None, typer.Option(metavar="FILE", help="From Bazel's --profile.")] = None,
    events: Annotated[Path | None, typer.Option(metavar="FILE", help="From --build_event_json_file.")] = None,
    memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="The machine's memory, such as 16G.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    limit = None if memory is None else size_of("--memory", memory)
    failure, slowness = explain_files(file, events=events, profile=profile, memory=limit)
    if as_json:
        print_json({"failure": failure and asdict(failure), "slowness": slowness and asdict(slowness)})
    elif failure:
        _print_failure(failure)
        # The times of a build that broke off say little, unless they are what the user asked about.
        if slowness and (profile or events or failure.kind == "timed-out"):
            say("")
            _print_slowness(slowness)
    elif slowness:
        _print_slowness(slowness)
    else:
        say(f"{file} shows no error that the farm recognises, and none of Bazel's timings.")


def _print_failure(failure: Failure) -> None:
    say(f"First error, at line {failure.line}:")
    for line in failure.context:
        say(f"{'>' if line == failure.first_error else ' '} {line}".rstrip())
    say("")
    if failure.kind:
        say(f"Cause: {failure.cause} [{failure.kind}]")
        say(f"Next step: {failure.next_step}")
    else:
        say("This is not a failure that the farm knows. Start from the first error above.")


def _print_slowness(slowness: Slowness) -> None:
    figures = {
        "Elapsed": duration(slowness.elapsed),
        "Critical path": None if slowness.critical_path is None else duration(slowness.critical_path),
        "Processes": slowness.processes,
        "Cache hits": slowness.cache_hits,
        "Peak memory": slowness.peak_memory and size(slowness.peak_memory),
    }
    for name, value in figures.items():
        if value is not None:
            say(f"{name + ':':15}{value}")
    if slowness.slowest:
        say("Slowest actions:")
    for name, seconds in slowness.slowest:
        say(f"  {duration(seconds):>7}  {name}")
    say("")
    say(f"Verdict: {slowness.verdict}. {slowness.advice}" if slowness.verdict else slowness.advice)
