"""Tables as Markdown and LaTeX."""

import re
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from tss_dashboards.blocks import Note, Section, Table

_LONGEST_FLOAT = 40  # rows; a longer table has to break across pages
_SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"


class Markup(ABC):
    escapes: ClassVar[dict[str, str]]
    row_parts: ClassVar[tuple[str, str, str]]  # before, between and after the cells
    preface = ""

    def __init__(self) -> None:
        self._special = re.compile("|".join(map(re.escape, self.escapes)))

    @abstractmethod
    def frame(self, table: Table, run: str) -> tuple[str, str]:
        """What stands before and after the rows."""

    def escape(self, text: str) -> str:
        return self._special.sub(lambda found: self.escapes[found[0]], text)

    def row(self, cells: list[str]) -> str:
        before, between, after = self.row_parts
        return before + between.join(map(self.escape, cells)) + after

    def for_page(self) -> dict[str, Any]:
        """The page writes the rows that it shows by the same rules."""
        return {"escapes": self.escapes, "rowParts": self.row_parts}

    def document(self, sections: list[Section]) -> str:
        """Every table, with the guarantee and the warnings that must not be parted from its figures."""
        parts = [self.preface] if self.preface else []
        for section in sections:
            parts.append(self.escape(f"Report: {section.title}. {section.about}.") + "\n")
            for block in section.blocks:
                if isinstance(block, Note) and block.title:
                    parts.append(self.escape(f"{block.title}: {block.text}") + "\n")
                elif isinstance(block, Table):
                    head, foot = self.frame(block, section.title)
                    parts.append(head + "".join(map(self.row, block.rows)) + foot)
        return "\n".join(parts)


class Markdown(Markup):
    escapes: ClassVar = {char: f"\\{char}" for char in "\\`*_[]<>|&~$#"}
    row_parts = ("| ", " | ", " |\n")

    def frame(self, table: Table, run: str) -> tuple[str, str]:
        rule = self.row(["---:" if side == "r" else "---" for side in table.align])
        head = f"**{self.escape(f'{table.title} ({run})')}**\n\n{self.row(table.header)}{rule}"
        return head, f"\n{self.escape(table.note)}\n" if table.note else ""


class Latex(Markup):
    escapes: ClassVar = {
        **{char: f"\\{char}" for char in "&%$#_{}"},
        **{char: f"{{{char}}}" for char in "[]*"},  # at a row's start, the \\ before would take them as its own
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "--": "-{}-{}",
        "–": "--",
        "±": r"$\pm$",
        "°": r"$^\circ$",
        "σ": r"$\sigma$",
        "α": r"$\alpha$",
        "ℓ₂": r"$\ell_2$",
    }
    row_parts = ("", " & ", " \\\\\n")
    preface = "% Needs \\usepackage{booktabs,graphicx,longtable}\n"

    def frame(self, table: Table, run: str) -> tuple[str, str]:
        caption = f"\\caption{{{self.escape(f'{table.title} ({run}). {table.note}'.strip())}}}"
        header = f"\\toprule\n{self.row(table.header)}\\midrule\n"
        if len(table.rows) > _LONGEST_FLOAT:
            head = f"\\begin{{longtable}}{{{table.align}}}\n{caption} \\\\\n{header}\\endfirsthead\n{header}\\endhead\n"
            return head, "\\bottomrule\n\\end{longtable}\n"
        head = f"\\begin{{table}}[htbp]\n\\centering\\small\n{caption}\n{_SHRINK_TO_FIT}{{%\n"
        head += f"\\begin{{tabular}}{{{table.align}}}\n{header}"
        return head, "\\bottomrule\n\\end{tabular}}\n\\end{table}\n"


MARKUPS: dict[str, Markup] = {"md": Markdown(), "tex": Latex()}
