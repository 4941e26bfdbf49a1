import numpy as np
import pytest
from numpy.polynomial.legendre import legval
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern

from hmstudy.emulators.gp.basis import Basis
from hmstudy.emulators.gp.compiled.loops import correlate_in_place
from hmstudy.emulators.gp.coordinates import PRODUCT_SPREADS, SUM_SPREADS
from hmstudy.emulators.gp.kernel import Kernel
from hmstudy.emulators.gp.likelihood import derivatives, maximise_likelihood, objective
from hmstudy.emulators.gp.posterior import Posterior
from hmstudy.emulators.gp.product_kernel import ProductKernel
from hmstudy.emulators.gp.training import Training

BASIS = Basis(((), (0,), (1,), (0, 2), (1, 1)))
LENGTHS = np.array([0.6, 1.5, 0.9])


def terms(x):
    return np.column_stack([np.ones(len(x)), x[:, 0], x[:, 1], x[:, 0] * x[:, 2], x[:, 1] ** 2])


def runs(count=41, seed=0, repeats=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (count, 3))
    x = np.vstack([x, x[rng.integers(count // 3, size=repeats)]])
    return x, np.sin(3 * x[:, 0]) + x[:, 1] * x[:, 2] + rng.normal(0, 0.05, len(x))


def product_kernel():
    """One with three warped inputs, a sum and a product."""
    rng, kernel = np.random.default_rng(0), ProductKernel.of_inputs(3, 1.5, 0.4)
    for spreads, multiplies in ((SUM_SPREADS, False), (PRODUCT_SPREADS, True)):
        kernel = kernel.plus(kernel.coordinates.plus(np.zeros((3, 7)), np.tile(spreads, (3, 1)), multiplies), 1, 0.6)
    return kernel.with_parameters(kernel.parameters + rng.normal(0, 0.4, len(kernel.parameters)))


def equations_3_to_5(x, f, new, nugget):
    def correlation(a, b):
        return (1 - nugget) * np.exp(-((a[:, None] - b) ** 2 / LENGTHS).sum(axis=2))

    h, t = terms(x), correlation(new, x)
    a = np.linalg.inv(correlation(x, x) + nugget * np.eye(len(x)))
    g = np.linalg.inv(h.T @ a @ h)
    beta = g @ h.T @ a @ f
    s2 = f @ (a - a @ h @ g @ h.T @ a) @ f / (len(x) - h.shape[1] - 2)
    left = terms(new) - t @ a @ h
    c = correlation(new, new) + nugget * np.eye(len(new)) - t @ a @ t.T + left @ g @ left.T
    return terms(new) @ beta + t @ a @ (f - h @ beta), s2 * c


@pytest.mark.parametrize("nugget", [0.01, 0.4, 1.0])
@pytest.mark.parametrize("repeats", [0, 25])
def test_mean_and_variance_are_the_papers(nugget, repeats):
    (x, f), new = runs(repeats=repeats), runs(77, seed=1)[0]
    posterior = Posterior(Training.of(x, f), BASIS, Kernel(LENGTHS, nugget))
    mean, covariance = equations_3_to_5(x, f, new, nugget)
    ours, own = posterior.moments(new.T)
    np.testing.assert_allclose(ours, mean, rtol=0, atol=1e-8)
    np.testing.assert_allclose(posterior.mean(new.T), mean, rtol=0, atol=1e-8)
    np.testing.assert_allclose(own + posterior.nugget_variance, np.diag(covariance), rtol=1e-8)
    joint = posterior.covariance(new.T) + posterior.nugget_variance * np.eye(len(new))
    np.testing.assert_allclose(joint, covariance, rtol=0, atol=1e-8)


@pytest.mark.parametrize("nugget", [0.01, 1.0])
def test_leave_one_out_agrees_with_refitting(nugget):
    x, f = runs()
    errors, variances = Posterior(Training.of(x, f), BASIS, Kernel(LENGTHS, nugget)).leave_one_out()
    for i in range(len(x)):
        mean, variance = equations_3_to_5(np.delete(x, i, 0), np.delete(f, i), x[[i]], nugget)
        assert (errors[i], variances[i]) == pytest.approx((f[i] - mean[0], variance[0, 0]), rel=1e-8)


@pytest.mark.parametrize(
    ("family", "theirs"),
    [
        ("gaussian", RBF(np.sqrt(LENGTHS / 2))),
        ("matern52", Matern(np.sqrt(LENGTHS * 5 / 6), nu=2.5)),
        ("matern32", Matern(np.sqrt(LENGTHS * 3 / 2), nu=1.5)),
    ],
)
def test_kernels_agree_with_scikit_learn(family, theirs):
    (x, f), new = runs(), runs(9, seed=1)[0]
    kernel = Kernel(LENGTHS, 0.02, family)
    np.testing.assert_allclose(kernel.matrix(x.T, new.T), theirs(x, new), atol=1e-12)
    posterior = Posterior(Training.of(x, f), Basis(), kernel)
    peer = GaussianProcessRegressor(theirs, alpha=0.02 / 0.98, optimizer=None).fit(x, f - posterior.beta[0])
    np.testing.assert_allclose(posterior.mean(new.T), peer.predict(new) + posterior.beta[0], atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_vectorised_exponential_is_good_to_a_few_roundings(dtype):
    squares = np.linspace(0, 29, 100_001).astype(dtype)
    exact = np.exp(-squares.astype(np.longdouble))
    correlate_in_place(squares, np.empty(0, dtype))
    assert np.abs(squares / exact - 1).max() < 4 * np.finfo(dtype).eps


@pytest.mark.parametrize("family", ["gaussian", "matern52", "matern32"])
@pytest.mark.parametrize("repeats", [0, 25])
def test_the_likelihoods_gradient_agrees_with_differences(family, repeats):
    training = Training.of(*runs(repeats=repeats))

    def at(parameters):
        return Posterior(training, BASIS, Kernel(np.exp(-parameters[:3]), 1 / (1 + np.exp(-parameters[3])), family))

    here = np.append(-np.log(LENGTHS), -3)
    differences = [(objective(at(here + step)) - objective(at(here - step))) / 2e-5 for step in 1e-5 * np.eye(4)]
    np.testing.assert_allclose(derivatives(at(here))[0], differences, rtol=1e-5, atol=1e-6)


def test_the_likelihood_finds_the_noise_and_the_idle_input():
    x, _ = runs(200)
    f = np.sin(3 * x[:, 0]) * x[:, 1] + np.random.default_rng(3).normal(0, 0.05, 200)
    fitted = maximise_likelihood(Posterior(Training.of(x, f), Basis(), Kernel(np.ones(3), 0.3)))
    assert fitted.nugget_variance**0.5 == pytest.approx(0.05, rel=0.15)
    assert fitted.kernel.lengths[2] > 100 * fitted.kernel.lengths[0]


@pytest.mark.parametrize("kernel", [Kernel(LENGTHS, 0.05), Kernel.uncorrelated(3), product_kernel()])
def test_drawn_surfaces_have_the_posteriors_covariance(kernel):
    (x, f), new = runs(), runs(20, seed=1)[0]
    posterior = Posterior(Training.of(x, f), BASIS, kernel)
    draws = posterior.errors(np.vstack([new, runs(50, seed=2)[0]]).T, 20_000, np.random.default_rng(0))(new.T)
    covariance = posterior.covariance(new.T)
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.04 * covariance.max())


def test_a_product_kernel_is_its_formula():
    (x, f), new, kernel = runs(), runs(300, seed=1)[0], product_kernel()

    def coordinates(points):
        parts = [[legval(points[:, i], row[i]) for i in range(3)] for row in kernel.coordinates.weights]
        return np.array([np.prod(each, axis=0) if at == 4 else np.sum(each, axis=0) for at, each in enumerate(parts)])

    expected = 1
    for ours, theirs, rate, share, smooth in zip(
        coordinates(x), coordinates(new), kernel.rates, kernel.shares, kernel.smoothness, strict=True
    ):
        rough, smoother = (Matern((2 * nu) ** 0.5 / rate, nu=nu)(ours[:, None], theirs[:, None]) for nu in (1.5, 2.5))
        expected = expected * (1 - share + share * (rough + smooth * (smoother - rough)))
    np.testing.assert_allclose(kernel.matrix(x.T, new.T), expected, atol=1e-12)
    posterior = Posterior(Training.of(x, f), BASIS, kernel)
    mean, variance = posterior.moments(new.T)
    np.testing.assert_allclose(mean, terms(new) @ posterior.beta + posterior.share * posterior.alpha @ expected)
    np.testing.assert_allclose(variance, np.diagonal(posterior.covariance(new.T)))


@pytest.mark.parametrize("repeats", [0, 9])
def test_a_product_kernels_gradient_agrees_with_differences(repeats):
    posterior = Posterior(Training.of(*runs(repeats=repeats)), BASIS, kernel := product_kernel())

    def at(step):
        return objective(posterior.with_kernel(kernel.with_parameters(kernel.parameters + step)))

    differences = [(at(step) - at(-step)) / 2e-5 for step in 1e-5 * np.eye(len(kernel.parameters))]
    np.testing.assert_allclose(derivatives(posterior).gradient, differences, rtol=1e-5, atol=1e-5)
