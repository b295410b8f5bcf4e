"""Tables as Markdown and LaTeX."""

import re
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

from tss_dashboards.blocks import Checklist, Item, Note, Section, Table
from tss_dashboards.fitting import Part, parts

_LONGEST_FLOAT = 40  # rows; a longer table has to break across pages
_SMALL = r"\small\setlength{\tabcolsep}{4pt}"
# For a line narrower than the one that a table is fitted to.
_SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"


class Frame(NamedTuple):
    """What stands before and after the rows, and which of their cells are written."""

    head: str
    columns: list[int]
    foot: str


class Markup(ABC):
    escapes: ClassVar[dict[str, str]]
    row_parts: ClassVar[tuple[str, str, str]]  # before, between and after the cells
    preface = ""

    def __init__(self) -> None:
        self._special = re.compile("|".join(map(re.escape, self.escapes)))

    @abstractmethod
    def frames(self, table: Table, run: str) -> list[Frame]:
        """More than one if the table is written in parts."""

    @abstractmethod
    def checklist(self, checklist: Checklist) -> str: ...

    def item(self, item: Item) -> str:
        return self.escape(f"{item.scope}: {item.text}" if item.scope else item.text)

    def escape(self, text: str) -> str:
        return self._special.sub(lambda found: self.escapes[found[0]], text)

    def row(self, cells: list[str]) -> str:
        before, between, after = self.row_parts
        return before + between.join(map(self.escape, cells)) + after

    def table(self, table: Table, run: str) -> str:
        return "".join(
            head + "".join(self.row([row[column] for column in columns]) for row in table.rows) + foot
            for head, columns, foot in self.frames(table, run)
        )

    def for_page(self) -> dict[str, Any]:
        """The page writes the rows that it shows by the same rules."""
        return {"escapes": self.escapes, "rowParts": self.row_parts}

    def document(self, sections: list[Section]) -> str:
        """Every table, with the guarantee and the warnings that must not be parted from its figures."""
        texts = [self.preface] if self.preface else []
        for section in sections:
            texts.append(self.escape(f"Report: {section.title}. {section.about}.") + "\n")
            for block in section.blocks:
                if isinstance(block, Note) and block.title:
                    texts.append(self.escape(f"{block.title}: {block.text}") + "\n")
                elif isinstance(block, Checklist):
                    texts.append(self.checklist(block))
                elif isinstance(block, Table):
                    texts.append(self.table(block, section.title))
        return "\n".join(texts)


class Markdown(Markup):
    escapes: ClassVar = {char: f"\\{char}" for char in "\\`*_[]<>|&~$#"}
    row_parts = ("| ", " | ", " |\n")

    def checklist(self, checklist: Checklist) -> str:
        items = "".join(f"- [ ] {self.item(each)}\n" for each in checklist.items)
        return f"{self.escape(checklist.title)}:\n\n{items}"

    def frames(self, table: Table, run: str) -> list[Frame]:
        rule = self.row(["---:" if side == "r" else "---" for side in table.align])
        head = f"**{self.escape(f'{table.title} ({run})')}**\n\n{self.row(table.header)}{rule}"
        return [Frame(head, list(range(len(table.header))), f"\n{self.escape(table.note)}\n" if table.note else "")]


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
    preface = "% Needs \\usepackage{array,booktabs,graphicx,longtable}\n"

    def checklist(self, checklist: Checklist) -> str:
        items = "".join(f"\\item {self.item(each)}\n" for each in checklist.items)
        return f"{self.escape(checklist.title)}:\n\\begin{{itemize}}\n{items}\\end{{itemize}}\n"

    def frames(self, table: Table, run: str) -> list[Frame]:
        caption = f"\\caption{{{self.escape(f'{table.title} ({run}). {table.note}'.strip())}}}"
        frames, fitted = [], parts(table)
        for part in fitted:
            first, last = part is fitted[0], part is fitted[-1]
            header = f"\\toprule\n{self.row([table.header[column] for column in part])}\\midrule\n"
            if len(table.rows) * len(fitted) > _LONGEST_FLOAT:
                head = "" if first else "\\addtocounter{table}{-1}\n"  # every longtable takes a number
                head += f"{{{_SMALL}\n\\begin{{longtable}}{{{_columns(table, part)}}}\n"
                head += f"{caption} \\\\\n{header}\\endfirsthead\n" if first else ""
                head, foot = f"{head}{header}\\endhead\n", "\\end{longtable}}\n"
            else:
                head = f"\\begin{{table}}[htbp]\n\\centering{_SMALL}\n{caption}\n" if first else "\\par\\medskip\n"
                head += f"{_SHRINK_TO_FIT}{{%\n\\begin{{tabular}}{{{_columns(table, part)}}}\n{header}"
                foot = "\\end{tabular}}\n" + ("\\end{table}\n" if last else "")
            frames.append(Frame(head, list(part), f"\\bottomrule\n{foot}"))
        return frames


def _columns(table: Table, part: Part) -> str:
    return "".join(
        f">{{\\raggedright\\arraybackslash}}p{{{width / 2:g}em}}" if width else table.align[column]
        for column, width in part.items()
    )


MARKUPS: dict[str, Markup] = {"md": Markdown(), "tex": Latex()}
