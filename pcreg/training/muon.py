"""The Muon optimizer. `torch.optim.Muon` computes in bfloat16, which most CPUs emulate slowly."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # the published quintic that drives singular values toward 1
NEWTON_SCHULZ_STEPS = 4


class Muon(torch.optim.Optimizer):
    """Momentum SGD with approximately orthogonalized updates of each weight matrix."""

    def __init__(self, matrices: Iterable[Tensor], lr: float, momentum: float = 0.93, decay: float = 0.02) -> None:
        super().__init__(matrices, {"lr": lr, "momentum": momentum, "decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for matrix in group["params"]:
                average = self.state[matrix].setdefault("average", torch.zeros_like(matrix))
                average.lerp_(matrix.grad, 1 - group["momentum"])
                update = orthogonalize_matrix(matrix.grad.lerp(average, group["momentum"]))
                step_size = group["lr"] * max(1, matrix.shape[0] / matrix.shape[1]) ** 0.5
                matrix.mul_(1 - group["lr"] * group["decay"]).sub_(step_size * update)


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-9)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
