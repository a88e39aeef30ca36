"""Several models side by side, exactly as comparison.json holds them."""

from typing import Any

from remnant.core.results.audit import Estimate, Part
from remnant.core.results.evaluation import Direction


class Row(Part):
    label: str
    cells: dict[str, Estimate | str]


class Point(Part):
    label: str = ""
    x: Estimate
    y: Estimate


class Plot(Part):
    """Each series has a colour. `joined` draws lines through the points, and `diagonal` the line y = x."""

    title: str
    x: str
    y: str
    series: dict[str, list[Point]]
    joined: bool = False
    diagonal: bool = False


class Comparison(Part):
    """A table with its plots. `columns` gives their order, and the direction of those that have one."""

    version: int = 1
    title: str
    heading: str = "model"
    columns: dict[str, Direction | None]
    rows: list[Row]
    plots: list[Plot] = []
    notes: list[str] = []
    warnings: list[str] = []
    provenance: dict[str, Any] = {}
