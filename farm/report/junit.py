"""A run as JUnit XML, with one test case for each cell."""

import re
import time
from xml.etree import ElementTree

from farm.errors import FarmError
from farm.files import REPORT_MARK
from farm.model.records import NO_GPU, RunRecord
from farm.report.text import printable
from farm.store.runs import Runs

_TAGS = {"failed": "failure", "error": "error", "cancelled": "error", "pending": "error", "running": "error"}


def junit(run: RunRecord, runs: Runs) -> bytes:
    suite = ElementTree.Element("testsuite", name=run.project, id=run.run)
    suite.set("timestamp", time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(run.started)))
    suite.set("time", f"{(run.ended or run.updated) - run.started:.3f}")
    for cell in run.cells:
        case = ElementTree.SubElement(suite, "testcase", classname=run.project, name=cell.id)
        case.set("time", f"{cell.seconds:.3f}")
        if cell.status in _TAGS:
            fault = ElementTree.SubElement(
                case, _TAGS[cell.status], message=_xml_text(cell.reason or cell.status)
            )
            fault.text = _xml_text(_log_end(runs, run.run, cell.id))
        elif cell.tests == NO_GPU:
            ElementTree.SubElement(case, "skipped", message=NO_GPU)
    for count, tag in (
        ("tests", "testcase"),
        ("failures", "failure"),
        ("errors", "error"),
        ("skipped", "skipped"),
    ):
        suite.set(count, str(len(list(suite.iter(tag)))))
    suites = ElementTree.Element("testsuites")
    suites.append(suite)
    ElementTree.indent(suites)
    text = ElementTree.tostring(suites, encoding="unicode")
    return f'<?xml version="1.0" encoding="utf-8"?>\n{REPORT_MARK}\n{text}'.encode(errors="xmlcharrefreplace")


def _log_end(runs: Runs, run: str, cell: str) -> str:
    try:
        return runs.end_of_log(run, cell) or ""
    except (FarmError, OSError):
        return ""


def _xml_text(text: str) -> str:
    return re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", printable(text))
