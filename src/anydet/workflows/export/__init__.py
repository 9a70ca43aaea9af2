"""`anydet export`: a checkpoint as an ONNX or an OpenVINO model, checked in its runtime."""
