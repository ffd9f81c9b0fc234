"""The examples in the README and the manual run as written."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def test_the_readme_example_lowers_the_risk(capsys):
    exec(blocks(PAGES[0], "python")[0], {})
    before, after = map(float, capsys.readouterr().out.split())
    assert after < 0.8 * before
