"""The default emulator (first version)."""

import numpy as np

from hmstudy.emulators.basis import Basis
from hmstudy.emulators.emulator import Emulator
from hmstudy.emulators.kernel import Kernel
from hmstudy.emulators.likelihood import maximise_likelihood
from hmstudy.emulators.posterior import Posterior
from hmstudy.emulators.request import Request
from hmstudy.emulators.selection import select_terms
from hmstudy.emulators.training import Training


def fit_adaptive(request: Request) -> Emulator:
    training, d = Training.of(request.cube, request.outputs), request.space.dimension
    p = select_terms(Posterior(training, Basis(), Kernel.uncorrelated(d)))
    p = maximise_likelihood(Posterior(training, p.basis, Kernel(np.full(d, float(d)), 0.05)))
    p = maximise_likelihood(select_terms(p))
    return Emulator.of(p, space=request.space, output=request.output, kind="adaptive")
