"""A candidate form for the adaptive emulator, and measures of how well it predicts runs that are left out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hmstudy.emulators.adaptive.selection import entry_price, is_exact
from hmstudy.emulators.gp.form import Form
from hmstudy.emulators.gp.likelihood import Derivatives, derivatives, objective
from hmstudy.emulators.gp.posterior import Posterior
from hmstudy.emulators.gp.product_kernel import ProductKernel
from hmstudy.emulators.gp.ridges import Ridges
from hmstudy.emulators.gp.training import Training
from hmstudy.emulators.gp.widening import Widening, local_widening, shortfall
from hmstudy.problem import Array, Scale, Target

# Prices in log score, for choices that leave-one-out errors cannot see were made from the same runs.
TERM_PRICE, SCALE_PRICE, BORDER_PRICE = 0.3, 4.0, 2.5
SCORE_FREEDOM = 5.0
# Errors this small against the target's sd cannot change NROY space.
NEGLIGIBLE_ERROR, NEGLIGIBLE_SHARE = 0.4, 0.002
# Nor can they at this share, even if their variance is doubled.
SLIGHT_SHARE = 0.1
CLEAR_MISS, FEWEST_EITHER_SIDE = 10.0, 20
# Error bars are narrowed only on the word of many more runs than this.
SCEPTICISM_RUNS = 30
MOST_TUNED_RUNS, MOST_LEVERAGE = 1000, 0.8


def log_scores(errors: Array, sds: Array) -> Array:
    """Return the log density of each standardised error, under Student's t with the spread that fits them best."""
    squares = errors**2
    spread = squares.mean() + 1e-12
    for _ in range(8):
        spread = np.mean((SCORE_FREEDOM + 1) * squares / (SCORE_FREEDOM + squares / spread)) + 1e-12
    return -np.log(sds * np.sqrt(spread)) - (SCORE_FREEDOM + 1) / 2 * np.log1p(squares / spread / SCORE_FREEDOM)


