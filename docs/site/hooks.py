"""For MkDocs: the pages that lie outside docs/, and formulas as MathML, which needs no script."""

import html
import re
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[2]
FORMULA = re.compile(r'<(div|span) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.S)


def on_files(files, config):
    for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md"):
        page = name.replace("README", "index")
        text = (ROOT / name).read_text("utf-8").replace("](docs/", "](")
        files.append(File.generated(config, page, content=text))
    for path in (ROOT / "CITATION.cff", *ROOT.glob("notebooks/*.ipynb")):
        files.append(File.generated(config, path.relative_to(ROOT).as_posix(), abs_src_path=path))
    return files


def on_page_markdown(markdown, **_):
    """The site has at its top what the repository has beside docs/."""
    return markdown.replace("](../", "](")


def on_page_content(content, page, **_):
    def rendered(match):
        tag, latex = match[1], html.unescape(match[2])
        mathml = convert(latex, display="block" if tag == "div" else "inline")
        if "\\" in mathml:
            raise PluginError(f"{page.file.src_uri}: an unknown command in {latex}")
        mathml = re.sub(r"<mi>(log|exp)</mi>", r'<mi class="function">\1</mi>', mathml)
        return f'<{tag} class="formula">{mathml}</{tag}>'

    return FORMULA.sub(rendered, content)
