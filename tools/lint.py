"""Run ruff on all code, and mypy and import-linter on the source.

The last two cannot follow the folder mapping in setup.cfg, so they see the package as a temporary tree of links.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MAPPED_FOLDERS = ("compiler", "passes", "backends", "runtime")


def link_package(tree: Path) -> None:
    """Lay out the installed package under `tree`, with a link for each file."""
    for folder in ("ncc", *MAPPED_FOLDERS):
        for source in (ROOT / folder).rglob("*.py"):
            link = (tree if folder == "ncc" else tree / "ncc") / source.relative_to(ROOT)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source)


def main() -> int:
    config = str(ROOT / "pyproject.toml")
    programs = Path(sys.executable).parent
    with tempfile.TemporaryDirectory() as tree:
        link_package(Path(tree))
        checks = [
            (ROOT, ["ruff", "check", "."]),
            (ROOT, ["ruff", "format", "--check", "."]),
            (tree, ["mypy", "--config-file", config, "--cache-dir", str(ROOT / ".mypy_cache"), "-p", "ncc"]),
            (tree, ["lint-imports", config, "--no-cache", "--no-logo"]),
        ]
        environment = {**os.environ, "PYTHONPATH": tree}
        statuses = [
            subprocess.run([programs / program, *arguments], cwd=folder, env=environment, check=False).returncode
            for folder, (program, *arguments) in checks
        ]
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
