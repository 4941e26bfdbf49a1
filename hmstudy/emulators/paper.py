"""The emulators of Salter and Williamson (2016): a stepwise mean, with or without a Gaussian process."""

import numpy as np

from hmstudy.emulators.emulator import Emulator
from hmstudy.emulators.kernel import Kernel
from hmstudy.emulators.likelihood import maximise_likelihood, objective
from hmstudy.emulators.model import Form, Model
from hmstudy.emulators.posterior import Posterior
from hmstudy.emulators.request import Request
from hmstudy.emulators.ridges import Ridges
from hmstudy.emulators.scale import Scale
from hmstudy.emulators.search import first_guess, search_kernel
from hmstudy.emulators.stepwise import stepwise_basis
from hmstudy.emulators.training import Training


def fit_paper(request: Request) -> Emulator:
    training, dimension = Training.of(request.cube, request.outputs), request.space.dimension
    basis = stepwise_basis(training, request.degree, request.seed.rng())
    previous = request.previous
    if request.kind == "regression":
        posterior = Posterior(training, basis, Kernel.uncorrelated(dimension))
    elif request.lengths == "likelihood":
        # The likelihood has several peaks, and a climb is cheap.
        starts = (Kernel(np.full(dimension, share * dimension), 0.01) for share in (1, 0.25, 0.1))
        posterior = max((maximise_likelihood(Posterior(training, basis, start)) for start in starts), key=objective)
    else:
        start = previous.kernel if previous and previous.kind == "gp" else first_guess(basis, dimension)
        validation = Training.of(*request.validation) if request.validation else None
        posterior = search_kernel(Model.of(training, Form(Scale(), Ridges(), basis, start)).posterior, validation)
    return Emulator.of(posterior, space=request.space, output=request.output, kind=request.kind)


def refit(like: Emulator, request: Request) -> Emulator:
    """Another emulator's terms and lengths on these runs (appendix D)."""
    form = Form(like.scale, like.ridges, like.basis, like.kernel)
    posterior = Model.of(Training.of(request.cube, request.outputs), form).posterior
    parts = {name: getattr(like, name) for name in ("space", "output", "kind", "ridges", "scale")}
    return Emulator.of(posterior, **parts)
