"""The choices that make a Gaussian process, apart from the runs that it learns from."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hmstudy.emulators.gp.basis import Basis
from hmstudy.emulators.gp.posterior import Posterior
from hmstudy.emulators.gp.product_kernel import AnyKernel
from hmstudy.emulators.gp.ridges import Ridges
from hmstudy.emulators.gp.training import Training
from hmstudy.problem import Scale


class Form(NamedTuple):
    scale: Scale
    ridges: Ridges
    basis: Basis
    kernel: AnyKernel

    def fitted_to(self, runs: Training) -> Posterior:
        """Return the posterior given runs in the user's units. The nugget grows while the matrix is singular."""
        scale, ridges, basis, kernel = self
        scatter = runs.scatter / scale.slope(runs.values) ** 2
        training = replace(runs, points=ridges.extend(runs.points), values=scale.forward(runs.values), scatter=scatter)
        basis = basis.independent(training.points)
        while True:
            try:
                return Posterior(training, basis, kernel)
            except np.linalg.LinAlgError:
                kernel = replace(kernel, nugget=min(30 * kernel.nugget, 1.0))
