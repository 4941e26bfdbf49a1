"""The emulators of Salter and Williamson (2016): a stepwise mean, with or without a Gaussian process."""

from hmstudy.emulators.emulator import Emulator
from hmstudy.emulators.kernel import Kernel
from hmstudy.emulators.likelihood import maximise_likelihood
from hmstudy.emulators.posterior import Posterior
from hmstudy.emulators.request import Request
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
        posterior = maximise_likelihood(Posterior(training, basis, first_guess(basis, dimension)))
    else:
        start = previous.kernel if previous and previous.kind == "gp" else first_guess(basis, dimension)
        validation = Training.of(*request.validation) if request.validation else None
        posterior = search_kernel(Posterior(training, basis, start), validation)
    return Emulator.of(posterior, space=request.space, output=request.output, kind=request.kind)


def refit(like: Emulator, request: Request) -> Emulator:
    """Another emulator's terms and lengths on these runs (appendix D)."""
    training = Training.of(like.features(request.cube).T, like.scale.forward(request.outputs))
    posterior = Posterior(training, like.basis.independent(training.points), like.kernel)
    parts = {name: getattr(like, name) for name in ("space", "output", "kind", "ridges", "scale")}
    return Emulator.of(posterior, **parts)
