"""The template engine, and the rules that keep users' text inert in a page."""

import html
import re
from collections.abc import Callable
from functools import cache, lru_cache
from importlib.resources import files

import jinja2
from markupsafe import Markup

from kstore.model.digests import short
from kstore.model.text import count, terminal_text
from kstore.model.units import format_quantity
from kstore.queries.dossier_text import Section
from kstore.queries.standing_text import reason_text
from kstore.rules.evidence import TOLERANCE_PERCENT
from kstore.rules.verdicts import Verdict
from kstore.site import paths
from kstore.site.figures import percent_change, share, sort_key, times
from kstore.site.scales import swing

_WEB_ADDRESS = re.compile(r"https?://[^\s<>\"'`\\]+")


def render(template: str, values: dict[str, object]) -> str:
    return _environment().get_template(f"{template}.html").render(values)


def asset(path: str) -> str:
    return files(__package__).joinpath(path).read_text(encoding="utf-8")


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
    environment.globals.update(paths=paths, tolerance=TOLERANCE_PERCENT, verdicts=list(Verdict))
    environment.tests.update(web_address=_is_web_address)
    environment.filters.update(
        change_to=percent_change,
        counted=count,
        times=times,
        quantity=format_quantity,
        reason=reason_text,
        rendered=_section_renderer(environment),
        run_path=paths.run,
        share=share,
        short=short,
        sort_key=sort_key,
        swing=swing,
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


def _is_web_address(text: str) -> bool:
    """Only these become links: any other scheme could run code."""
    return _WEB_ADDRESS.fullmatch(text) is not None and text.isprintable()


def _verbatim(text: str) -> Markup:
    """For the content of an element, never an attribute, where every character must survive."""
    return Markup(html.escape(text, quote=False))
