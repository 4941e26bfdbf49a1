from math import gamma, pi

import numpy as np

import hmstudy as hm


class Balls:
    """An exact emulator whose implausibility reaches 3 on the surface of each ball."""

    def __init__(self, dimension, shares, centres):
        unit_ball = pi ** (dimension / 2) / gamma(dimension / 2 + 1)
        self.radii = (np.array(shares) * 2**dimension / unit_ball) ** (1 / dimension)
        self.centres = np.array(centres)[:, None] * np.ones(dimension)
        inputs = {f"x{axis}": hm.Input(-1, 1) for axis in range(dimension)}
        self.nroy = hm.NROY(hm.Problem(inputs, {"y": hm.Target(0, sd=1 / 3)}), {"y": self})

    def distances(self, points):
        return np.linalg.norm(np.asarray(points)[:, None] - self.centres, axis=2) / self.radii

    def predict(self, points):
        return self.distances(points).min(axis=1), np.zeros(len(points))
