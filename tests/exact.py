"""Emulators whose answers are known exactly, and which have nothing but `predict`."""

import hmstudy as hm


class Exact:
    def __init__(self, function, variance=0.0):
        self.function, self.variance = function, variance

    def predict(self, points):
        return self.function(points).to_numpy(float), self.variance


def exact_nroy(inputs, cutoff=3.0, variance=0.0, **outputs):
    """Each output is a function and its target."""
    problem = hm.Problem(inputs, {name: target for name, (_, target) in outputs.items()})
    return hm.NROY(problem, {name: Exact(f, variance) for name, (f, _) in outputs.items()}, cutoff=cutoff)


def unit(names):
    return {name: hm.Input(0, 1) for name in names}
