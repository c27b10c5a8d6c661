"""Holds the template engine, and the rules that keep users' text inert in a page."""

import html
import re
from collections.abc import Callable
from functools import cache, lru_cache
from importlib.resources import files

import jinja2
from markupsafe import Markup

from kstore.core.model.digests import short
from kstore.core.model.text import count, terminal_text
from kstore.core.model.units import (
    NANOSECONDS_IN,
    format_change,
    format_quantity,
    format_ratio,
    format_share,
)
from kstore.core.queries.dossier_text import Section
from kstore.core.ranking.rows import reason_text
from kstore.web.site import paths
from kstore.web.site.files import content_hash

_WEB_ADDRESS = re.compile(r"https?://[^\s<>\"'`\\]+")


def render(template: str, values: dict[str, object]) -> str:
    return _environment().get_template(f"{template}.html").render(values)


@cache
def asset(path: str) -> str:
    return files(__package__).joinpath(path).read_text(encoding="utf-8")


@cache
def _asset_address(name: str) -> str:
    """The hash is not in the file's name, so that a page that a cache kept still finds the file."""
    path = f"assets/{name}"
    return f"{path}?v={content_hash(asset(path))[:12]}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(paths=paths, asset_address=_asset_address)
    environment.tests.update(web_address=is_web_address)
    environment.filters.update(
        change_to=format_change,
        counted=count,
        times=_times,
        quantity=format_quantity,
        reason=reason_text,
        rendered=_section_renderer(environment),
        run_path=paths.run,
        share=format_share,
        short=short,
        sort_key=sort_key,
        thousands="{:,}".format,
        verbatim=_verbatim,
    )
    return environment


def _section_renderer(environment: jinja2.Environment) -> Callable[[Section], Markup]:
    """Most sections of a run's page, such as the protocol, are those of the run before."""

    @lru_cache(64)
    def rendered(title: str, *lines: tuple[str, str]) -> Markup:
        return Markup(
            vars(environment.get_template("section.html").module)["section"](title, lines)
        )

    return lambda section: rendered(section.title, *section.lines)


def _visible(value: object) -> object:
    """Spells out control and direction characters, with which one name could pose as another."""
    if type(value) is str and not value.isprintable():
        return "\n".join(map(terminal_text, value.split("\n")))
    return value


def is_web_address(text: str) -> bool:
    """Only these become links: any other scheme could run code."""
    return _WEB_ADDRESS.fullmatch(text) is not None and text.isprintable()


def _times(value: float, reference: float) -> str:
    return format_ratio(value / reference) if reference else ""


def sort_key(value: float | None, unit: str | None = None) -> str:
    """Gives a number for the script to sort by, with all times in one unit."""
    return "" if value is None else f"{float(value) * NANOSECONDS_IN.get(unit or '', 1):.9g}"


def _verbatim(text: str) -> Markup:
    """Escapes an element's content, never an attribute, so that every character survives."""
    return Markup(html.escape(text, quote=False))
