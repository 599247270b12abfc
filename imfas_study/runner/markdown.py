"""Jupyter's Markdown as HTML that needs no network: formulas become MathML, and links stay in the report."""

import re
from collections.abc import Callable
from html import escape
from typing import Any

from latex2mathml.converter import convert
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath

type LinkResolver = Callable[[str], str | None]

DELIMITER_PAIRS = (("{", "}"), (r"\left", r"\right"), (r"\begin", r"\end"))
URL_SCHEME = re.compile(r"\w+:")


def render_markdown(text: str, resolve_link: LinkResolver, attachments: Any = None) -> str:
    """Return Markdown as HTML.

    Args:
        text: The Markdown.
        resolve_link: Maps a relative URL to its URL in the report, or to None if the report lacks the file.
        attachments: The images attached to a notebook's cell.
    """
    return MarkdownWithMath(renderer=_OfflineRenderer(resolve_link, attachments)).render(text)


class _OfflineRenderer(IPythonRenderer):
    """The methods are mistune's hooks, one for each Markdown element."""

    def __init__(self, resolve_link: LinkResolver, attachments: Any) -> None:
        super().__init__(escape=False, exclude_anchor_links=True, attachments=attachments)
        self.resolve_link = resolve_link

    def inline_math(self, body: str) -> str:
        return _render_mathml(body, "inline")

    def block_math(self, body: str) -> str:
        """Split equations that stand side by side, so that they wrap on a narrow screen."""
        equations = re.split(r"\\q?quad\b", body)
        if not all(map(_is_balanced, equations)):
            equations = [body]
        formulas = "".join(_render_mathml(equation, "block") for equation in equations)
        return f'<span class="formulas">{formulas}</span>'

    def latex_environment(self, name: str, body: str) -> str:
        return _render_mathml(f"\\begin{{{name}}}{body}\\end{{{name}}}", "block")

    def heading(self, text: str, level: int, **_: Any) -> str:
        """Add the anchor that GitHub gives a heading, because the docs link to those."""
        anchor = re.sub(r"<[^>]*>|&\w+;|[^\w -]", "", text).lower().replace(" ", "-")
        return f'<h{level} id="{anchor}">{text}</h{level}>\n'

    def link(self, text: str, url: str, title: str | None = None) -> str:
        resolved_url = url if URL_SCHEME.match(url) or url.startswith("#") else self.resolve_link(url)
        return super().link(text, resolved_url, title) if resolved_url else text

    def image(self, text: str, url: str, title: str | None = None) -> str:
        resolved_url = url if URL_SCHEME.match(url) else self.resolve_link(url)
        return super().image(text, resolved_url or url, title)


def _is_balanced(latex: str) -> bool:
    return all(latex.count(opening) == latex.count(closing) for opening, closing in DELIMITER_PAIRS)


def _render_mathml(latex: str, display: str) -> str:
    try:
        return f'<span class="formula {display}">{convert(latex, display=display)}</span>'
    except Exception:  # its exceptions share no base class, and a typo in a formula must not fail a run
        return f"<code>{escape(latex)}</code>"
