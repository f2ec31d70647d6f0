"""Moved to farm.report.ci."""

from farm.report.ci import junit as junit
