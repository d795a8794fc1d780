"""Exporting a trained network as safetensors, for torch, and as ONNX, for CPU inference."""

import copy
import logging
import warnings
from pathlib import Path

import onnx
import safetensors.torch
import torch

from pcreg.atomic_files import replace_file
from pcreg.networks.checkpoints import Model
from pcreg.networks.configs import NODE_COLUMN_COUNT, RPMNET_FEATURE_SIZE
from pcreg.networks.graphite import Graphite

# Tensor names are part of the ONNX files' format.
ONNX_INPUT_NAMES = {"graphite": ("patches", "detected"), "rpmnet": ("slots", "pose", "reference", "reference_features")}
ONNX_OUTPUT_NAMES = {
    "graphite": ("descriptors", "saliency", "scores"),
    "rpmnet": (
        "step_pose",
        "step_source_weights",
        "step_reference_weights",
        "step_beta",
        "step_alpha",
        "step_features",
        "step_log_row_scales",
    ),
}


def export_model(model: Model, output_directory: Path) -> list[Path]:
    model, name = copy.deepcopy(model).cpu().eval().requires_grad_(False), model.make_header()["network"]
    contents = {
        output_directory / f"{name}.safetensors": safetensors.torch.save(model.state_dict(), model.make_header()),
        output_directory / f"{name}.onnx": convert_to_onnx(model),
    }
    for path, content in contents.items():
        with replace_file(path) as stream:
            stream.write(content)
    return list(contents)


def convert_to_onnx(model: Model) -> bytes:
    first_axis, second_axis = {0: torch.export.Dim("count")}, {0: torch.export.Dim("others")}
    inputs: list[tuple[torch.Tensor, dict[int, torch.export.Dim]]]  # an example of each input, and its dynamic axes
    network = model.make_header()["network"]
    if isinstance(model, Graphite):
        inputs = [
            (torch.randn(5, sum(model.config.rings), NODE_COLUMN_COUNT), first_axis),
            (torch.arange(3), second_axis),
        ]
    else:
        inputs = [(torch.randn(50, model.config.neighbours, 10), first_axis), (torch.eye(3, 4), {})]
        inputs += [(torch.randn(70, 3), second_axis), (torch.randn(70, RPMNET_FEATURE_SIZE), second_axis)]
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):  # they log unused optional libraries and optimizations
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            model,
            tuple(example for example, _ in inputs),
            input_names=ONNX_INPUT_NAMES[network],
            output_names=ONNX_OUTPUT_NAMES[network],
            dynamic_shapes=tuple(dynamic_axes for _, dynamic_axes in inputs),
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    graph = proto.graph
    for element in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output, *graph.initializer):
        element.ClearField("metadata_props")  # stack traces, which contain local paths
    onnx.helper.set_model_props(proto, model.make_header())
    content: bytes = proto.SerializeToString()
    return content
