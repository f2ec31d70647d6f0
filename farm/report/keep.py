"""Moved to farm.report.page."""

from farm.report.page import keep_report as keep_report
