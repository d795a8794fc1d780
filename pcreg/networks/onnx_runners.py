"""CPU inference of both networks with ONNX Runtime."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from pcreg.arrays import Floats
from pcreg.errors import InputError
from pcreg.networks.bundled import validate_header
from pcreg.networks.configs import RpmNetConfig
from pcreg.networks.graphite_runner import CPU_BATCH_SIZE, GraphiteRunner
from pcreg.networks.rpmnet_runner import OnnxLayers, RpmNetRunner

MAX_RPMNET_THREAD_COUNT = 4  # its matrix products are too small for more threads


def load_onnx_runner(path: Path) -> GraphiteRunner | RpmNetRunner:
    session = open_session(path, thread_count=1)  # Graphite is parallelized over clouds
    header = session.get_modelmeta().custom_metadata_map
    validate_header(path, header)
    input_names, config = [value.name for value in session.get_inputs()], json.loads(header["config"])

    def run_graph(*inputs: Any) -> Sequence[Floats]:
        return session.run(None, dict(zip(input_names, inputs, strict=False)))  # Graphite's second input is optional

    if header["network"] == "graphite":
        return GraphiteRunner(path, run_graph, tuple(config["rings"]), CPU_BATCH_SIZE)
    session = open_session(path, thread_count=min(os.process_cpu_count() or 1, MAX_RPMNET_THREAD_COUNT))
    return RpmNetRunner(path, np, OnnxLayers(RpmNetConfig(**config), run_graph))


def open_session(path: Path, thread_count: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads must not compete with ICP
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(path.read_bytes(), options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's exceptions have no narrower base class
        raise InputError(f"{path}: not a readable ONNX model") from error
