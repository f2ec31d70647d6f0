"""botocore, without its habit of reading the description of an API anew for each session."""

from functools import cache


@cache
def _loader(search_path=None):
    from botocore.loaders import create_loader

    return create_loader(search_path)


def share_api_descriptions(monkeypatch):
    monkeypatch.setattr("botocore.session.create_loader", _loader)
