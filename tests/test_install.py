import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from generated import plant

pytestmark = pytest.mark.install
ROOT = Path(__file__).parent.parent


def run(*words, cwd):
    subprocess.run([str(word) for word in words], cwd=cwd, check=True)


def test_a_wheel_and_a_git_url_work_outside_the_checkout(tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT, cwd=tmp_path)
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    pip, nirvana = tmp_path / "env/bin/pip", tmp_path / "env/bin/nirvana"
    plant(600).to_csv(tmp_path / "plant.csv", index=False)
    for number, source in enumerate([next(tmp_path.glob("*.whl")), f"git+{ROOT.as_uri()}"]):
        run(pip, "install", "--quiet", source, cwd=tmp_path)
        run(nirvana, "notebooks", f"notebooks{number}", cwd=tmp_path)
        copies = {file.name for file in tmp_path.glob(f"notebooks{number}/*.ipynb")}
        assert copies == {file.name for file in ROOT.glob("notebooks/*.ipynb")}
        smoke = ["--profile", "smoke", "--out"]
        lidar = ["--cases", "lidar-sim", "--notebooks", f"notebooks{number}"]
        run(nirvana, "reproduce", *lidar, *smoke, f"reports{number}", cwd=tmp_path)
        run(nirvana, "study", "plant.csv", "--label", "state", *smoke, f"study{number}", cwd=tmp_path)
        assert len(list(tmp_path.glob(f"*{number}/index.html"))) == 2
        assert (tmp_path / f"study{number}/docs/reference.html").exists()
        run(pip, "uninstall", "--quiet", "--yes", "nirvana-workbook", cwd=tmp_path)


def test_a_fresh_clone_builds_its_environment_without_conda(tmp_path):
    run("git", "clone", "--quiet", ROOT, "clone", cwd=tmp_path)
    run("make", "site", "CONDA=", cwd=tmp_path / "clone")
    assert (tmp_path / "clone/site/robot/rq2_validator.html").exists()
    run("make", "reproduce", "CONDA=", "CASES=lidar-sim", "PROFILE=smoke", cwd=tmp_path / "clone")
    assert (tmp_path / "clone/.venv/pyvenv.cfg").exists()
    assert (tmp_path / "clone/reports-smoke/index.html").exists()
    assert not subprocess.check_output(["git", "status", "--porcelain"], cwd=tmp_path / "clone")


def test_the_install_for_tables_is_small_and_says_what_else_needs(tmp_path):
    run(shutil.which("python3.15") or sys.executable, "-m", "venv", "env", cwd=tmp_path)
    pip, nirvana = tmp_path / "env/bin/pip", tmp_path / "env/bin/nirvana"
    run(pip, "install", "--quiet", "--no-compile", "-r", "requirements-tables.txt", cwd=ROOT)
    run(pip, "install", "--quiet", "--no-deps", ".", cwd=ROOT)
    plant(600).to_csv(tmp_path / "plant.csv", index=False)
    plant(100, 1).to_excel(tmp_path / "new.xlsx", index=False)
    fit = ["plant.csv", "--label", "state", "--drop", "strain", "--out"]
    run(nirvana, "fit", *fit, "v", cwd=tmp_path)
    (tmp_path / "checked.csv").write_bytes(subprocess.check_output([nirvana, "check", "v", "new.xlsx"], cwd=tmp_path))
    run(nirvana, "update", "v", "checked.csv", cwd=tmp_path)
    files = [file for file in (tmp_path / "env").rglob("*") if file.is_file() and not file.is_symlink()]
    assert sum(file.stat().st_size for file in files) < 600e6

    others = [["fit", *fit, "w", "--network"], ["study", *fit, "study"], ["reproduce", "--cases", "satellite"]]
    for command in [
        *([nirvana, *words] for words in others),
        [pip.with_name("python"), "-c", "from nirvana import sample"],
    ]:
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 1
        assert "run `pip install .`" in done.stderr.splitlines()[-1]
