"""How a command that has controlled a run ends: its report, what it prints, and its exit code."""

from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, NoReturn

import typer

from farm.cli import INTERRUPTED, output
from farm.cli.output import print_json, warn
from farm.cli.stored import print_run
from farm.errors import FarmError

if TYPE_CHECKING:
    from farm.config.settings import Settings
    from farm.execution.verification.verify import Verification
    from farm.model.records import RunRecord
    from farm.report.review import Review
    from farm.store.runs import Runs


def conclude(
    record: "RunRecord",
    settings: "Settings",
    runs: "Runs",
    announce: Callable[["RunRecord"], None],
    as_json: bool,
    is_gate: bool = False,
) -> NoReturn:
    """End a submit or a resume, after the rebuilds that `--verify` and the gates ask for.

    With `is_gate`, a record of a verification is those rebuilds, so it ends as the run that it checks.
    """
    from farm.cli.verification import describe
    from farm.execution.verification import verify as verifying
    from farm.report.watch import Watch

    verification = None
    try:
        with output.showing_progress():
            if record.verifies:
                verification = verifying.judge(record, runs)
            elif cells := verifying.awaiting_verdict(record):
                budget = record.options.get("max_cost")
                left = None if budget is None else max(budget - record.cost, 0)
                verification = verifying.verify(record, cells, settings, runs, Watch(runs), left)
    except FarmError:
        print_run(record, runs, as_json)
        raise
    if not verification:
        announce(record)
        _end_with(record, runs, as_json)
    announce(verification.record)
    if record.verifies and not is_gate:
        end_verification(verification, runs, as_json)
    try:
        _end_with(verification.record, runs, as_json)
    except typer.Exit as ending:
        typer.echo(f"\n{describe(verification, runs)}", err=as_json)
        raise typer.Exit(_exit_code(verification) or ending.exit_code) from None


def end_verification(verification: "Verification", runs: "Runs", as_json: bool) -> NoReturn:
    from farm.cli.verification import describe

    typer.echo(f"\n{describe(verification, runs)}", err=as_json)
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


def _exit_code(verification: "Verification") -> int:
    from farm.execution.controller import BUDGET_EXCEEDED

    second, outcomes = verification.second, {finding.outcome for finding in verification.findings}
    if second and "cancelled" in outcomes and second.reason != BUDGET_EXCEEDED:
        return INTERRUPTED
    if outcomes - {"identical", "error"}:
        return 1
    return 3 if (second and second.unreleased) or "error" in outcomes else 0


def _end_with(run: "RunRecord", runs: "Runs", as_json: bool) -> NoReturn:
    """Show how a run that this command controlled has ended, and exit accordingly."""
    from farm.execution.controller import BUDGET_EXCEEDED
    from farm.report.summary import summary

    found, report = store_report(run, runs)
    typer.echo(f"\n{summary(run, runs, found)}", err=as_json)
    if report:
        typer.echo(f"Report: {report}", err=as_json)
    if as_json:
        print_run(run, runs, as_json)
    codes = {"passed": 0, "failed": 1, "cancelled": 1 if run.reason == BUDGET_EXCEEDED else INTERRUPTED}
    raise typer.Exit(codes.get(run.status, 3) or (3 if run.unreleased else 0))


def store_report(run: "RunRecord", runs: "Runs") -> tuple["Review | None", str | None]:
    from farm.report.keep import keep_report
    from farm.report.review import review

    found = None
    try:
        history = runs.history(run.project)
        found = review(run, runs, history, run.cells)
        return found, keep_report(run, runs, found, history)
    except Exception as error:
        # Not even a bug in the report may change how a run ends.
        warn(f"The report is not stored: {error} Try `farm report {run.run}`.")
        return found, None
