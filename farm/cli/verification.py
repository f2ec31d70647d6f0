"""A verification in words."""

from collections.abc import Iterator

from farm.execution.verification.verify import Finding, Verification
from farm.report.text import printable, table
from farm.store.runs import Runs, cell_key
from farm.wheels.compare import Difference

_MOST_SHOWN = 10


def describe(verification: Verification, runs: Runs) -> str:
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
