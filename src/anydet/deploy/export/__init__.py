"""From a model to a checked ONNX or OpenVINO file."""
