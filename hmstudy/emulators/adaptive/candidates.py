"""The models that may join a wave's average: the last wave's tuned again, and what a search finds."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from hmstudy.emulators.adaptive.model import MOST_TUNED_RUNS, SLIGHT_SHARE, Model
from hmstudy.emulators.adaptive.product_search import product_models, tuned
from hmstudy.emulators.adaptive.related import Related, unexplained
from hmstudy.emulators.adaptive.selection import select_terms
from hmstudy.emulators.adaptive.structure import best_of, by_loss, explore, retune, scales_to_try
from hmstudy.emulators.fitting import FitRequest
from hmstudy.emulators.gp.form import Form
from hmstudy.emulators.gp.kernel import Kernel
from hmstudy.emulators.gp.likelihood import maximise_likelihood
from hmstudy.emulators.gp.training import Training
from hmstudy.problem import Scale, Target

# The form is searched for on some runs and tuned on more; the emulator then learns from all.
EXPLORING_RUNS, EXPLORING_RUNS_PER_INPUT = 360, 16
# A form is kept without a search once noise is most of its error, and slight beside the output's variance.
SETTLED_NOISE_SHARE, SLIGHT_NOISE = 0.7, 0.002
MOST_PRODUCT_INPUTS, RETUNED_PRODUCTS, RETUNING_STEPS = 25, 3, 4
# No other kind of kernel is tried once errors are within this many of the target's sds.
SETTLED_ERROR = 1.0
# Nor, with no target, once they are this share of the variance, if there are runs enough to make other kernels slow.
SLIGHT_ERROR, SLOW_RUNS = 0.005, 300
# A search for product kernels that came to nothing is not made again, if it had this share of the runs it could use.
IN_VAIN = 0.9
# A related output's forms are kept if they leave no more than this many times as much unexplained as they did there.
AS_WELL = 2.0


def _some(runs: Training, most: int, rng: np.random.Generator) -> Training:
    return runs if len(runs) <= most else runs[np.sort(rng.choice(len(runs), most, replace=False))]


def _only_noise_is_left(model: Model) -> bool:
    noise = model.posterior.nugget_variance * model.posterior.training.nugget_weights
    errors, sds = model.errors
    slight = np.median(noise) < SLIGHT_NOISE * model.posterior.training.values.var()
    return bool(
        slight and np.median(noise / sds**2) > SETTLED_NOISE_SHARE and np.mean(errors**4) < 4 * np.mean(errors**2) ** 2
    )


def candidates(request: FitRequest, runs: Training, trusted: bool, varied: bool = True) -> list[Model]:
    """Return the models that may join the average, by retuning the last wave's forms or by searching for new ones.

    `trusted` says that the last wave's emulator predicted this wave's runs as well as it claimed to. Product kernels
    are tried only if `varied`.
    """
    rng, target, family = request.seed.rng(), request.target, request.known.kernel
    exploring = int(np.clip(EXPLORING_RUNS_PER_INPUT * len(runs.points), EXPLORING_RUNS, MOST_TUNED_RUNS))
    few, many = _some(runs, exploring, rng), _some(runs, MOST_TUNED_RUNS, rng)
    forms = request.previous.forms if request.previous else ()
    carried = [_retuned(many, form) for form in forms if request.scale in (None, form.scale)]
    models = [old for old in carried if old.suffices(target) or (trusted and _only_noise_is_left(old))][:1]
    scales = [request.scale] if request.scale else list(scales_to_try(runs, target, request.known))
    if not models and request.related and not family and (models := _borrowed(many, request.related, scales, target)):
        models += carried
    if not models:
        radial = [old for old in carried if isinstance(old.posterior.kernel, Kernel)]
        best = explore(
            few, scales, target, radial if few is many else [retune(few, old.form) for old in radial], family
        )
        models = [best if few is many else best_of([retune(many, best.form), *radial], target)]
        in_vain = carried and radial == carried and request.previous.freedom >= IN_VAIN * exploring
        varied &= not (family or in_vain) and len(runs.points) <= MOST_PRODUCT_INPUTS
        if varied and not _is_settled(models[0], target):
            products = sorted(_until_one_suffices(product_models(few, scales, best, rng), target), key=by_loss)
            models += products if few is many else [_retuned(many, each.form) for each in products[:RETUNED_PRODUCTS]]
        models += [old for old in carried if old not in radial]
    return [model if many is runs else _of_all(runs, model.form) for model in models]


def _borrowed(runs: Training, related: Related, scales: list[Scale], target: Target | None) -> list[Model]:
    """Return a related output's forms, tuned to this one and the plainest first, or none if they suit it less well."""
    models = []
    for form in sorted(related.forms, key=lambda form: not isinstance(form.kernel, Kernel)):
        if not (form.scale.linear and form.scale in scales):
            form = min((Model.of(runs, form._replace(scale=scale)) for scale in scales), key=by_loss).form
        if (start := Model.of(runs, form)).suffices(target, SLIGHT_SHARE):
            return [start]
        models.append(replace(start, posterior=maximise_likelihood(select_terms(start.posterior, 2), RETUNING_STEPS)))
        if models[-1].suffices(target):
            return models[-1:]
    return models if min(unexplained(each.posterior) for each in models) < AS_WELL * related.unexplained else []


def _retuned(runs: Training, form: Form) -> Model:
    if isinstance(form.kernel, Kernel):
        return retune(runs, form)
    form = form._replace(kernel=replace(form.kernel, nugget=max(form.kernel.nugget, 1e-9)))
    return tuned(runs, form) if len(runs) <= EXPLORING_RUNS else tuned(runs, form, [RETUNING_STEPS])


def _of_all(runs: Training, form: Form) -> Model:
    model = Model.of(runs, form)
    return replace(model, posterior=select_terms(model.posterior, rounds=2))


def _is_settled(model: Model, target: Target | None) -> bool:
    (errors, sds), values = model.errors, model.posterior.training.values
    if target is None and len(values) > SLOW_RUNS and np.mean((errors * sds) ** 2) < SLIGHT_ERROR * values.var():
        return True
    return model.suffices(target, SETTLED_ERROR) or _only_noise_is_left(model)


def _until_one_suffices(models: Iterable[Model], target: Target | None) -> Iterator[Model]:
    for model in models:
        yield model
        if model.suffices(target):
            return
