"""A whole LaTeX document, with tables in the manner of booktabs."""

import re
from pathlib import Path

from pylatexenc.latexencode import unicode_to_latex

from ..text import Bullets, Code, Tabular
from .blocks import Block, Heading, Image, blocks, fitted, with_figures
from .document import Document

_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=1in]{geometry}
\usepackage{amsmath,amssymb,array,booktabs,graphicx,iftex,longtable}
\ifPDFTeX
  \usepackage[T1]{fontenc}
  \usepackage{mathptmx}
%s\else
  \usepackage{fontspec} %% \setmainfont chooses a font that has your script
\fi
\setlength{\parindent}{0pt}
\setlength{\parskip}{6pt}
\setlength{\tabcolsep}{4pt}
\begin{document}
"""
_SPELT = re.compile(r"[ -~Α-ΡΣ-Ωα-ω×±≤≥≠≈−–—…‘’“”→∞]+")  # what LaTeX has plain commands for
_NATIVE = re.compile(r"[\x00-\xffĀ-ĥĨ-ķĹ-ľŁ-ňŊ-ťŨ-ž€]")  # what pdfLaTeX reads as it is
_LIGATURE = re.compile(r"([-,'])(?=\1)")


def files(document: Document, file: Path) -> dict[Path, bytes]:
    content = list(blocks(document, file))
    body = "\n\n".join(map(_written, content))
    # pdfLaTeX would stop at a letter that its fonts lack. It shows the letter's code instead.
    codes = sorted(f"{ord(letter):04X}" for letter in set(_NATIVE.sub("", body)))
    lacking = "".join(f"  \\DeclareUnicodeCharacter{{{c}}}{{[U+{c}]}}\n" for c in codes)
    return with_figures(file, f"{_PREAMBLE % lacking}\n{body}\n\n\\end{{document}}\n", content)


def _text(text: str) -> str:
    text = _SPELT.sub(lambda run: unicode_to_latex(run[0], unknown_char_warning=False), text)
    text = text.replace("`", r"{\textasciigrave}").replace("[", "{[}")
    return _LIGATURE.sub(r"\1{}", re.sub(r"^\*", "{*}", text))


def _written(block: Block) -> str:
    match block:
        case Heading(text, level):
            return rf"\{'sub' * level}section*{{{_text(text)}}}"
        case Tabular():
            return _table(block)
        case Bullets(lead, items):
            listed = [rf"\item {_text(item)}" for item in items]
            return "\n".join([_text(lead), r"\begin{itemize}", *listed, r"\end{itemize}"])
        case Code(lines):
            return "\n\n".join(rf"{{\raggedright\ttfamily {_text(line)}\par}}" for line in lines)
        case Image(caption, _, width, file):
            image = rf"\includegraphics[width={width:.2f}\linewidth]{{{file.name}}}"
            return rf"\parbox{{\linewidth}}{{{image}\par\small {_text(caption)}}}"
    return _text(block)


def _table(table: Tabular) -> str:
    shares, size = fitted(table)
    columns = [
        rf"  >{{\ragged{'right' if c < table.labels else 'left'}\arraybackslash}}"
        rf"p{{\dimexpr{share - 0.0005:.3f}\linewidth-2\tabcolsep}}"
        for c, share in enumerate(shares)
    ]
    header, *rows = (" & ".join(map(_text, row)) + r" \\" for row in [table.header, *table.rows])
    opening = rf"{{\fontsize{{{size:g}}}{{{1.25 * size:g}}}\selectfont\begin{{longtable}}[l]{{"
    head = ["}", r"\toprule", header, r"\midrule\endhead"]
    return "\n".join([opening, *columns, *head, *rows, r"\bottomrule", r"\end{longtable}}"])
