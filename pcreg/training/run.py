"""The stages that Graphite and RPM-Net runs share: train, export, and write the training log."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from pcreg.atomic_files import replace_file
from pcreg.errors import OptionError
from pcreg.networks.checkpoints import load_model
from pcreg.progress import ProgressEvent
from pcreg.training.export import export_model
from pcreg.training.trainer import Trainer, TrainingTask

STATE_FILE_NAME = "state.pth"
LOG_COLUMNS = ("step", "seconds", "loss")  # followed by the task's metrics


def select_initial_checkpoint(output_directory: Path, initial_checkpoint: Path | None) -> Path | None:
    state_path = output_directory / STATE_FILE_NAME
    return state_path if state_path.exists() else initial_checkpoint


def run_training(
    task: TrainingTask, output_directory: Path, minutes: float, seed: int, validation_key: str
) -> Iterator[ProgressEvent]:
    output_directory.mkdir(parents=True, exist_ok=True)
    state_path, total_seconds = output_directory / STATE_FILE_NAME, 60 * minutes
    trainer = Trainer(task, state_path, seed, validation_key)
    if trainer.has_changed_data and trainer.seconds >= total_seconds:
        raise OptionError(
            f"{state_path}: was trained for {trainer.seconds / 60:.3g} minutes on different data; "
            "increase --minutes to continue on the new data, or change --output"
        )
    for seconds in trainer.train(total_seconds):
        metric = f", validation {task.metric_names[0]} {trainer.log[-1].first_metric:.3f}" if trainer.log else ""
        yield ProgressEvent("training", seconds / total_seconds, f"step {trainer.step}{metric}")

    yield ProgressEvent("exporting", 0)
    export_model(load_model(state_path), output_directory)
    text, rows = io.StringIO(), [[round(value, 4) for value in row] for row in trainer.log]
    csv.writer(text, lineterminator="\n").writerows([(*LOG_COLUMNS, *task.metric_names), *rows])
    with replace_file(output_directory / f"{task.model.make_header()['network']}_curve.csv") as stream:
        stream.write(text.getvalue().encode())
