"""The area, length, width and angle of masks, from their run lengths.

Length and width are a mask's extents along and across its axis. Its outermost pixels give them only
to a pixel, which is 10% of a thin object. Its moments rest on all its pixels, but give them only
for a known shape. So a rectangle and an ellipse are fitted to the moments, and the better one's
sides are taken where the outermost pixels bear them out.

Shape letters: N masks, which are cut into S upright strips, each one pixel wide.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# Of a rectangle and an ellipse: the length over the standard deviation along it, and the share of
# its box that it fills.
_SHAPES = np.array([(12**0.5, 1), (4, np.pi / 4)])
_CORNERS_DECIDE = 2  # the axis, if the mask is so many times more square than it is long
_BLUNT = 1.04  # an ellipse that is longer than so many times the mask does not fit it
_SLACK = -0.5, 2.0  # in pixels, by which a fitted side may pass the outermost pixels' centres


class Measurements(NamedTuple):
    """Each is [N]. An empty mask has zeros."""

    area: np.ndarray
    length: np.ndarray
    width: np.ndarray  # at most the length
    angle: np.ndarray  # of the length, from 0 up to 180 degrees, anticlockwise from the x axis


class _Strips(NamedTuple):
    """Places are complex, with y upwards as the image is seen."""

    centres: np.ndarray  # [S]
    pixels: np.ndarray  # [S]
    owners: np.ndarray  # [S] their masks, rising
    firsts: np.ndarray  # [N] each mask's first strip

    def mean(self, values: np.ndarray) -> np.ndarray:
        """[S] -> [N], over each mask's pixels."""
        totals = np.add.reduceat(self.pixels, self.firsts)
        return np.add.reduceat(values * self.pixels, self.firsts) / totals

    def extents(self, directions: np.ndarray) -> np.ndarray:
        """[N] between the outermost pixels' centres, along each mask's unit vector."""
        turns = directions.conj()[self.owners]
        places, reach = (self.centres * turns).real, abs(turns.imag) * (self.pixels - 1) / 2
        highest = np.maximum.reduceat(places + reach, self.firsts)
        return highest - np.minimum.reduceat(places - reach, self.firsts)


def _strips(masks: Sequence[np.ndarray], heights: np.ndarray) -> _Strips:
    """The strips of masks that are not empty, about each one's centroid."""
    edges = [runs.cumsum()[: len(runs) // 2 * 2] for runs in masks]
    starts, ends = np.concatenate(edges).reshape(-1, 2).T
    owners = np.arange(len(masks)).repeat([len(each) // 2 for each in edges])
    height = heights[owners]
    # A run that reaches the image's bottom goes on at the top of the next column.
    columns = ((ends - 1) // height - starts // height + 1) * (ends > starts)
    run = np.arange(len(starts)).repeat(columns)
    starts, ends, owners, height = starts[run], ends[run], owners[run], height[run]
    x = starts // height + np.arange(len(run)) - (columns.cumsum() - columns)[run]
    top, bottom = np.maximum(starts - x * height, 0), np.minimum(ends - x * height, height)
    firsts = owners.searchsorted(np.arange(len(masks)))
    strips = _Strips(x - 0.5j * (top + bottom), (bottom - top).astype(float), owners, firsts)
    return strips._replace(centres=strips.centres - strips.mean(strips.centres)[owners])


def _axes(strips: _Strips) -> tuple[np.ndarray, np.ndarray]:
    """Each mask's axis as a unit vector [N], and the variance [N] of its area along it.

    The mean of z² points to twice the major axis's angle, and vanishes for a square. Its corners
    show in the mean of z⁴, less what an ellipse has, which points away from four times the angle.
    """
    squares, within = strips.centres**2, (strips.pixels**2 - 1) / 12  # the variance in a strip
    spread = strips.mean(abs(squares) + within) + 1 / 6  # with that in a pixel
    second = strips.mean(squares - within)
    fourth = strips.mean(squares * (squares - 6 * within) + within * (9 * within - 1) / 5)
    corners = 2 * second**2 - fourth
    side = np.exp(0.25j * np.angle(corners))
    side = np.where((second / side**2).real < -1e-9, 1j * side, side)  # the longer one
    is_square = abs(corners) > _CORNERS_DECIDE * abs(second) * spread
    axes = np.where(is_square, side, np.exp(0.5j * np.angle(second)))
    return axes, (spread + (second / axes**2).real) / 2


def _measured(strips: _Strips, areas: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    axes, variances = _axes(strips)
    extents = np.stack((strips.extents(axes), strips.extents(1j * axes)))  # [2, N]
    # On average an edge lies half a row of pixels beyond the last centres.
    outer = extents + np.maximum(abs(axes.real), abs(axes.imag))
    lengths = _SHAPES[:, :1] * np.sqrt(variances)
    fits = np.stack((lengths, areas / (_SHAPES[:, 1:] * lengths)), 1)  # [shapes, 2, N]
    misfits = ((fits - outer) ** 2).sum(1)
    is_ellipse = (misfits[1] < misfits[0]) & (lengths[1] < _BLUNT * outer[0] + 1)
    fit = np.where(is_ellipse, fits[1], fits[0])
    along, across = np.where((fit - extents).clip(*_SLACK) == fit - extents, fit, outer)
    angles = np.angle(axes, deg=True) + 90 * (across > along + 1e-9)
    return np.maximum(along, across), np.minimum(along, across), angles % 180


def measure(masks: Sequence[np.ndarray], heights: Sequence[int]) -> Measurements:
    """Measure masks from their runs, in images of those `heights`. Parts count as one object."""
    areas = np.array([runs[1::2].sum() for runs in masks], int)
    sizes = np.zeros((3, len(masks)))
    if len(filled := np.flatnonzero(areas)):
        strips = _strips([masks[n] for n in filled.tolist()], np.array(heights)[filled])
        sizes[:, filled] = _measured(strips, areas[filled])
    return Measurements(areas, *sizes)
