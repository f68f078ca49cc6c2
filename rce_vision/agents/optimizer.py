"""Adam, and SOAP (arXiv 2409.11321): Adam in the eigenbases of each matrix's gradient covariance.

A layer's inputs are strongly correlated, and so are the gradients of its outputs. Adam scales each
weight independently and cannot decorrelate them. A rotation can, and is cheap at this size.
"""

from collections.abc import Mapping
from typing import NamedTuple, cast

import torch
from torch import Tensor
from torch.optim.adam import adam

_BETA1 = 0.9
_BETA2 = {"adam": 0.999, "soap": 0.99}
_COVARIANCE_INTERVAL = 3
_EIGENBASIS_INTERVAL = 96
_EARLY_EIGENBASIS_STEPS = (12, 48)
_MAX_PRECONDITIONED_DIM = 512  # An eigendecomposition's cost is cubic in the dimension.


class _AdamState(NamedTuple):
    mean: Tensor
    square: Tensor
    updates: Tensor


class SoapState:
    """The preconditioner of one parameter. Adam updates `rotated_step` instead of the parameter."""

    def __init__(self, parameter: Tensor) -> None:
        self.parameter = parameter
        self.matrices = _view_as_matrices(parameter.detach())
        self.rotated_step = torch.zeros_like(self.matrices)
        self.rotated_step.grad = self._rotated_gradient = torch.zeros_like(self.matrices)
        count, *dims = self.matrices.shape
        self.bases = [torch.eye(dim, device=parameter.device).repeat(count, 1, 1) for dim in dims]
        self._transposes = [basis.mT for basis in self.bases]  # Views, which follow the bases.
        self.covariances = [torch.zeros_like(basis) for basis in self.bases]

    @property
    def gradient(self) -> Tensor:
        assert self.parameter.grad is not None
        return self.parameter.grad.reshape_as(self.matrices)

    def rotate_gradient(self) -> None:
        torch.bmm(self._transposes[0].bmm(self.gradient), self.bases[1], out=self._rotated_gradient)

    def apply_step(self) -> None:
        self.matrices.baddbmm_(self.bases[0].bmm(self.rotated_step), self._transposes[1])

    def update_covariances(self) -> None:
        gradient, decay = self.gradient, _BETA2["soap"] ** _COVARIANCE_INTERVAL
        self.covariances[0].baddbmm_(gradient, gradient.mT, beta=decay)
        self.covariances[1].baddbmm_(gradient.mT, gradient, beta=decay)

    def update_bases(self, momentum: Tensor) -> None:
        """Rotate `momentum` too. Second moments stay, since both bases are sorted by eigenvalue."""
        if not all(covariance.isfinite().all() for covariance in self.covariances):
            return  # The run has diverged, and the trainer reports its non-finite loss.
        left, right = self.bases
        unrotated = left @ momentum @ right.mT
        for basis, covariance in zip(self.bases, self.covariances, strict=True):
            # In float32 the solver can fail on the many zero eigenvalues of inactive units.
            basis.copy_(torch.linalg.eigh(covariance.double()).eigenvectors)
        momentum.copy_(left.mT @ unrotated @ right)


class Optimizer:
    """A CUDA graph can capture `step`. Call `update_preconditioner` after it, outside the graph.

    Args:
        algorithm: "soap" or "adam".
        parameters: The trainable parameters, by name.
        learning_rate: A scalar tensor, which the caller may change in place.
    """

    def __init__(
        self, algorithm: str, parameters: Mapping[str, Tensor], learning_rate: Tensor
    ) -> None:
        self._parameters = parameters
        self._learning_rate = learning_rate
        self._beta2 = _BETA2[algorithm]
        self._soap_states = {
            name: SoapState(parameter)
            for name, parameter in parameters.items()
            if algorithm == "soap" and _is_small_matrix(name, parameter)
        }
        self._adam_parameters = dict(parameters)
        self._adam_parameters |= {
            name: soap.rotated_step for name, soap in self._soap_states.items()
        }
        self._adam_states = {
            name: _AdamState(
                torch.zeros_like(parameter), torch.zeros_like(parameter), parameter.new_zeros(())
            )
            for name, parameter in self._adam_parameters.items()
        }
        self._step_count = torch.tensor(0)

    def zero_grad(self) -> None:
        for parameter in self._parameters.values():
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        for parameter in self._parameters.values():
            if parameter.grad is None:  # A custom encoder or objective may leave some unused.
                parameter.grad = torch.zeros_like(parameter)
        for soap in self._soap_states.values():
            soap.rotate_gradient()
            soap.rotated_step.zero_()
        parameters = list(self._adam_parameters.values())
        means, squares, counts = map(list, zip(*self._adam_states.values(), strict=True))
        # The functional form, because `torch.optim.Adam` takes seconds to import torch's compiler.
        adam(
            parameters,
            cast(list[Tensor], [parameter.grad for parameter in parameters]),
            exp_avgs=means,
            exp_avg_sqs=squares,
            max_exp_avg_sqs=[],
            state_steps=counts,
            fused=True,
            lr=self._learning_rate,
            beta1=_BETA1,
            beta2=self._beta2,
            eps=1e-8,
            weight_decay=0,
            amsgrad=False,
            maximize=False,
        )
        for soap in self._soap_states.values():
            soap.apply_step()

    def update_preconditioner(self) -> None:
        count = int(self._step_count.add_(1))
        for name, soap in self._soap_states.items():
            if count % _COVARIANCE_INTERVAL == 0:
                soap.update_covariances()
            if count in _EARLY_EIGENBASIS_STEPS or count % _EIGENBASIS_INTERVAL == 0:
                soap.update_bases(self._adam_states[name].mean)
            if count == _EARLY_EIGENBASIS_STEPS[0]:  # Earlier moments were in the identity basis.
                for moment in self._adam_states[name]:
                    moment.zero_()

    def state_dict(self) -> dict[str, Tensor]:
        """Return the live tensors, by name."""
        state = {"count": self._step_count}
        for name, moments in self._adam_states.items():
            state |= {f"{name}/{key}": value for key, value in moments._asdict().items()}
        for name, soap in self._soap_states.items():
            state |= {f"{name}/basis{i}": value for i, value in enumerate(soap.bases)}
            state |= {f"{name}/covariance{i}": value for i, value in enumerate(soap.covariances)}
        return state


def _view_as_matrices(parameter: Tensor) -> Tensor:
    """Return (count, rows, columns). The twin critic's weights already have that shape."""
    return parameter if parameter.ndim == 3 else parameter.view(1, len(parameter), -1)


def _is_small_matrix(name: str, parameter: Tensor) -> bool:
    is_matrix = parameter.ndim > 1 and "bias" not in name
    return is_matrix and max(_view_as_matrices(parameter).shape[1:]) <= _MAX_PRECONDITIONED_DIM
