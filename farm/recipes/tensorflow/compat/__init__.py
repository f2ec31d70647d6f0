"""Whether versions go together, and what would. The facts are in the two data files beside this one."""

from functools import lru_cache

from farm.recipes.tensorflow.compat.alternatives import advice_for
from farm.recipes.tensorflow.compat.checks import CHECKS, Combination, Finding, validate
from farm.recipes.tensorflow.compat.tables import TestedBuild, tested_builds

__all__ = ["CHECK_NAMES", "Combination", "Finding", "TestedBuild", "check", "tested_builds"]

CHECK_NAMES = tuple(each.name for each in CHECKS)


def check(combination: Combination) -> list[Finding]:
    """Refusals, then warnings. Raises InputError for a version that cannot be read."""
    return list(_findings(combination))


@lru_cache(maxsize=4096)
def _findings(combination: Combination) -> tuple[Finding, ...]:
    validate(combination)
    findings = [
        Finding(each.name, problem.refused, problem.message, advice_for(combination, each))
        for each in CHECKS
        if (problem := each.judge(combination))
    ]
    return tuple(sorted(findings, key=lambda finding: not finding.refused))
