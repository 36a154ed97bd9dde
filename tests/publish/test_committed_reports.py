"""The reports in git are whole, small, and what the code makes of their records."""

from pathlib import Path

from nirvana.publish.ownership import read_ours
from nirvana.publish.results import read_results
from nirvana.publish.site.building import write_pages
from nirvana_core.storage import checksums


def test_every_result_is_marked_as_committed_and_has_its_files(committed_reports):
    results, found = read_results(committed_reports), checksums(committed_reports)
    assert "panel" in [result.name for result in results]
    for result in results:
        assert result.is_committed, f"Run `make accept` before committing new results of {result.name}."
        for name in result.public_files()[1:]:
            assert found[f"{result.name}/{name}"] == result.run["files"][name]


def test_the_pages_are_what_the_records_give(committed_reports, tmp_path):
    write_pages(read_results(committed_reports), tmp_path)
    for name in read_ours(tmp_path / "summary.json")["files"]:
        if not name.endswith((".png", ".pdf")):
            assert (committed_reports / name).read_text() == (tmp_path / name).read_text(), "Run `make accept`."


def test_nothing_in_git_is_private_or_large(committed_reports):
    sizes = {name: (committed_reports / name).stat().st_size for name in checksums(committed_reports)}
    assert not [name for name, size in sizes.items() if "private/" in name or size > 1e6]
    assert sum(sizes.values()) < 30e6


def test_every_table_compiles_and_fits_an_a4_page(committed_reports, latex):
    tables = [file.read_text() for file in committed_reports.rglob("*.tex")]
    assert len(tables) > 20
    latex(tables)


def test_the_readme_leads_with_the_finding_that_the_results_give(committed_reports):
    finding = (committed_reports / "README.md").read_text().split("\n\n")[1]
    assert finding in " ".join((Path(__file__).parents[2] / "README.md").read_text().split()), (
        "Copy the report's first paragraph into README.md."
    )
