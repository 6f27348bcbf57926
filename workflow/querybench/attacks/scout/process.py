"""A Gaussian process over the queries, with one output for each rival class."""

import numpy as np

from querybench.attacks.scout.prior import Prior
from querybench.authoring import Array

# The gradient has a part that holds over the whole ball, and a rough one that holds only nearby.
FAR, NEAR = 20.0, 3.0
ROUGHNESS, NOISE = 0.2, 1e-4
ROUGHNESSES, NOISES = (0.01, 10.0), (1e-5, 10.0)
CHANCES, QUERIES_AN_OUTPUT, TUNED_FROM, TUNED_ON = 20, 3, 20, 128


class Process:
    """Points are flat offsets from the clean image, in radii, and distances are the prior's.

    `noise` is an answer's variance, where a typical gradient moves one by 1 over a radius.
    """

    def __init__(self, prior: Prior, memory: int, rng: np.random.Generator, noise: float) -> None:
        self.prior, self.rng, self.count = prior, rng, 0
        self.points = np.empty((memory, np.prod(prior.shape)), np.float32)
        self.squares, self.root = np.empty(memory), np.zeros((0, 0))
        self.roughness, self.noise = ROUGHNESS, noise or NOISE
        self._white = rng.standard_normal((4, self.points.shape[1]), np.float32)
        self._rescale()

    def _rescale(self) -> None:
        """So that a typical gradient's direction is at a distance of 1."""
        self.scale = 1.0
        shaped = self._shaped(self._white)
        self.scale = float(np.vdot(shaped, self._white) / np.vdot(shaped, shaped))

    def _shaped(self, rows: Array) -> Array:
        return self.prior(rows.reshape(-1, *self.prior.shape)).reshape(rows.shape) * self.scale

    def add(self, rows: Array) -> None:
        """`root` is the inverse of the kernel's Cholesky factor, and grows by a block."""
        old, new = self.count, self.count + len(rows)
        self.points[old:new], shaped = rows, self._shaped(rows)
        products = (self.points[:new] @ shaped.T).astype(np.float64)
        self.squares[old:new] = own = products[old:].diagonal()
        kernel = _kernel(self.squares[:new, None] + own - 2 * products, self.roughness)
        if new > len(self.root):
            self.root = np.pad(self.root, (0, min(2 * new, len(self.points)) - len(self.root)))
        root = self.root[:old, :old]
        known = root @ kernel[:old]
        block = _inverse_root(kernel[old:] - known.T @ known, self.noise)
        self.root[old:new, :old], self.root[old:new, old:new] = -block @ known.T @ root, block
        self.count = new

    def refit(self, kept: Array) -> None:
        """With only these points, under the prior as it now is."""
        points, self.count = self.points[kept], 0
        self._rescale()
        for start in range(0, len(points), 64):
            self.add(points[start : start + 64])

    def solve(self, values: Array) -> Array:
        root = self.root[: self.count, : self.count]
        return root.T @ (root @ values)

    def _gaps(self, centre: Array) -> Array:
        shaped = self._shaped(centre[None])[0]
        near = self.points[: self.count] @ shaped
        return self.squares[: self.count] + centre @ shaped - 2 * near

    def _pulled(self, centre: Array, pulls: Array) -> Array:
        """For each column of pulls, their sum along the ways from the centre to the queries."""
        pulls = pulls.astype(np.float32)
        return pulls.T @ self.points[: self.count] - np.outer(pulls.sum(axis=0), centre)

    def predict(self, centre: Array, values: Array) -> tuple[Array, Array]:
        """Each output's value and gradient at a point."""
        gaps, weights = self._gaps(centre), self.solve(values)
        slopes = self._shaped(self._pulled(centre, _pull(gaps, self.roughness) * weights))
        return _kernel(gaps, self.roughness) @ weights, slopes

    def doubts(self, centre: Array, white: Array) -> Array:
        """The gradient's remaining covariance times white noise: what the queries left open."""
        pull, shaped = _pull(self._gaps(centre), self.roughness), self._shaped(white)
        seen = pull * (self.points[: self.count] @ shaped.T - shaped @ centre)
        return shaped - self._shaped(self._pulled(centre, pull * self.solve(seen)))

    def learn(self, centre: Array, values: Array) -> None:
        """One step up the marginal likelihood, for the prior, the roughness and the noise.

        `refit` must follow.
        """
        if not values.any():
            return
        # The first row is the clean image's, which only fixes the level.
        root, count = self.root[1 : self.count, : self.count], self.count
        parts, sizes, _ = np.linalg.svd(root @ values, full_matrices=False)
        outputs = min(max(1, count // QUERIES_AN_OUTPUT), int((sizes > 1e-3 * sizes[0]).sum()))
        draws = np.hstack([parts[:, :outputs], self.rng.standard_normal((count - 1, CHANCES))])
        draws *= np.sqrt(self.scale * (count - 1) / np.square(draws).sum(axis=0))
        stack = self._pulled(centre, root.T @ draws)
        self.prior.learn(stack.reshape(-1, *self.prior.shape), outputs)
        if count > TUNED_FROM:
            self._rescale()
            some = np.unique(np.linspace(0, count - 1, TUNED_ON).astype(int))
            self._tune(values[some], self.points[some])

    def _tune(self, values: Array, points: Array) -> None:
        products = (points @ self._shaped(points).T).astype(np.float64)
        gaps = np.add.outer(*[products.diagonal()] * 2) - products - products.T

        def misfit(roughness: float, noise: float) -> float:
            root = _inverse_root(_kernel(gaps, roughness), noise)
            errors = np.square(root[1:] @ values).sum(axis=0) + 1e-30
            return (len(values) - 1) * np.log(errors).mean() - 2 * np.log(root.diagonal()[1:]).sum()

        tried = np.unique(np.clip(self.roughness * np.array([1 / 3, 1, 3]), *ROUGHNESSES)).tolist()
        self.roughness = min(tried, key=lambda each: misfit(each, self.noise))
        tried = np.unique(np.clip(self.noise * np.array([1 / 4, 1, 4, 64]), *NOISES)).tolist()
        self.noise = min(tried, key=lambda each: misfit(self.roughness, each))


def _kernel(squares: Array, roughness: float) -> Array:
    """Two of Matern's, of order 3/2, scaled so that the gradient's covariance is the prior's."""
    reach = np.sqrt(squares.clip(0))
    far, near = (size * (size + reach) * np.exp(reach / -size) for size in (FAR, NEAR))
    return (far + roughness * near) / (1 + roughness)


def _pull(squares: Array, roughness: float) -> Array:
    """The kernel's slope over the distance, as a column."""
    far, near = (np.exp(np.sqrt(squares.clip(0))[:, None] / -size) for size in (FAR, NEAR))
    return (far + roughness * near) / (1 + roughness)


def _inverse_root(kernel: Array, noise: float) -> Array:
    """The rounding of float32's products can call for more noise than was asked for."""
    try:
        return np.tril(np.linalg.inv(np.linalg.cholesky(kernel + noise * np.eye(len(kernel)))))
    except np.linalg.LinAlgError:
        return _inverse_root(kernel, 10 * noise)
