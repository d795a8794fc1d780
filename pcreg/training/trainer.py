"""The resumable training loop of both networks."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from pcreg.atomic_files import replace_file
from pcreg.networks.graphite import Graphite
from pcreg.networks.rpmnet import RpmNet
from pcreg.training.muon import Muon

WARM_UP_STEPS = 30
DECAY_FRACTION = 0.8  # of the training time, over which the learning rate decays to zero
SAVE_INTERVAL_SECONDS = 60.0
EAGER_STEPS = 3  # before CUDA graph capture, so that libraries can initialize

type LossFunction = Callable[[Tensor], Tensor]  # maps the learning rate factor to the loss on a random batch


class OptimizerConfig(NamedTuple):
    """Peak learning rates of Muon (matrices) and Adam (other parameters).

    If `matrix_rate` is None, Adam trains all parameters at the constant `vector_rate`.
    """

    matrix_rate: float | None
    vector_rate: float


class TrainingTask(Protocol):
    """A model with its data on the device, its losses and its validation."""

    @property
    def model(self) -> Graphite | RpmNet: ...

    @property
    def metric_names(self) -> tuple[str, str]:
        """The names of the values that `validate` returns."""

    @property
    def optimizer_config(self) -> OptimizerConfig: ...

    def select_pretraining_loss(self, step: int, elapsed_fraction: float) -> LossFunction | None: ...

    def compute_loss(self, learning_rate_factor: Tensor) -> Tensor:
        """Return the main loss. For CUDA graph capture, it must not synchronize with or copy to the GPU."""

    def validate(self) -> tuple[float, float]: ...

    def compute_selection_metric(self, first_metric: float, second_metric: float, /) -> float:
        """Combine the validation metrics. The weights with the highest value are exported."""


class TrainingLogRow(NamedTuple):
    """One row of the training log."""

    step: int
    seconds: float
    loss: float
    first_metric: float  # see `TrainingTask.metric_names`
    second_metric: float


class Trainer:
    """Trains a task. The weights, optimizer states and log are saved in one file, so that training can resume."""

    def __init__(self, task: TrainingTask, state_path: Path, seed: int = 0, validation_key: str = "") -> None:
        """Resume from `state_path` if it exists; otherwise start from the task's model.

        `validation_key` identifies the validation set: metrics of different sets are never compared.
        """
        self.task, self.model, self.state_path, self.seed = task, task.model, state_path, seed
        self.device = next(self.model.parameters()).device
        self.learning_rate_factor = torch.ones((), device=self.device)
        self.optimizers = make_optimizers(self.model, task.optimizer_config, self.device)
        self.log: list[TrainingLogRow] = []
        self.best_weights = self.model.state_dict()
        self.validation_key, self.has_changed_data = validation_key, False
        self.first_comparable_row = 0
        if state_path.exists():
            saved = torch.load(state_path, map_location=self.device, weights_only=True)
            self.model.load_state_dict(saved["latest"])
            for optimizer, state in zip(self.optimizers, saved["optimisers"], strict=True):
                optimizer.load_state_dict(optimizer.state_dict() | {"state": state["state"]})
            self.log, self.best_weights = [TrainingLogRow(*row) for row in saved["curve"]], saved["state_dict"]
            self.has_changed_data = saved.get("validation_key", validation_key) != validation_key
            self.first_comparable_row = len(self.log) if self.has_changed_data else saved.get("first_comparable_row", 0)
        self.step, self.seconds = self.log[-1][:2] if self.log else (0, 0.0)

    def train(self, total_seconds: float, save_interval: float = SAVE_INTERVAL_SECONDS) -> Iterator[float]:
        """Train for `total_seconds`, including earlier runs. Yields the elapsed seconds after each step."""
        torch.manual_seed(self.seed + self.step)
        main_steps, recent_losses, saved_at = self._run_main_steps(), [], self.seconds
        while self.seconds < total_seconds:
            start_time, elapsed_fraction = time.monotonic(), self.seconds / total_seconds
            self.model.train()
            if self.task.optimizer_config.matrix_rate:
                self.learning_rate_factor.fill_(
                    min(1, (self.step + 1) / WARM_UP_STEPS, (1 - elapsed_fraction) / DECAY_FRACTION)
                )
            loss_function = self.task.select_pretraining_loss(self.step, elapsed_fraction)
            with flush_denormals():
                loss = self._run_training_step(loss_function) if loss_function else next(main_steps)
            recent_losses.append(loss.item())
            self.step += 1
            self.seconds += time.monotonic() - start_time
            if self.seconds >= min(total_seconds, saved_at + save_interval):
                self.model.eval()
                with torch.no_grad():
                    self.log.append(
                        TrainingLogRow(self.step, self.seconds, float(np.mean(recent_losses)), *self.task.validate())
                    )
                self._save_state()
                recent_losses, saved_at = [], self.seconds
            yield self.seconds

    def _run_main_steps(self) -> Iterator[Tensor]:
        """Yield the loss of each step. On CUDA, a step's thousands of small kernels are replayed as a graph."""
        while self.device.type != "cuda":
            yield self._run_training_step(self.task.compute_loss)
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        for _ in range(EAGER_STEPS):
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                loss = self._run_training_step(self.task.compute_loss)
            torch.cuda.synchronize()
            yield loss
        self.model.zero_grad()
        with torch.cuda.graph(graph, stream=stream):
            loss = self._run_training_step(self.task.compute_loss)
        while True:
            graph.replay()
            yield loss

    def _run_training_step(self, loss_function: LossFunction) -> Tensor:
        self.model.zero_grad()
        loss = loss_function(self.learning_rate_factor)
        torch.autograd.backward(loss)
        for parameter in self.model.parameters():
            if parameter.grad is not None:
                parameter.grad.nan_to_num_(0, 0, 0)  # a degenerate sample must not corrupt the weights
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        for optimizer, peak_rate in zip(self.optimizers, filter(None, self.task.optimizer_config), strict=True):
            optimizer.param_groups[0]["lr"] = self.learning_rate_factor * peak_rate
            optimizer.step()
        return loss.detach()

    def _save_state(self) -> None:
        rows = self.log[self.first_comparable_row :]
        best_row = max(rows, key=lambda row: self.task.compute_selection_metric(row.first_metric, row.second_metric))
        if best_row is rows[-1]:
            self.best_weights = {name: tensor.clone() for name, tensor in self.model.state_dict().items()}
        state = {
            **self.model.make_header(),
            "state_dict": self.best_weights,
            "latest": self.model.state_dict(),
            "optimisers": [optimizer.state_dict() for optimizer in self.optimizers],
            "curve": [tuple(row) for row in self.log],
            "validation_key": self.validation_key,
            "first_comparable_row": self.first_comparable_row,
        }
        with replace_file(self.state_path) as stream:
            torch.save(state, stream)


@contextmanager
def flush_denormals() -> Iterator[None]:
    """Denormal softmax weights slow a CPU severely. The flag also affects NumPy, so it is reset after each step."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def make_optimizers(
    model: torch.nn.Module, optimizer_config: OptimizerConfig, device: torch.device
) -> list[torch.optim.Optimizer]:
    parameters, capturable = list(model.parameters()), device.type == "cuda"
    if not optimizer_config.matrix_rate:
        return [torch.optim.Adam(parameters, capturable=capturable)]
    vectors = [parameter for parameter in parameters if parameter.ndim != 2]
    matrices = [parameter for parameter in parameters if parameter.ndim == 2]
    return [
        Muon(matrices, optimizer_config.matrix_rate),
        torch.optim.Adam(vectors, betas=(0.9, 0.98), capturable=capturable),
    ]
