defaults:
  - _job
  - model: null                 # only with model.weights; a checkpoint describes its own model
  - data: _unset
  - _stored_data
  - _stored_splits
  - accelerator: auto
  - precision: auto
  - _self_

checkpoint: null                # a checkpoint, a model.onnx or a model.xml
predictions: null               # a COCO results file, instead of a checkpoint
split: val                      # or test
onnx_provider: null             # for a model.onnx: cpu, cuda, tensorrt, migraphx, directml or coreml
openvino_device: null           # for a model.xml: CPU, GPU or NPU

trainer:
  devices: 1
  limit_val_batches: null
  enable_progress_bar: true
