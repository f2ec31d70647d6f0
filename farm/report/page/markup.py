"""HTML in which text stays text. A template engine would take longer to load than a whole report may."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import TypeAlias

from farm.report.text import printable


class Html(str):
    """Markup that `tag` made. Any other string is escaped."""


Content: TypeAlias = "str | Iterable[Content] | None"


def joined(content: Content) -> str:
    if isinstance(content, str):
        return content if type(content) is Html else escape(printable(content))
    return "".join(map(joined, content)) if content else ""


def tag(element: str, *content: Content, **attributes: str | None) -> Html:
    """`element` is a name with any classes after dots, as in `td.number`."""
    name, _, classes = element.partition(".")
    opening = f'{name} class="{escape(classes.replace(".", " "))}"' if classes else name
    for attribute, value in attributes.items():
        if value is not None:
            opening += f' {attribute}="{escape(printable(value))}"'
    return Html(f"<{opening}>{joined(content)}</{name}>")


def section(title: str, *content: Content, note: str = "") -> Html:
    heading = tag("h2", title, tag("small", note) if note else None)
    return tag("section", heading, *content, id=title.lower().replace(" ", "-"))


def table(header: Sequence[str], rows: Iterable[Html]) -> Html:
    """A heading that starts with `>` is over figures, and stands to the right."""
    headings = (tag("th.number", name[1:]) if name.startswith(">") else tag("th", name) for name in header)
    return tag("div.scroll", tag("table", tag("thead", tag("tr", headings)), tag("tbody", rows)))


def bar(share: float) -> Html:
    return tag("span.bar", tag("i", style=f"width:{min(max(share, 0), 1):.1%}"))


def cell_link(cell: str) -> Html:
    return tag("a.cell", cell, href=f"#{cell}")


def first_few(items: Sequence[Html], count: int, what: str) -> Content:
    """The rest fold away, so that 500 cells read as well as 4."""
    rest = items[count:]
    return items[:count], tag("details", tag("summary", f"{len(rest)} more {what}"), rest) if rest else None
