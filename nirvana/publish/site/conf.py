"""Sphinx's settings, and what the site adds to the Markdown: offline 3D views, and a search that finds "Table 6"."""

import re
import shutil
from importlib.resources import files
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx

from nirvana.cases import BUILT_IN

project = "NIRVANA"
extensions = ["myst_parser"]
myst_heading_anchors = 4  # the same anchors as on GitHub
smartquotes = False  # it would change users' labels and the commands' options
highlight_language = "none"
suppress_warnings = ["misc.highlighting_failure", "myst.header"]

html_theme = "furo"
html_title = "NIRVANA"
html_static_path = ["static"]
html_css_files = ["report.css"]
html_js_files = [("report.js", {"defer": "defer"})]
html_copy_source = False
html_show_copyright = False
html_use_index = False
html_show_search_summary = False  # it fetches pages, which a browser does not allow from a file
html_theme_options: dict[str, object] = {"top_of_page_buttons": []}
PLOTLY = "_static/plotly.min.js"


def embed_views(app: Sphinx, document: nodes.document) -> None:
    """Replace each link to a saved plotly figure by the figure, which report.js draws."""
    for link in list(document.findall(addnodes.download_reference)):
        if re.search(r"(^|/)interactive/[^/]+\.json$", link["reftarget"]):
            _, file = app.env.relfn2path(link["reftarget"])
            figure = Path(file).read_text("utf-8").replace("<", r"\u003c")  # so that no text can end the script
            library = "../" * app.env.docname.count("/") + PLOTLY
            view = f'<div class="view"><script type="application/json">{figure}</script></div>'
            link.parent.replace_self(nodes.raw("", f'<script src="{library}"></script>{view}', format="html"))
            Path(app.outdir, PLOTLY).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(str(files("plotly") / "package_data/plotly.min.js"), Path(app.outdir, PLOTLY))


def index_figures_and_tables(app: Sphinx, document: nodes.document) -> None:
    """Sphinx's search drops the number from a query, unless the whole query is an entry of the index."""
    for section in list(document.findall(nodes.section)):
        found = re.match(r"(Fig|Table) (\d+):", section[0].astext())
        if found and app.env.docname.startswith("papers/"):
            words = ["Fig", "Fig.", "Figure"] if found[1] == "Fig" else ["Table"]
            names = [f"{word} {found[2]}" for word in words]
            names += [f"{name} {case}" for name in names for case in BUILT_IN if case in section.astext()]
            entries = [("single", name, section["ids"][0], "main", None) for name in names]
            section.insert(1, addnodes.index(entries=entries))


def setup(app: Sphinx) -> dict[str, Any]:
    app.connect("doctree-read", embed_views, priority=100)  # before Sphinx collects the files to download
    app.connect("doctree-read", index_figures_and_tables, priority=100)
    return {"parallel_read_safe": True}
