"""An executed notebook as one page that needs no network, with its code folded."""

from pathlib import Path
from typing import Any

import jinja2
import mistune
from markupsafe import Markup
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers.python import PythonLexer

from nirvana.publish.text import markdown, number


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=template.endswith(".html"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "prose": lambda text: Markup(mistune.html(text)),
        "python": lambda code: Markup(highlight(code, PythonLexer(), HtmlFormatter(noclasses=True))),
        "md": markdown,
        "number": number,
    }
    return environment.get_template(template).render(**values)


def notebook_page(notebook: Any, heading: str, private: bool) -> str:
    """The public page shows only what went through a `Report` and is not private. Stray output could be raw rows."""
    cells = [cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.get("tags", [])]
    title = cells[0].source.splitlines()[0].lstrip("# ")
    return render(
        "notebook.html", cells=cells, title=f"{title}: {heading}", heading=heading, private=private, up="../" * private
    )
