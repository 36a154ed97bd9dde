"""A case's folder of results, put together from the work folders of its notebooks."""

import json
import shutil
from pathlib import Path
from typing import Any

from nirvana.data.cases import Case
from nirvana.publish.summary import OWN
from nirvana.storage import RECORD, RUN, replacing


def assemble(case: Case, work: dict[str, Path], folder: Path) -> None:
    """`work` maps each notebook's name to its work folder. What an earlier run wrote is replaced; other files stay."""
    kind = OWN if case.published else "simulated" if case.simulated else "stand-in" if case.source else "other data"
    run: dict[str, Any] = {
        "name": case.name,
        "title": case.title,
        "heading": case.heading,
        "kind": kind,
        "lidar": case.kind == "points",
    }
    run |= {"notebooks": list(work), "items": [], "claims": [], "findings": []}
    with replacing(folder) as draft:
        if (folder / RUN).exists():
            shutil.copytree(folder, draft, symlinks=True)
            for item in json.loads((folder / RUN).read_text("utf-8"))["items"]:
                for suffix in item["formats"]:
                    (draft / f"{item['stem']}.{suffix}").unlink(missing_ok=True)
        for name, source in work.items():
            shutil.copytree(source, draft, dirs_exist_ok=True, ignore=shutil.ignore_patterns(RECORD))
            record = json.loads((source / RECORD).read_text("utf-8"))
            run["run"] = record["run"]
            run["findings"] += record["findings"]
            for key in ("items", "claims"):
                run[key] += [entry | {"notebook": name} for entry in record[key]]
        (draft / RUN).write_text(json.dumps(run, indent=1) + "\n", "utf-8")
