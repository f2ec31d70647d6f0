"""What a server has done since it started, for `farm cache stats` and for Prometheus."""

from collections import Counter
from dataclasses import dataclass, field

from farm.cache.disk import KINDS, Disk


@dataclass
class Metrics:
    requests: Counter[tuple[str, str, int]] = field(default_factory=Counter)
    """By kind of entry, method and status."""
    sent: int = 0
    received: int = 0
    incomplete: int = 0

    def summary(self, disk: Disk) -> dict[str, int]:
        usage = disk.usage()
        summary = {"size": usage.size, "max_size": disk.max_size, "entries": usage.entries}
        for kind in KINDS:
            summary[f"{kind}_hits"] = self.requests[kind, "GET", 200]
            summary[f"{kind}_misses"] = self.requests[kind, "GET", 404]
            summary[f"{kind}_uploads"] = self.requests[kind, "PUT", 200]
        return summary | {"evictions": disk.evicted}

    def exposition(self, disk: Disk) -> str:
        usage = disk.usage()
        lines = _heading("requests_total", "Requests for entries.")
        lines += [
            f'farm_cache_requests_total{{kind="{kind}",method="{method}",status="{status}"}} {count}'
            for (kind, method, status), count in sorted(self.requests.items())
        ]
        for name, meaning, value in (
            ("sent_bytes_total", "Bytes of the entries that were served.", self.sent),
            ("received_bytes_total", "Bytes of the entries that were stored.", self.received),
            ("incomplete_results_total", "Action results withheld for a missing blob.", self.incomplete),
            ("evictions_total", "Entries removed to stay under the cap.", disk.evicted),
            ("size_bytes", "Disk space that the entries take.", usage.size),
            ("max_size_bytes", "The cap on that space.", disk.max_size),
            ("entries", "Entries in the cache.", usage.entries),
        ):
            lines += [*_heading(name, meaning), f"farm_cache_{name} {value}"]
        return "\n".join(lines) + "\n"


def _heading(name: str, meaning: str) -> list[str]:
    kind = "counter" if name.endswith("_total") else "gauge"
    return [f"# HELP farm_cache_{name} {meaning}", f"# TYPE farm_cache_{name} {kind}"]
