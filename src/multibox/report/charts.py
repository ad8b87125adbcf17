"""The geometry of line charts, which the `chart` macro of `parts.html` draws as SVG.

Positions are percentages of the plot, so that it can stretch while its text keeps its size.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MAX_POINTS = 300
_MAX_DOTS = 30


@dataclass(frozen=True)
class Series:
    name: str
    x: ArrayLike
    y: ArrayLike
    """Points that are not finite are left out."""


@dataclass(frozen=True)
class Axis:
    label: str
    ticks: NDArray[np.float64]

    def place(self, values: ArrayLike) -> NDArray[np.float64]:
        """How far along the axis each value lies, in percent."""
        return 100 * (np.asarray(values) - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])

    @property
    def marks(self) -> list[tuple[float, str]]:
        places = self.place(self.ticks).round(2).tolist()
        return [(place, f"{tick:,.7g}") for place, tick in zip(places, self.ticks, strict=True)]


@dataclass(frozen=True)
class Line:
    name: str
    points: str
    dots: list[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    lines: list[Line]
    marker: float | None


def line_chart(
    series: Sequence[Series],
    *,
    x_label: str,
    y_label: str = "",
    x_max: float | None = None,
    y_max: float | None = None,
    marker: float | None = None,
) -> Chart:
    """Lay out up to four lines on axes that start at 0.

    Args:
        x_max, y_max: The largest value that the axis must show. Unset, the data's.
        marker: An x at which to draw a vertical rule.
    """
    tables = [np.column_stack([one.x, one.y]).astype(float) for one in series]
    tables = [_thinned(table[np.isfinite(table).all(axis=1)]) for table in tables]
    largest = np.vstack([[0, 0], *tables]).max(axis=0)
    x = Axis(x_label, _ticks(x_max or largest[0]))
    y = Axis(y_label, _ticks(y_max or largest[1]))
    lines = []
    for one, table in zip(series, tables, strict=True):
        across, down = x.place(table[:, 0]), 100 - y.place(table[:, 1])
        places = list(zip(across.round(2).tolist(), down.round(2).tolist(), strict=True))
        points = " ".join(f"{left:g},{top:g}" for left, top in places)
        lines.append(Line(one.name, points, places if len(places) <= _MAX_DOTS else []))
    return Chart(x, y, lines, None if marker is None else round(float(x.place(marker)), 2))


def _thinned(table: NDArray[np.float64]) -> NDArray[np.float64]:
    """Means of neighbouring rows, where there are more rows than a chart can show."""
    if len(table) <= _MAX_POINTS:
        return table
    return np.array([part.mean(axis=0) for part in np.array_split(table, _MAX_POINTS)])


def _ticks(largest: float) -> NDArray[np.float64]:
    """At most six round numbers, from 0 to `largest` or a little beyond."""
    least_step = (largest or 1) / 5
    unit = 10.0 ** math.floor(math.log10(least_step))
    step = next(unit * factor for factor in (1, 2, 2.5, 5, 10) if unit * factor >= least_step)
    return step * np.arange(math.ceil(5 * least_step / step - 1e-9) + 1, dtype=float)
