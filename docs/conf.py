"""Configures Sphinx for `make docs`. Its source folder is the top of the repository."""

import builtins
import re

from sphinx.addnodes import pending_xref

from kstore import __version__

project = "kstore"
release = __version__

extensions = ["myst_parser", "sphinx.ext.autodoc"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "spec/**"]
# Without this, Sphinx would still walk through every virtual environment and cache.
exclude_patterns = [".*", "build"]

# Headings get the anchors that git hosts give them, so that one link works in both places.
myst_heading_anchors = 6

# Docstrings put code in single backticks.
default_role = "code"
autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    "inherited-members": "BaseException, Enum, int, str, tuple",
}
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
python_maximum_signature_line_length = 88
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"kstore {release}"
html_copy_source = False
html_show_copyright = False


def add_navigation(app, docname, source):
    """Makes the sidebar from the tables in the two index pages, which can then stay plain Markdown.

    A page that neither of them lists fails the build.
    """
    if docname not in (root_doc, "spec/README"):
        return
    for section in source[0].split("\n## "):
        if pages := re.findall(r"(?m)^\| \[.*?\]\((.*?)\.md\)", section):
            caption = section.partition("\n")[0].lstrip("# ")
            lines = ["```{toctree}", ":hidden:", f":caption: {caption}", "", *pages, "```"]
            source[0] += "\n" + "\n".join(lines) + "\n"


def keep_builtins_unlinked(app, doctree):
    """Sphinx would otherwise link the type `bytes` to a field such as `Pushed.bytes`."""
    for link in doctree.findall(pending_xref):
        if hasattr(builtins, link["reftarget"]):
            link.attributes.pop("refspecific", None)


def drop_made_up_docstrings(app, what, name, member, options, lines):
    """Python gives each field of a named tuple a docstring that says nothing."""
    if lines and lines[0].startswith("Alias for field number"):
        lines.clear()


def setup(app):
    app.connect("autodoc-process-docstring", drop_made_up_docstrings)
    app.connect("doctree-read", keep_builtins_unlinked)
    app.connect("source-read", add_navigation)
