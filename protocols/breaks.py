"""Shows that the checks can fail: applies each break of breaks.toml to a copy, and runs its check.

    python protocols/breaks.py [WORD]

With a word, only the breaks that have it in their name. The exit status is 1 if one is missed.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BREAKS = tomllib.loads((ROOT / "protocols/breaks.toml").read_text("utf-8"))["break"]
ALL_PASSED, SOME_FAILED = 0, 1  # pytest's other statuses say that the tests did not run


def test_id(check: str) -> str:
    if not check.startswith("test_"):
        return f"tests/tools/evidence/test_verdicts.py::test_the_claim_holds[{check}]"
    (path,) = (p for p in ROOT.glob("tests/**/*.py") if f"def {check}(" in p.read_text("utf-8"))
    return f"{path.relative_to(ROOT).as_posix()}::{check}"


def broken_source(change: dict[str, str]) -> str:
    source = (ROOT / "mpcfed" / change["file"]).read_text("utf-8")
    if source.count(change["old"]) != 1:
        sys.exit(f"{change['file']} no longer has this exactly once: {change['old']}")
    return source.replace(change["old"], change["new"])


def run_checks(copy: Path, checks: set[str]) -> tuple[int, str]:
    """Pytest's status, and the first thing that went wrong."""
    command = [sys.executable, "-B", "-m", "pytest", "-qx", "--tb=short", "-m", "not slow"]
    done = subprocess.run(
        [*command, *map(test_id, sorted(checks))],
        cwd=copy,
        env=os.environ | {"PYTHONPATH": str(copy), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    said = re.search(r"^E +(?:AssertionError: )?(.*)", done.stdout, re.MULTILINE)
    return done.returncode, said[1][:200] if said else done.stderr.strip()


def main(word: str = "") -> int:
    chosen = [change for change in BREAKS if word.lower() in change["name"].lower()]
    if not chosen:
        sys.exit(f"no break has {word!r} in its name")
    caught = 0
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        for part in "mpcfed", "tests":
            shutil.copytree(ROOT / part, copy / part)
        shutil.copy(ROOT / "pyproject.toml", copy)
        status, said = run_checks(copy, {change["check"] for change in chosen})
        if status != ALL_PASSED:
            sys.exit(f"the checks do not pass even with no break: {said}")
        for change in chosen:
            file = Path("mpcfed", change["file"])
            (copy / file).write_text(broken_source(change), "utf-8")
            status, said = run_checks(copy, {change["check"]})
            shutil.copy2(ROOT / file, copy / file)
            caught += status == SOME_FAILED
            verdict = "caught" if status == SOME_FAILED else "MISSED"
            print(f"{change['name']}\n  {verdict} by {change['check']}: {said}", flush=True)
    print(f"{caught} of {len(chosen)} breaks were caught")
    return int(caught < len(chosen))


if __name__ == "__main__":
    sys.exit(main(" ".join(sys.argv[1:])))
