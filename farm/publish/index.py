"""A static index in a folder or a bucket, which several publishers may change at once."""

import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from farm.config.settings import Settings, StoreConfig
from farm.errors import CheckFailed, InfrastructureError, InputError
from farm.files import user_path
from farm.publish.pages import HTML_TYPE, JSON_TYPE, Page
from farm.store import Store, open_store
from farm.store.bucket import Place

AnyPage = TypeVar("AnyPage", bound=Page)

_JSON, _HTML = "index.json", "index.html"
_TRIES = 40


@dataclass(frozen=True)
class _FolderPlace(Place):
    """A bucket answers a request for `simple/NAME/` only with an object of that very name."""

    def name(self, key: str) -> str:
        return super().name(key).removesuffix(_HTML)


class Index:
    def __init__(self, store: Store, folder_pages: Store | None = None) -> None:
        self.store = store
        self._html_stores = [store, *filter(None, [folder_pages])]

    def read(self, folder: str, kind: type[AnyPage]) -> tuple[AnyPage, str | None]:
        """The page, empty if there is none, and its version."""
        has_html = self.store.stat(f"{folder}/{_HTML}")
        if not (stored := self.store.read_versioned(f"{folder}/{_JSON}")):
            if has_html:
                advice = f"Publish somewhere else, or restore the {_JSON} beside it."
                raise CheckFailed(
                    f"wheelfarm did not write {self.store.location(f'{folder}/{_HTML}')}.", advice
                )
            return kind(), None
        try:
            return kind.model_validate_json(stored[0]), stored[1]
        except ValidationError:
            place = self.store.location(f"{folder}/{_JSON}")
            raise CheckFailed(f"{place} is damaged, or is not wheelfarm's.", "Restore it first.") from None

    def change(self, folder: str, kind: type[AnyPage], change: Callable[[AnyPage], AnyPage]) -> AnyPage:
        """`change` is called again if somebody else writes first."""
        for _ in self._tries(folder):
            page, version = self.read(folder, kind)
            changed = change(page)
            if changed == page or self.store.put_if(
                f"{folder}/{_JSON}", changed.as_json(), version, JSON_TYPE
            ):
                break
        for store in self._html_stores:
            self._render(store, folder, kind)
        return changed

    def _render(self, store: Store, folder: str, kind: type[Page]) -> None:
        key = f"{folder}/{_HTML}"
        for _ in self._tries(folder):
            # In this order, a page made from an older record can never replace one made from a newer.
            shown, version = store.read_versioned(key) or (None, None)
            html = self.read(folder, kind)[0].as_html()
            if html == shown or store.put_if(key, html, version, HTML_TYPE):
                return

    def _tries(self, folder: str) -> Iterator[None]:
        for attempt in range(_TRIES):
            time.sleep(random.uniform(0, 0.05 * attempt))
            yield
        raise InfrastructureError(f"Others keep changing {self.store.location(folder)}.", "Publish again.")


def open_index(url: str, endpoint: str | None, settings: Settings) -> Index:
    """A bucket of the store's kind is reached as the store is."""
    scheme, _, rest = url.partition("://")
    own = settings.config.store
    like = own if (own.url or "").startswith(f"{scheme}://") else StoreConfig()
    is_bucket = rest and scheme in ("s3", "gs")
    if endpoint and not is_bucket:
        raise InputError(
            "--endpoint is only for buckets.", "Give --to as s3://BUCKET/PREFIX or gs://BUCKET/PREFIX."
        )
    if not url.strip():
        raise InputError("--to is empty.", "Give a folder, s3://BUCKET/PREFIX or gs://BUCKET/PREFIX.")
    if not rest and user_path(url, Path.cwd()).is_file():
        raise InputError(f"--to: {url} is a file.", "Give a folder.")
    config = like.model_copy(update={"url": url, "endpoint": endpoint or like.endpoint})
    try:
        store = open_store(config, Path.cwd())
    except InputError as error:
        texts = (
            t.replace("store.url", "--to").replace("store.endpoint", "--endpoint")
            for t in (error.message, error.next_step)
        )
        raise InputError(*texts) from None
    return Index(store, open_store(config, Path.cwd(), _FolderPlace) if is_bucket else None)
