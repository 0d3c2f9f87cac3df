"""The batch-norm layer: parameters, running statistics and modes, over the two stateless passes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, Self

import numpy as np

from isotrope.core.arrays import Array, result_dtype
from isotrope.core.errors import InputError, whole_number
from isotrope.nn.checks import check_axis, check_eps, check_finite, check_momentum, per_channel, real_array
from isotrope.nn.functions import Saved, batch_norm_backward, normalise
from isotrope.nn.layout import layout_of
from isotrope.nn.state import BatchNormState

_TORCH_NAMES = {"weight": "gamma", "bias": "beta", "running_mean": "running_mean", "running_var": "running_var"}
_COUNTER = "num_batches_tracked"


class BatchNorm:
    """Batch normalisation (Ioffe and Szegedy, 2015) for NumPy arrays. A new layer is in training mode.

    Parameters
    ----------
    num_features : int
        The number of channels, C.
    eps : float
        Added to the variance.
    momentum : float or None
        The weight of each new batch in the running statistics, as in torch. None averages all batches equally.
    axis : int
        The axis of channels; -1 for channels-last.

    Attributes
    ----------
    gamma, beta : ndarray of shape (C,)
        The scale and shift, which start at 1 and 0. Change them in place, or assign to them.
    dgamma, dbeta : ndarray of shape (C,)
        Their gradients, from the last `backward`.
    running_mean, running_var : ndarray of shape (C,)
        The statistics that evaluation uses. The variance is unbiased.
    num_batches_tracked : int
        How many batches have gone into them.

    Examples
    --------
    >>> layer = iso.nn.BatchNorm(2)
    >>> y = layer(np.array([[1.0, 10.0], [3.0, 30.0]]))
    >>> layer.running_mean
    array([0.2, 2. ])
    """

    def __init__(self, num_features: int, *, eps: float = 1e-5, momentum: float | None = 0.1, axis: int = 1) -> None:
        self.num_features = whole_number("num_features", num_features)
        self.eps, self.momentum, self.axis = check_eps(eps), check_momentum(momentum), check_axis(axis)
        self.gamma, self.beta = np.ones(num_features), np.zeros(num_features)
        self.running_mean, self.running_var = np.zeros(num_features), np.ones(num_features)
        self.num_batches_tracked, self.training = 0, True
        self.dgamma, self.dbeta = np.zeros(num_features), np.zeros(num_features)
        self._saved: Saved | None = None

    def __repr__(self) -> str:
        return f"BatchNorm({self.num_features}, eps={self.eps}, momentum={self.momentum}, axis={self.axis})"

    def __getstate__(self) -> dict[str, Any]:
        # The last batch is the user's data, and no part of the model.
        return {**vars(self), "_saved": None}

    def train(self, mode: bool = True) -> Self:
        """Normalise by each batch's own statistics, and update the running ones.

        Parameters
        ----------
        mode : bool
            False does what `eval` does.

        Returns
        -------
        self

        Examples
        --------
        >>> iso.nn.BatchNorm(2).eval().train().training
        True
        """
        self.training = bool(mode)
        return self

    def eval(self) -> Self:
        """Normalise by the running statistics.

        Returns
        -------
        self

        Examples
        --------
        >>> iso.nn.BatchNorm(2).eval().forward([[1.0, 2.0]]).round(3)  # A new layer has mean 0 and variance 1.
        array([[1., 2.]])
        """
        return self.train(False)

    def forward(self, x: Any) -> Array:
        """Return the normalised batch. Calling the layer does the same.

        Parameters
        ----------
        x : array of two or more axes
            Leave it unchanged until `backward` has run.

        Returns
        -------
        ndarray of x's shape
            float32 for float32 and float16 input, else float64.

        Examples
        --------
        >>> iso.nn.BatchNorm(2).forward([[1.0, 10.0], [3.0, 30.0]]).round(3)
        array([[-1., -1.],
               [ 1.,  1.]])
        """
        x = real_array("x", x)
        layout = layout_of(x.shape, x.strides, x.dtype, self.axis, self.eps, self.training)
        if layout.channels != self.num_features:
            raise InputError(
                f"This layer has {self.num_features} channels on axis {self.axis}, but x has shape {x.shape}. "
                "Use axis=1 for channels-first batches, and axis=-1 for channels-last."
            )
        weight = check_momentum(self.momentum) if self.training else 0.0
        if weight is None:
            weight = 1 / (self.num_batches_tracked + 1)
        y, saved = normalise(x, layout, self.gamma, self.beta, self.running_mean, self.running_var, weight, "running_")
        if self.training:
            self.running_mean, self.running_var = layout.kernels.running_statistics(saved.stats)
            self.num_batches_tracked += 1
        self._saved = saved
        return y

    __call__ = forward

    def backward(self, dy: Any) -> Array:
        """Return dx for the last `forward`, in the mode that it ran in, and set ``dgamma`` and ``dbeta``.

        Parameters
        ----------
        dy : array of the output's shape
            The gradient of the loss with respect to the output.

        Returns
        -------
        ndarray of the output's shape and dtype

        Examples
        --------
        >>> layer = iso.nn.BatchNorm(2)
        >>> y = layer.forward([[1.0, 10.0], [3.0, 30.0]])
        >>> dx = layer.backward(np.ones_like(y))
        >>> layer.dbeta
        array([2., 2.])
        """
        if self._saved is None:
            raise InputError("backward needs a batch to work on: call forward first.")
        dx, self.dgamma, self.dbeta = batch_norm_backward(dy, self._saved)
        return dx

    def fold(self, weight: Any, bias: Any = None, *, axis: int) -> tuple[Array, Array]:
        """Return one linear map that does the given one and then this layer, which must be in evaluation mode.

        Parameters
        ----------
        weight : array or tensor
        bias : array or tensor of shape (C,), optional
        axis : int
            The weight's axis of outputs: -1 for ``x @ weight``, 0 for torch's linear and convolution layers.

        Returns
        -------
        weight, bias : ndarray

        Examples
        --------
        >>> layer, x, weight = iso.nn.BatchNorm(2).eval(), np.ones((1, 3)), np.ones((3, 2))
        >>> folded, bias = layer.fold(weight, axis=-1)
        >>> np.allclose(x @ folded + bias, layer(x @ weight))
        True
        """
        if self.training:
            raise InputError("Only a layer in evaluation mode is a linear map. Call eval() first.")
        state, weight = self.state(), real_array("weight", _on_host(weight))
        if not -weight.ndim <= check_axis(axis) < weight.ndim or weight.shape[axis] != self.num_features:
            raise InputError(f"weight needs {self.num_features} outputs on axis {axis}, but has shape {weight.shape}.")
        bias = np.zeros(self.num_features) if bias is None else per_channel("bias", _on_host(bias), self.num_features)
        check_finite(weight=weight, bias=bias)
        scale = state.gamma / np.sqrt(state.running_var + state.eps)
        folded = np.moveaxis(np.moveaxis(weight, axis, -1) * scale, -1, axis)
        dtype = result_dtype(weight.dtype)
        return folded.astype(dtype), ((bias - state.running_mean) * scale + state.beta).astype(dtype)

    def state(self) -> BatchNormState:
        """Return a frozen copy of the parameters, statistics, options and mode.

        Returns
        -------
        BatchNormState

        Examples
        --------
        >>> iso.nn.BatchNorm(2).state().running_var
        array([1., 1.])
        """
        return BatchNormState(**{field.name: getattr(self, field.name) for field in fields(BatchNormState)})

    @classmethod
    def from_state(cls, state: BatchNormState) -> Self:
        """Build a layer from what `state` returned.

        Parameters
        ----------
        state : BatchNormState

        Returns
        -------
        BatchNorm

        Examples
        --------
        >>> iso.nn.BatchNorm.from_state(iso.nn.BatchNorm(2, momentum=0.5).state())
        BatchNorm(2, eps=1e-05, momentum=0.5, axis=1)
        """
        layer = cls(len(state.gamma))
        layer._adopt(state)
        return layer

    def _adopt(self, state: BatchNormState) -> None:
        for name, value in vars(state).items():
            setattr(self, name, value.copy() if isinstance(value, np.ndarray) else value)

    def state_dict(self, prefix: str = "") -> dict[str, Array]:
        """Return copies of the parameters and statistics, under torch's keys.

        Parameters
        ----------
        prefix : str
            Goes before each key, as in "bn1.".

        Returns
        -------
        dict of ndarray

        Examples
        --------
        >>> list(iso.nn.BatchNorm(2).state_dict())
        ['weight', 'bias', 'running_mean', 'running_var', 'num_batches_tracked']
        """
        state = self.state()
        return {prefix + key: np.array(getattr(state, _TORCH_NAMES.get(key, key))) for key in (*_TORCH_NAMES, _COUNTER)}

    def load_state_dict(self, state_dict: Mapping[str, Any], prefix: str = "") -> Self:
        """Take parameters and statistics from torch's keys.

        Parameters
        ----------
        state_dict : mapping of arrays or tensors
        prefix : str
            Picks one layer of a model, as in "bn1.".

        Returns
        -------
        self

        Examples
        --------
        >>> saved = {"weight": [2], "bias": [0], "running_mean": [5], "running_var": [4]}
        >>> iso.nn.BatchNorm(1).load_state_dict(saved).gamma
        array([2.])
        """
        given = {
            key.removeprefix(prefix): _on_host(value) for key, value in state_dict.items() if key.startswith(prefix)
        }
        if not given.keys() & {"weight", "bias"}:  # torch's affine=False.
            given["weight"] = np.ones(self.num_features)
        given = {"bias": np.zeros(self.num_features), _COUNTER: 0, **given}
        if strays := sorted(given.keys() ^ {*_TORCH_NAMES, _COUNTER}):
            raise InputError(
                f"The state_dict is not that of a batch-norm layer: {', '.join(prefix + key for key in strays[:5])} "
                "missing or unexpected. To load one layer of a model, give its prefix, such as 'bn1.'."
            )
        vectors: dict[str, Any] = {
            name: per_channel(prefix + key, given[key], self.num_features) for key, name in _TORCH_NAMES.items()
        }
        count = real_array(_COUNTER, given[_COUNTER]).tolist()
        options = {name: getattr(self, name) for name in ("eps", "momentum", "axis", "training")}
        self._adopt(BatchNormState(**vectors, num_batches_tracked=count, **options))
        return self


def _on_host(value: Any) -> Any:
    from isotrope.compute.device import to_host  # Slower to import than all of this package.

    return to_host(value)
