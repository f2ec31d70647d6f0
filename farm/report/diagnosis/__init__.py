"""Why a build failed, and why it was slow. Every input is read once, in constant memory."""

from farm.report.diagnosis.failure import Failure, explain_failure
from farm.report.diagnosis.slowness import Slowness, explain_slowness

__all__ = ["Failure", "Slowness", "explain_failure", "explain_slowness"]
