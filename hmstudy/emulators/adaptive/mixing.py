"""The mean and variance of a mixture of predictions that may be on different scales."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hmstudy.problem import Array, Scale

# A prediction is moved to another scale by the points that lie this many standard deviations either side of it.
SPAN = 2.0


@dataclass(frozen=True, eq=False)
class Mixture:
    """Weights for predictions that are each on a scale of its own. The mixture is on the first of those scales."""

    scales: Sequence[Scale]
    weights: Sequence[float]
    values: Array
    """The runs' outputs on the first scale. A converted prediction far beyond all of them counts as merely far."""
    narrowing: float = 1.0
    """A factor on the variance. Errors partly cancel in an average, which the mixture's own variance ignores."""

    def _converted(self, scale: Scale, latent: Array) -> Array:
        least, most = self.values.min(), self.values.max()
        return np.clip(self.scales[0].forward(scale.back(latent)), 2 * least - most, 2 * most - least)

    def _moved(self, scale: Scale, rows: Array) -> Array:
        if scale == self.scales[0]:
            return rows
        total = rows[1:].sum(axis=0) + 1e-300
        low, middle, high = self._converted(scale, rows[0] + np.array([[-SPAN], [0], [SPAN]]) * np.sqrt(total))
        return np.vstack([middle, rows[1:] / total * ((high - low) / (2 * SPAN)) ** 2])

    def moments(self, predictions: Sequence[Array]) -> Array:
        """Mix predictions whose first row is a mean, and whose others are parts of a variance.

        The spread of the means joins the first of those parts.
        """
        if len(predictions) == 1:
            return predictions[0]
        each = np.array([self._moved(*pair) for pair in zip(self.scales, predictions, strict=True)])
        mixed = np.tensordot(self.weights, each, 1)
        mixed[1] += np.dot(self.weights, (each[:, 0] - mixed[0]) ** 2)
        mixed[1:] *= self.narrowing
        return mixed
