"""What a study leaves behind: report.md, with its tables and plots."""

from collections.abc import Iterable, Sequence
from io import BytesIO
from pathlib import Path

from matplotlib.figure import Figure

from ...edge.outputs import whole_files

REPORT = "report.md"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Markdown, in columns that line up in a terminal too."""
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def new_figure(columns: int, rows: int = 1) -> Figure:
    """Sized for a grid of so many plots."""
    return Figure((3.6 * columns, 3.2 * rows), layout="constrained")


class Report:
    """Parts in the order that they are added. `scale` is the paragraph that says how much was run."""

    def __init__(self, folder: Path, title: str, scale: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._parts = folder, [f"# {title}", scale]
        self._plots: dict[str, bytes] = {}
        # A plot travels without its report, so each one states the scale too.
        self._stamp = scale.split(". ")[0].replace("*", "")

    def text(self, paragraph: str) -> None:
        self._parts.append(paragraph)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self._parts.append(table(header, rows))

    def figure(self, name: str, figure: Figure) -> None:
        figure.supxlabel(self._stamp, fontsize="small", color="0.4")
        figure.savefig(png := BytesIO(), format="png", dpi=110)
        self._plots[f"{name}.png"] = png.getvalue()
        self._parts.append(f"![{name}]({name}.png)")

    def write(self) -> None:
        """Until now, an earlier report in the folder has kept its own plots."""
        with whole_files(self._folder) as folder:
            for name, png in self._plots.items():
                (folder / name).write_bytes(png)
            (folder / REPORT).write_text("\n\n".join(self._parts) + "\n", encoding="utf-8")
