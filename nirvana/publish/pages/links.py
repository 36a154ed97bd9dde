"""Pointing the links of a Markdown text somewhere else."""

import re
from collections.abc import Callable

# Code comes first, so that whatever looks like a link inside it is passed over.
CODE_OR_LINK = re.compile(
    r"^(?P<fence>`{3,}).*?^(?P=fence)$"  # a block of code
    r"|\\.|`[^`\n]*`"  # an escaped character, or code in a line
    r"|(?P<label>!?\[(?P<text>(?:\\.|[^\\\[\]])*)\])\((?P<target>[^()\s]+)\)",
    re.MULTILINE | re.DOTALL,
)


def with_links_moved(text: str, moved: Callable[[str], str | None]) -> str:
    """Give each relative link the path that `moved` returns for it. If that is None, the link becomes plain text."""

    def rewrite(found: re.Match[str]) -> str:
        if not found["target"] or re.match(r"#|[a-z]+:", found["target"]):
            return found[0]
        path, sign, anchor = found["target"].partition("#")
        new_path = moved(path)
        return found["text"] if new_path is None else f"{found['label']}({new_path}{sign}{anchor})"

    return CODE_OR_LINK.sub(rewrite, text)
