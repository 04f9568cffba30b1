"""HTML in which every string is text unless it was built here."""

import base64
import html
from collections.abc import Iterable, Sequence
from typing import Any


class Markup(str):
    """Finished HTML, which is not escaped again."""


def join(*children: Any) -> Markup:
    """Flattens lists, drops None, and escapes whatever is not `Markup`."""
    parts = []
    for child in children:
        if isinstance(child, Markup):
            parts.append(child)
        elif isinstance(child, Iterable) and not isinstance(child, str):
            parts.append(join(*child))
        elif child is not None:
            parts.append(Markup(html.escape(str(child))))
    return Markup("".join(parts))


def tag(name: str, *children: Any, **attributes: str) -> Markup:
    """`name` may end in a class, as in `div.card`."""
    name, _, kind = name.partition(".")
    attributes = {"class": kind, **attributes} if kind else attributes
    listed = "".join(f' {key}="{html.escape(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{listed}>{join(*children)}</{name}>")


def table(columns: Sequence[Any], rows: Iterable[Sequence[Any]]) -> Markup:
    head = tag("thead", tag("tr", (tag("th", column) for column in columns)))
    body = tag("tbody", (tag("tr", (tag("td", cell) for cell in row)) for row in rows))
    return tag("div.scroll", tag("table", head, body))


def figure(caption: str, picture: Markup) -> Markup:
    return tag("figure", tag("figcaption", caption), picture)


def gif(data: bytes, description: str) -> Markup:
    source = f"data:image/gif;base64,{base64.b64encode(data).decode()}"
    return Markup(f'<img src="{source}" alt="{html.escape(description)}">')


def swatch(colour: str, label: Any) -> Markup:
    return tag("span.key", tag("i", style=f"background:{colour}"), label)


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.{4 if abs(value) >= 10 else 3}g}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"
