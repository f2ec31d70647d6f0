"""What a command that has controlled a run prints and stores at its end, and its exit code."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import NoReturn

import typer

from farm.cli import INTERRUPTED
from farm.cli.output import print_json, warn
from farm.cli.stored import print_run
from farm.execution.controller import BUDGET_EXCEEDED
from farm.execution.lifecycle import Ending
from farm.execution.verify import Finding, Verification
from farm.model.records import RunRecord
from farm.report.page import keep_report
from farm.report.review import Review, review
from farm.report.summary import summary
from farm.report.text import table
from farm.store.runs import Runs, cell_key
from farm.text import printable
from farm.wheels.compare import Difference

_MOST_SHOWN = 10


def conclude(ending: Ending, runs: Runs, announce: Callable[[RunRecord], None], as_json: bool) -> NoReturn:
    run, verification = ending.record, ending.verification
    if ending.error:
        print_run(run, runs, as_json)
        raise ending.error
    announce(run)
    if verification and ending.only_verified:
        end_verification(verification, runs, as_json)
    found, report = store_report(run, runs)
    typer.echo(f"\n{summary(run, runs, found)}", err=as_json)
    if report:
        typer.echo(f"Report: {report}", err=as_json)
    if as_json:
        print_run(run, runs, as_json)
    codes = {"passed": 0, "failed": 1, "cancelled": 1 if run.reason == BUDGET_EXCEEDED else INTERRUPTED}
    code = codes.get(run.status, 3) or (3 if run.unreleased else 0)
    if verification:
        typer.echo(f"\n{_describe(verification, runs)}", err=as_json)
        code = _exit_code(verification) or code
    raise typer.Exit(code)


def end_verification(verification: Verification, runs: Runs, as_json: bool) -> NoReturn:
    typer.echo(f"\n{_describe(verification, runs)}", err=as_json)
    code = _exit_code(verification)
    if as_json:
        cells = [
            asdict(f) | {"verdict": f.outcome if f.outcome in ("identical", "different") else None}
            for f in verification.findings
        ]
        print_json(
            {
                "run": verification.record.run,
                "status": {0: "passed", 1: "failed", INTERRUPTED: "cancelled"}.get(code, "error"),
                "verification": verification.second and verification.second.run,
                "cells": cells,
            }
        )
    raise typer.Exit(code)


def _exit_code(verification: Verification) -> int:
    second, outcomes = verification.second, {finding.outcome for finding in verification.findings}
    if second and "cancelled" in outcomes and second.reason != BUDGET_EXCEEDED:
        return INTERRUPTED
    if outcomes - {"identical", "error"}:
        return 1
    return 3 if (second and second.unreleased) or "error" in outcomes else 0


def store_report(run: RunRecord, runs: Runs) -> tuple[Review | None, str | None]:
    found = None
    try:
        history = runs.history(run.project)
        found = review(run, runs, history, run.cells)
        return found, keep_report(run, runs, found, history)
    except Exception as error:
        # Not even a bug in the report may change how a run ends.
        warn(f"The report is not stored: {error} Try `farm report {run.run}`.")
        return found, None


def _describe(verification: Verification, runs: Runs) -> str:
    findings = verification.findings
    rows = [(f.id, f.outcome, "{}, then {}".format(*f.cpus) if f.cpus else "") for f in findings]
    parts = [table(("cell", "rebuild", "cores"), rows)]
    parts += ["\n".join(_details(f, verification, runs)) for f in findings if f.outcome != "identical"]
    same = sum(finding.outcome == "identical" for finding in findings)
    parts.append(f"Run {verification.record.run}: {same} of {len(findings)} cells were rebuilt bit for bit.")
    if verification.second and verification.second.cost:
        parts[-1] += f" That cost {verification.second.cost:.2f}."
    return printable("\n\n".join(parts))


def _details(finding: Finding, verification: Verification, runs: Runs) -> Iterator[str]:
    yield f"{finding.id}: {finding.reason or finding.outcome}"
    if finding.outcome == "damaged":
        yield "  Submit again to build it anew."
    for difference in finding.differences[:_MOST_SHOWN]:
        yield from _difference(difference)
    if (more := len(finding.differences) - _MOST_SHOWN) > 0:
        yield f"  --json lists {more} more."
    if not (second := verification.second) or not (cell := finding.rebuilt_as):
        return
    if finding.outcome == "different":
        yield f"  The first build: {runs.store.location(cell_key(verification.record.run, finding.id))}"
        yield f"  The second: {runs.store.location(cell_key(second.run, cell))}"
        yield f"  Every detail: {finding.diffoscope or 'install diffoscope, and verify again'}"
    else:
        yield f"  The rebuild's log: farm logs {second.run} {cell}"


def _difference(difference: Difference) -> Iterator[str]:
    yield f"  {difference.file}" + (f": {difference.member}" if difference.member else "")
    if difference.sections:
        yield f"    Sections: {' '.join(difference.sections)}"
    yield from (f"    - {line}" for line in difference.first)
    yield from (f"    + {line}" for line in difference.second)
    for cause in difference.causes:
        yield f"    Likely cause: {cause.name}. {cause.cure}"