@dataclass(frozen=True, eq=False)
class Model:
    """A candidate form fitted to runs, with the scores by which candidates are compared."""

    posterior: Posterior
    scale: Scale
    ridges: Ridges

    @classmethod
    def of(cls, runs: Training, form: Form) -> "Model":
        return cls(form.fitted_to(runs), form.scale, form.ridges)

    @property
    def form(self) -> Form:
        return Form(self.scale, self.ridges, self.posterior.basis, self.posterior.kernel)

    @cached_property
    def _curvature(self) -> Derivatives:
        return derivatives(self.posterior)

    @cached_property
    def leverage(self) -> Array | float:
        """The share of each run's leave-one-out error that a product kernel's many parameters have fitted away."""
        posterior = self.posterior
        if not isinstance(posterior.kernel, ProductKernel) or len(posterior.training) > MOST_TUNED_RUNS:
            return 0.0
        moves = self._curvature.moves
        pulls = posterior.whiten(moves, transposed=True).T
        explained = np.sum(pulls * np.linalg.solve(moves.T @ moves + posterior.kernel.log_prior()[2], pulls), axis=0)
        return np.minimum(explained / posterior.precision_diagonal(), MOST_LEVERAGE)

    @cached_property
    def evidence(self) -> float:
        """Laplace's approximation to the log probability of the runs, in the user's units, under a product kernel."""
        values, prior = self.posterior.training.values, self.posterior.kernel.log_prior()[2]
        narrowing = np.linalg.slogdet(self._curvature.information)[1] - np.linalg.slogdet(prior)[1]
        stretching = np.log(self.scale.slope(self.scale.back(values))).mean() * (len(values) - 1)
        return float(objective(self.posterior) - narrowing / 2 - stretching)

    @cached_property
    def errors(self) -> tuple[Array, Array]:
        """The standardised leave-one-out errors, and the standard deviations that they were divided by."""
        errors, variances = self.posterior.leave_one_out()
        errors, variances = errors / (1 - self.leverage), variances / (1 - self.leverage)
        sds = np.sqrt(variances + (1e-13 * self.posterior.training.values) ** 2 + 1e-300)
        return errors / sds, sds

    @property
    def _sds_in_users_units(self) -> Array:
        return self.errors[1] * self.scale.slope(self.scale.back(self.posterior.training.values))

    @property
    def _price(self) -> float:
        terms = TERM_PRICE * entry_price(len(self.posterior.kernel.lengths)) * len(self.posterior.basis)
        borders = BORDER_PRICE * (np.count_nonzero(self.ridges.weights) + len(self.ridges))
        return float(terms + borders + SCALE_PRICE * (not self.scale.linear))

    @cached_property
    def loss(self) -> float:
        """The negative leave-one-out log score, in the user's units under Student's t, plus a price for complexity."""
        return self._price - float(log_scores(self.errors[0], self._sds_in_users_units).sum())

    @cached_property
    def calibration(self) -> tuple[Widening, Array]:
        """The widening that makes the leave-one-out errors honest, and its value at each run."""
        (errors, sds), points = self.errors, self.posterior.training.points
        relevance = 1 / self.posterior.kernel.lengths
        relevance = relevance / (relevance.max() + 1e-300) + 0.02 * (self.posterior.basis.orders(len(points)) > 0)
        widening, factors = local_widening(points, self.posterior.training.values - errors * sds, errors, relevance)
        more = shortfall(errors / np.sqrt(factors))
        more = max(more, (len(errors) * more + SCEPTICISM_RUNS / factors.mean()) / (len(errors) + SCEPTICISM_RUNS))
        return widening.times(more), factors * more

    def log_widths(self, target: Target | None) -> Array:
        """Return the log of the width of the calibrated error bar at each run, in the user's units.

        With a target, bars are measured towards it, and a bar gains nothing by being far narrower than the distance to
        it. That needs runs on both sides of the target, or it would reward the scale that extrapolates most boldly.
        """
        latent = self.posterior.training.values
        outputs, fewest = self.scale.back(latent), max(FEWEST_EITHER_SIDE, len(latent) / 10)
        if target is None or min(np.sum(outputs >= target.low), np.sum(outputs <= target.high)) < fewest:
            return np.log(self._sds_in_users_units * np.sqrt(self.calibration[1]))
        slopes = self.scale.chord(latent, np.clip(latent, *target.ends_on(self.scale)))
        widths = slopes * self.errors[1] * np.sqrt(self.calibration[1])
        return np.log(np.hypot(widths, target.distance(outputs) / CLEAR_MISS))

    def calibrated_loss(self, target: Target | None) -> float:
        """Return a loss like `loss`, but from the calibrated error bars. Only final choices pay its cost."""
        return float(self.log_widths(target).sum()) + self._price

    @property
    def complexity(self) -> float:
        """The number of parameters that were chosen or tuned, divided by the number of points, and at most 0.5."""
        lengths = self.posterior.kernel.lengths
        tuned = np.count_nonzero(self.ridges.weights)
        if not isinstance(self.posterior.kernel, ProductKernel):  # whose parameters `leverage` allows for
            tuned += np.count_nonzero(lengths < 100 * lengths.min())
        return min(float(tuned + len(self.posterior.basis)) / len(self.posterior.training), 0.5)

    @cached_property
    def flattery(self) -> float:
        """The factor by which choosing the form on the same runs typically understates its variance."""
        return (1.15 + 4 * self.complexity + 30 * self.complexity**2) / (1 - float(np.mean(self.leverage)))

    def suffices(self, target: Target | None, share: float = NEGLIGIBLE_ERROR) -> bool:
        """Return whether the errors are within `share` of the target's sd, so that a better fit would not matter."""
        if is_exact(self.posterior):
            return True
        if target is None:
            return False
        outputs, negligible = self.scale.back(self.posterior.training.values), share * target.variance**0.5
        misses = np.abs(self.errors[0] * self.errors[1]) * self.scale.slope(target.nearest(outputs))
        # A run far from the target needs only to be known to be far.
        tolerance = negligible + NEGLIGIBLE_SHARE * target.distance(outputs)
        return bool(np.mean(misses > tolerance) < 0.01 and np.median(misses) < negligible)
