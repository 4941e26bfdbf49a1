"""Settings for Sphinx, which `make docs` runs. Neither the build nor its pages use the network."""

import re
from importlib.metadata import version as installed_version

from sphinx.application import Sphinx

project = "hmstudy"
release = installed_version(project)

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "code"

# Headings get the anchors that GitHub gives them, so that a link to page.md#section works in both.
myst_heading_anchors = 4

autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
napoleon_numpy_docstring = False
# An attribute may then be both listed under "Attributes" and documented as a member.
napoleon_use_ivar = True
python_maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "hmstudy manual"
html_show_copyright = False


def add_contents(_app: Sphinx, page: str, source: list[str]) -> None:
    """Make the sidebar from the lists in index.md, so that the page itself can be plain Markdown."""
    if page != "index":
        return
    for section in source[0].split("\n## ")[1:]:
        pages = re.findall(r"^- \[[^]]+\]\(([\w-]+)\.md\)", section, re.MULTILINE)
        options = [":hidden:", f":caption: {section.splitlines()[0]}"]
        source[0] += "\n".join(["", "```{toctree}", *options, "", *pages, "```", ""])


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_contents)
