"""The emulators of Salter and Williamson (2016): a stepwise mean, with or without a Gaussian process."""

import numpy as np

from hmstudy.emulators.fitting import FitRequest, require_few_points
from hmstudy.emulators.gp.basis import Basis
from hmstudy.emulators.gp.form import Form
from hmstudy.emulators.gp.kernel import Kernel
from hmstudy.emulators.gp.likelihood import maximise_likelihood, objective
from hmstudy.emulators.gp.posterior import Posterior
from hmstudy.emulators.gp.process import GaussianProcess
from hmstudy.emulators.gp.ridges import Ridges
from hmstudy.emulators.gp.training import Training
from hmstudy.emulators.paper.search import first_guess, search_kernel
from hmstudy.emulators.paper.stepwise import stepwise_basis
from hmstudy.problem import Scale

GP = "gp"


def fit_regression(request: FitRequest) -> GaussianProcess:
    """Fit a polynomial whose terms are chosen stepwise, with independent errors."""
    training, basis = _runs_and_terms(request)
    posterior = Posterior(training, basis, Kernel.uncorrelated(request.space.dimension))
    return GaussianProcess.of(posterior, space=request.space, output=request.output, kind="regression")


def fit_gp(request: FitRequest) -> GaussianProcess:
    """Fit a Gaussian process around a stepwise mean. Its lengths come from appendix B's search or the likelihood."""
    (training, basis), dimension, previous = _runs_and_terms(request), request.space.dimension, request.previous
    require_few_points(len(training))

    def starting_from(kernel: Kernel) -> Posterior:
        return Form(Scale(), Ridges(), basis, kernel).fitted_to(training)

    if request.lengths == "likelihood":
        # The likelihood has several peaks, and a climb is cheap.
        starts = (Kernel(np.full(dimension, share * dimension), 0.01) for share in (1, 0.25, 0.1))
        posterior = max((maximise_likelihood(starting_from(start)) for start in starts), key=objective)
    else:
        # After a revision, the last emulator may be of another kind, whose lengths mean something else.
        alike = previous and previous.kind == GP and previous.kernel.correlated
        start = previous.kernel if previous and alike else first_guess(basis, dimension)
        validation = Training.of(*request.validation) if request.validation else None
        posterior = search_kernel(starting_from(start), validation)
    return GaussianProcess.of(posterior, space=request.space, output=request.output, kind=GP)


def _runs_and_terms(request: FitRequest) -> tuple[Training, Basis]:
    training = Training.of(request.cube, request.outputs)
    return training, stepwise_basis(training, request.degree, request.seed.rng())
