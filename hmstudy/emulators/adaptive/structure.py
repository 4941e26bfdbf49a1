"""The search for the adaptive emulator's form: the output's scale, the kernel's family, the terms and any ridges."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from hmstudy.emulators.adaptive.borders import polish
from hmstudy.emulators.adaptive.model import Model
from hmstudy.emulators.adaptive.ridge_search import propose_ridges
from hmstudy.emulators.adaptive.selection import select_terms
from hmstudy.emulators.gp.basis import Basis
from hmstudy.emulators.gp.form import Form
from hmstudy.emulators.gp.kernel import Kernel
from hmstudy.emulators.gp.likelihood import maximise_likelihood
from hmstudy.emulators.gp.ridges import Ridges
from hmstudy.emulators.gp.training import Training
from hmstudy.problem import Output, Scale, Target
from hmstudy.problem.outputs import Family

MOST_RIDGES = 4
RIDGE_EVIDENCE = 14.0
RUNS_PER_RIDGE = 25
UNEXPLAINED = 0.1
NEIGHBOURS: dict[Family, tuple[Family, ...]] = {
    "gaussian": ("matern52",),
    "matern52": ("gaussian", "matern32"),
    "matern32": ("matern52",),
}

by_loss = attrgetter("loss")


def best_of(models: Iterable[Model], target: Target | None) -> Model:
    return min(models, key=lambda model: model.calibrated_loss(target))


def _tune(runs: Training, form: Form) -> Model:
    """Fit a form to the runs, improving its kernel, its terms and its borders in turn."""
    model = Model.of(runs, form)
    for turn in range(2):
        posterior = maximise_likelihood(model.posterior)
        selected = select_terms(posterior)
        model = replace(model, posterior=selected)
        if len(model.ridges):
            model = Model.of(runs, model.form._replace(ridges=polish(selected, model.ridges)))
        elif selected.squares > posterior.squares * (1 - 20 / len(runs)) and (turn or selected is posterior):
            return model
    return replace(model, posterior=maximise_likelihood(model.posterior))


def retune(runs: Training, form: Form, least_nugget: float = 1e-8) -> Model:
    """Tune an earlier form to the runs, starting from lengths short enough that any input can come back.

    The likelihood is flat in a very long length, so a search would never shorten it.
    """
    kernel = form.kernel
    assert isinstance(kernel, Kernel)
    lengths = np.append(kernel.lengths, np.full(len(runs.points) + len(form.ridges) - len(kernel.lengths), np.inf))
    longest = np.clip(300 * lengths.min(), 30, 3e4)
    start = Kernel(np.minimum(lengths, longest), float(np.clip(kernel.nugget, least_nugget, 0.8)), kernel.family)
    return _tune(runs, form._replace(kernel=start))


def _from_scratch(runs: Training, scale: Scale, family: Family | None) -> Iterator[Model]:
    """Yield models tuned from fresh starts on one scale.

    The first starts from the terms that least squares picks, which suits a near polynomial, and the second from a rough
    kernel alone. If that leaves much unexplained, a third starts from short lengths.
    """
    dimension = len(runs.points)
    plain = Form(scale, Ridges(), Basis(), Kernel.uncorrelated(dimension))
    lengths = np.full(dimension, float(dimension))
    polynomial = select_terms(Model.of(runs, plain).posterior).basis
    yield _tune(runs, plain._replace(basis=polynomial, kernel=Kernel(lengths, 0.02, family or "gaussian")))
    yield (rough := _tune(runs, plain._replace(kernel=Kernel(lengths, 0.02, family or "matern52"))))
    # From long lengths, fast variation passes for noise.
    errors, sds = rough.errors
    if np.mean((errors * sds) ** 2) > UNEXPLAINED * rough.posterior.training.values.var():
        yield _tune(runs, plain._replace(kernel=Kernel(lengths / 15, 0.001, family or "gaussian")))


def scales_to_try(runs: Training, target: Target | None, known: Output) -> Iterator[Scale]:
    """Yield the declared scale or, failing that, the output's own and those of several others that suit its values.

    They are its log, a log that is linear near zero, the log of its distance below a declared bound, and a scale that
    draws in values far from the target.
    """
    values, sizes = runs.values, np.abs(runs.values[runs.values != 0])
    if known.scale != "log":
        yield Scale()
    # Replicates are averaged on the target's scale.
    free = not known.scale and not runs.replicated and np.ptp(values)
    if known.scale == "log" or (free and (np.all(values > 0) or np.all(values < 0))):
        yield Scale(0.0, 1e-6 * float(sizes.min()))
    if not free:
        return
    small, middle, large = np.quantile(sizes, [0.3, 0.5, 0.98])
    if large > 5 * (middle if values.min() < 0 < values.max() else small):
        yield Scale(0.0, float(small))
    if known.high - values.max() < np.ptp(values) / 10 and (gap := np.quantile(known.high - values, 0.1)) > 0:
        yield Scale(known.high, float(gap))
    if target is not None:
        centre = float(target.nearest(np.median(values)))
        offsets = np.abs(values - centre)
        if 0 < (width := float(np.median(offsets))) < offsets.max() / 12:
            yield Scale(centre, max(2 * width, 3 * target.variance**0.5))


def _with_more_ridges(model: Model, runs: Training, target: Target | None) -> Iterator[Model]:
    while len(model.ridges) < min(MOST_RIDGES, len(runs) // RUNS_PER_RIDGE) and not model.suffices(target):
        proposals = sorted(propose_ridges(model.posterior, model.ridges), key=attrgetter("evidence"))[-2:]
        grown = [
            retune(runs, model.form._replace(ridges=proposal.ridges, basis=proposal.basis), least_nugget=1e-4)
            for proposal in proposals
            if proposal.evidence > RIDGE_EVIDENCE
        ]
        if (best := min([model, *grown], key=by_loss)) is model:
            return
        yield (model := best)


def _with_other_families(model: Model) -> Iterator[Model]:
    posterior, kernel = model.posterior, model.posterior.kernel
    assert isinstance(kernel, Kernel)
    for family in NEIGHBOURS[kernel.family]:
        if (start := posterior.with_kernel(replace(kernel, family=family))) is not None:
            yield replace(model, posterior=maximise_likelihood(start))


def explore(
    runs: Training,
    scales: Sequence[Scale],
    target: Target | None,
    carried: Sequence[Model] = (),
    family: Family | None = None,
) -> Model:
    """Return the best model that a greedy search finds, from scratch and from any `carried` from the last wave."""
    models = []
    for model in (model for scale in scales for model in _from_scratch(runs, scale, family)):
        if model.suffices(target):
            return model
        models.append(model)
    # A kink or step can hide on the wrong scale, so the best on each scale is grown.
    leaders = [min((model for model in models if model.scale == scale), key=by_loss) for scale in scales]
    finished = list(dict.fromkeys([*leaders, *sorted(models, key=by_loss)[:2], *carried]))
    for start in sorted(finished, key=by_loss):
        finished += _with_more_ridges(start, runs, target)
        if finished[-1].suffices(target):
            return finished[-1]
    best = best_of(finished, target)
    if len(scales) > 1 and best.scale.centre == 0 and (best.ridges or not best.scale.linear):
        # Between a log and the output's own scale. Ridges found on either are kept.
        mild = Scale(0.0, float(np.quantile(np.abs(runs.values[runs.values != 0]), 0.6)))
        best = best_of([best, retune(runs, best.form._replace(scale=mild))], target)
    return best if family else best_of([best, *_with_other_families(best)], target)
