"""Network definitions in torch, checkpoint loading, and inference on a device."""

import os

# ONNX Runtime's official builds upload telemetry and store a device identifier unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
