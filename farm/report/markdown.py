"""Moved to farm.report.ci."""

from farm.report.ci import markdown as markdown
