"""The built-in emulator: a Gaussian process, of which regression is a special case."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property, partial
from typing import Any
from uuid import uuid4

import numpy as np

from hmstudy.emulators.gp.basis import Basis
from hmstudy.emulators.gp.bounds import Ladder
from hmstudy.emulators.gp.cells import Cells
from hmstudy.emulators.gp.form import Form
from hmstudy.emulators.gp.interning import interned
from hmstudy.emulators.gp.kernel import Kernel
from hmstudy.emulators.gp.posterior import Posterior
from hmstudy.emulators.gp.product_kernel import AnyKernel, ProductKernel
from hmstudy.emulators.gp.ridges import Ridges
from hmstudy.emulators.gp.training import Training
from hmstudy.emulators.gp.widening import Widening
from hmstudy.emulators.protocol import Emulator, State, Summary
from hmstudy.problem import Array, Prediction, Scale, Space
from hmstudy.seeds import Seed
from hmstudy.workers import one_thread

# Beside an unplaced step, what the other side would give lies this many standard deviations off.
OTHER_SIDE_SDS = 2.5
ANCHORS, LARGE_NUGGET = 300, 0.01


def with_variance(draws: Array, variance: Array) -> Array:
    """Rescale draws, which have a column for each point, to have the given variance at each."""
    return draws * np.sqrt(variance / (np.mean(draws**2, axis=0) + 1e-300))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GaussianProcess(Emulator):
    """An emulator that models `scale.forward(output)` as a Gaussian process over `ridges.extend(cube.T)`.

    Its variance is multiplied by `widening`.
    """

    space: Space
    output: str
    kind: str
    training: Training
    basis: Basis
    kernel: AnyKernel
    ridges: Ridges = field(default_factory=Ridges)
    scale: Scale = field(default_factory=Scale)
    widening: Widening = field(default_factory=Widening)
    noise_model: "GaussianProcess | None" = None
    """An emulator of the log of the relative noise variance, or None unless replicates have measured that."""
    cells: Cells = field(default_factory=Cells)
    patches: "dict[int, GaussianProcess]" = field(default_factory=dict)
    """Emulators, keyed by cell, that each predict in place of this one there. Only folders of format 1 have any."""
    last_shortfall: float = 1.0
    """The factor, at least 1, by which the variance of the last wave's emulator fell short on this wave's runs."""
    kernel_selects: bool = False
    """Whether the kernel was fitted so as to leave out the inputs that do nothing."""
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, posterior: Posterior, **parts: Any) -> "GaussianProcess":
        emulator = cls(training=posterior.training, basis=posterior.basis, kernel=posterior.kernel, **parts)
        vars(emulator)["posterior"] = posterior
        return emulator

    @cached_property
    def posterior(self) -> Posterior:
        return Posterior(self.training, self.basis, self.kernel)

    @property
    def form(self) -> Form:
        return Form(self.scale, self.ridges, self.basis, self.kernel)

    @property
    def forms(self) -> list[Form]:
        return [self.form]

    @cached_property
    def bounds(self) -> Ladder:
        return Ladder(self.posterior, self.ridges, self.widening, self.noise_limits)

    @property
    def freedom(self) -> float:
        return self.posterior.freedom

    @property
    def correlated_runs(self) -> int:
        return len(self.training) * self.kernel.correlated

    @property
    def noise_is_measured(self) -> bool:
        return self.training.replicates >= len(self.training)

    def covariance(self, cube: Array) -> Array:
        return self.posterior.covariance(self.features(cube))

    def left_out(self) -> tuple[Array, Prediction]:
        training, posterior = self.training, self.posterior
        errors, variances = posterior.leave_one_out()
        mean = training.values - errors
        measured = 0 if self.noise_model is None else posterior.nugget_variance * training.nugget_weights
        widened = np.maximum(variances - measured, 0) * self.widening.without_own_run(training.points, mean)
        return training.values, Prediction(self.scale, mean, widened + measured)

    def relevance(self) -> Array:
        rates = self.kernel.lengths[: self.space.dimension] ** -0.5
        return rates / (rates.max() + 1e-300)

    def summary(self) -> Summary:
        factor = float(np.median(self.widening(self.training.points, self.training.values)))
        relative_noise = factor if self.noise_model is None else np.median(self.training.noise)
        slope = np.median(self.scale.slope(self.scale.back(self.training.values)))
        return Summary(
            training_runs=int(self.training.counts.sum()),
            terms=len(self.basis) - 1,
            active_inputs=len(self.active_inputs),
            noise_sd=float(slope * np.sqrt(self.posterior.nugget_variance * relative_noise)),
            widening=float(np.sqrt(factor * self.widening.doubt)),
        )

    def refitted(self, cube: Array, outputs: Array) -> "GaussianProcess":
        """Return an emulator with the same terms and lengths that has learnt from other runs."""
        parts = {name: getattr(self, name) for name in ("space", "output", "kind", "kernel_selects", "ridges", "scale")}
        return GaussianProcess.of(self.form.fitted_to(Training.of(cube, outputs)), **parts)

    @one_thread
    def mean(self, cube: Array) -> Array:
        """Return the central prediction without computing the variance. On a log scale it is the median."""
        return self.scale.back(self.by_patch(cube, lambda each, part: each.posterior.mean(each.features(part))))

    def by_patch(self, cube: Array, answer: Callable[["GaussianProcess", Array], Array]) -> Array:
        """Call `answer(emulator, points)` for the patch that serves each point, and join the results.

        The last axis of each result runs over the points.
        """
        if not self.patches or not len(cube):
            return answer(self, cube)
        labels = self.cells.of(cube)
        answers = [answer(self.patches.get(label, self), cube[labels == label]) for label in np.unique(labels)]
        return np.concatenate(answers, axis=-1)[..., np.argsort(np.argsort(labels, kind="stable"))]

    def features(self, cube: Array) -> Array:
        """Return the inputs and the ridges' values at the rows of `cube`, with a column for each point."""
        return self.ridges.extend(np.ascontiguousarray(cube.T))

    def latent(self, cube: Array) -> Array:
        """Return three rows on the emulator's own scale: the mean, the emulator's variance and the noise variance."""
        return self.by_patch(cube, GaussianProcess._unpatched_latent)

    def _unpatched_latent(self, cube: Array) -> Array:
        features = self.features(cube)
        mean, own = self.posterior.moments(features)
        factor = self.widening(features, mean)
        noise = np.full(len(mean), self.posterior.nugget_variance)
        noise *= factor if self.noise_model is None else np.exp(np.minimum(self.noise_model.mean(cube), 100))
        own *= factor * self.widening.doubt
        for axis, unsure in enumerate(self.ridges.unsure(cube.T), self.space.dimension):
            across = features[:, unsure]
            across[axis] = np.where(across[axis] > 0, -1, 1)
            own[unsure] += ((self.posterior.mean(across) - mean[unsure]) / OTHER_SIDE_SDS) ** 2
        return np.array([mean, own, np.clip(noise, *self.noise_limits)])

    @cached_property
    def noise_limits(self) -> tuple[float, float]:
        """The least and the most noise variance that `latent` gives anywhere."""
        noise = self.training.noise
        low, high = self.widening.limits if self.noise_model is None else (noise.min(), noise.max())
        return low * self.posterior.nugget_variance, high * self.posterior.nugget_variance

    def realisations(self, count: int, seed: Seed) -> Callable[[Array], Array]:
        """Return a function from points to joint draws of the noise-free simulator, with a column for each draw."""
        rng = seed.rng()
        anchors = self.space.uniform(ANCHORS, rng)
        parts = (self, *self.patches.values())
        errors = {each: each.posterior.errors(each.features(anchors), count, rng) for each in parts}

        # Later runs crowd into NROY space. The loneliest ones show best how the emulator does over the rest.
        values, (_, means, variances, _) = self.left_out()
        lonely = np.argsort(self.posterior.precision_diagonal())[: -(-len(values) // 3)]
        shortfall = max(float(np.mean((values - means)[lonely] ** 2 / (variances[lonely] + 1e-300))), 1.0)

        # A large nugget that no repeats have measured may be any part noise, and the rest fine detail.
        large = not self.training.replicates and self.posterior.nugget_variance > LARGE_NUGGET * values.var()
        unresolved = rng.random((count, 1)) * (large and self.kernel_selects)

        def surfaces(each: GaussianProcess, cube: Array) -> Array:
            mean, own, nugget = each._unpatched_latent(cube)
            draws = mean + with_variance(errors[each](each.features(cube)), own * shortfall)
            return (
                draws + np.sqrt(unresolved * nugget) * rng.standard_normal(draws.shape) if unresolved.any() else draws
            )

        return one_thread(lambda cube: self.scale.back(self.by_patch(cube, surfaces)).T)

    @property
    def terms(self) -> list[str]:
        return self.basis.labels([*self.space.names, *self.ridges.labels()])

    @property
    def active_inputs(self) -> list[str]:
        """The names of the inputs that the mean uses and, if the kernel was free to drop inputs, of those it kept."""
        dimension = self.space.dimension
        active = self.basis.orders(len(self.kernel.lengths)) > 0
        if self.kernel_selects:
            active |= self.kernel.lengths < 1000 * self.kernel.lengths.min()
        active[:dimension] |= self.ridges.basis.orders(dimension) > 0
        return [name for name, used in zip(self.space.names, active[:dimension], strict=True) if used]

    def __repr__(self) -> str:
        return f"<Emulator of {self.output!r}: {self.kind}, {len(self.training)} runs, {len(self.terms)} terms>"

    def __reduce__(self) -> tuple[Any, ...]:
        token = vars(self).setdefault("token", uuid4().hex)
        interned(token, self)
        return _received, (token, *self.state())

    def state(self) -> State:
        """Return plain metadata and named arrays, from which `from_state` makes an equal emulator."""
        meta: dict[str, Any] = self.space.plain() | {
            "output": self.output,
            "kind": self.kind,
            "kernel_selects": self.kernel_selects,
            "last_shortfall": self.last_shortfall,
            "notes": list(self.notes),
            "scale": None if self.scale.linear else asdict(self.scale),
            "nested": {},
        }
        arrays = {"basis.factors": self.basis.factors}
        for part in _PARTS:
            member = getattr(self, part)
            values = (
                member.state()
                if isinstance(member, ProductKernel)
                else {each.name: getattr(member, each.name) for each in fields(member)}
            )
            meta[part] = {name: value for name, value in values.items() if not isinstance(value, np.ndarray)}
            arrays |= {f"{part}.{name}": value for name, value in values.items() if name not in meta[part]}
        nested = {f"patch{label}": patch for label, patch in self.patches.items()} | {"noise": self.noise_model}
        for part, emulator in nested.items():
            if emulator is not None:
                meta["nested"][part], inner = emulator.state()
                arrays |= {f"{part}.{name}": value for name, value in inner.items()}
        return meta, arrays

    @classmethod
    def from_state(cls, meta: dict[str, Any], arrays: dict[str, Array]) -> "GaussianProcess":
        under = partial(arrays_under, arrays)
        nested = {part: cls.from_state(inner, under(part)) for part, inner in meta["nested"].items()}
        kinds: dict[str, Any] = _PARTS | ({"kernel": ProductKernel.from_state} if "kernel.shares" in arrays else {})
        return cls(
            space=Space.of_plain(meta),
            output=meta["output"],
            kind=meta["kind"],
            kernel_selects=meta.get("kernel_selects", meta["widening"]["doubt"] > 1),  # Format 1 lacks it.
            last_shortfall=meta["last_shortfall"],
            notes=tuple(meta["notes"]),
            basis=Basis.from_factors(arrays["basis.factors"].astype(int)),
            scale=Scale(**(meta["scale"] or {})),
            noise_model=nested.pop("noise", None),
            patches={int(part.removeprefix("patch")): patch for part, patch in nested.items()},
            **{part: kind(**meta[part], **under(part)) for part, kind in kinds.items()},
        )


_PARTS: dict[str, Any] = {
    "training": Training,
    "kernel": Kernel,
    "ridges": Ridges,
    "widening": Widening,
    "cells": Cells,
}


def numbered_states(parts: Iterable[Any]) -> tuple[list[dict[str, Any]], dict[str, Array]]:
    """Return the plain data of several emulators, and all their arrays under names that begin with their positions."""
    states = [part.state() for part in parts]
    arrays = {f"{at}.{name}": value for at, (_, inner) in enumerate(states) for name, value in inner.items()}
    return [meta for meta, _ in states], arrays


def arrays_under(arrays: dict[str, Array], part: str) -> dict[str, Array]:
    """Return the arrays of one part of a state, under the names that the part gave them."""
    return {name.partition(".")[2]: value for name, value in arrays.items() if name.startswith(f"{part}.")}


def _received(token: str, meta: dict[str, Any], arrays: dict[str, Array]) -> GaussianProcess:
    emulator = GaussianProcess.from_state(meta, arrays)
    vars(emulator)["token"] = token
    return interned(token, emulator)
