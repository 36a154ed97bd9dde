"""A static site from finished reports. Only files that a case's record lists as public are copied."""

import json
import shutil
from pathlib import Path

from nirvana.errors import InputError
from nirvana.publish.summary import read_cases, write_summary
from nirvana.storage import RUN, SUMMARY, replacing

MARKER = ".nojekyll"


def build_site(reports: Path, out: Path) -> None:
    if not (reports / SUMMARY).is_file():
        raise InputError(f"{reports} holds no finished report. Run `make reproduce` first.")
    if (
        out.exists()
        and any(out.iterdir())
        and not ((out / MARKER).exists() and (out / SUMMARY).exists() and not (out / ".git").exists())
    ):
        raise InputError(
            f"{out} holds something other than an earlier site, so it is left as it is. Name another folder."
        )
    with replacing(out) as draft:
        for case in read_cases(reports):
            files = [
                f"{item['stem']}.{suffix}"
                for item in case["items"]
                if not item["private"]
                for suffix in item["formats"]
            ]
            pages = [f"{name}.html" for name in case["notebooks"] if (reports / case["name"] / f"{name}.html").exists()]
            for file in (RUN, *files, *pages):
                (draft / case["name"] / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(reports / case["name"] / file, draft / case["name"] / file)
        write_summary(draft, json.loads((reports / SUMMARY).read_text("utf-8")), public=True)
        (draft / MARKER).touch()
