defaults:
  - _help
  - model: null                 # only with model.weights; a checkpoint describes its own model
  - data: _unset
  - _stored_data
  - _stored_splits
  - accelerator: auto
  - precision: auto
  - _self_

# Generated from anydet.config.schema.EvaluateJob, only: output_dir imports checkpoint predictions split
#   max_detections score_threshold onnx_provider openvino_device seed ipex fixed_shapes tf32
#   scorer report tracking trainer.devices trainer.limit_val_batches
#   trainer.enable_progress_bar
output_dir: null                # by default a new folder under outputs/
imports: []                     # modules that register models, parts, formats or datasets
checkpoint: null                # a checkpoint; except for export, also a model.onnx or .xml
onnx_provider: null             # cpu, cuda, tensorrt, migraphx, directml or coreml
max_detections: null            # these two replace the model's own
score_threshold: null
seed: 0
ipex: false                     # Intel's archived extension, for the CPU and XPUs
fixed_shapes: false             # no host reads and no data-dependent shapes, at some cost in speed
tf32: null                      # round a GPU's float32 products; by default with bf16 and fp16
trainer:                        # Lightning's names; its other arguments work too
  devices: 1
  limit_val_batches: null
  enable_progress_bar: true
scorer: hotcoco                 # or pycocotools
report: true                    # pictures, curves and the analysis of errors
tracking:
  enabled: true                 # false trains without MLflow
  uri: null                     # by default MLFLOW_TRACKING_URI, or SQLite in the working folder
  experiment: null              # by default MLFLOW_EXPERIMENT_NAME, or anydet
  run_name: null                # by default the output folder's name
predictions: null               # a COCO results file, instead of a checkpoint
split: val                      # or test, or train
openvino_device: null           # for a model.xml: CPU, GPU or NPU
