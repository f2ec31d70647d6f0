"""Moved to farm.report.ci."""

from farm.report.ci import failure_message as failure_message
from farm.report.ci import message as message
from farm.report.ci import post as post
