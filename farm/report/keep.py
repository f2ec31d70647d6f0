"""Store a run's review and its page beside its wheels."""

from farm.model.records import History, RunRecord
from farm.report.page import page
from farm.report.page.links import Links
from farm.report.review import Review, store_review
from farm.store.runs import Runs


def keep_report(run: RunRecord, runs: Runs, found: Review, history: History) -> str:
    """Returns where the page is."""
    key = f"runs/{run.run}/report.html"
    if found.failures or found.paces or found.slowdowns:
        store_review(run, runs, found)
    runs.store.put(key, page(run, found, history, Links()), "text/html; charset=utf-8")
    return runs.store.location(key)
