"""The date in a nightly version: that of the first night on which the source was built.

So a night with no new commit has the keys of the night before, and builds nothing.
"""

import re
import time

from farm.store.base import Store, content_of


def nightly_date(store: Store, source: str, remember: bool = True) -> str:
    key, today = f"nightlies/{source}", time.strftime("%Y%m%d", time.gmtime())
    if remember and store.put_if(key, today.encode(), None):
        return today
    stored = content_of(store, key).decode(errors="replace")
    return stored if re.fullmatch("[0-9]{8}", stored) else today
