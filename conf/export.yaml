defaults:
  - _help
  - data: _unset                # the images to check and to calibrate on
  - _stored_data                # data.canvas and data.batch_size become the graph's shapes
  - _stored_splits
  - _self_

# Generated from anydet.workflows.export.settings.ExportJob, without: data
output_dir: null                # by default a new folder under outputs/
imports: []                     # modules that register models, parts, formats or datasets
checkpoint: null                # a checkpoint; except for export, also a model.onnx or .xml
onnx_provider: null             # cpu, cuda, tensorrt, migraphx, directml or coreml
max_detections: null            # these two replace the model's own
score_threshold: null
format: onnx                    # or openvino
fixed_shapes: false             # run the mask head on every slot, for runtimes that need that
real_images: true               # false reads no data, and checks the export on drawn shapes
fp16: false                     # onnx: compute in half precision; openvino: store the weights so
int8: false
int8_max_drop: 0.02             # of AP or top-1; past it the export fails
calibration_images: 300
log_model: false                # also upload the export to MLflow, as a model that can be served
tracking:
  enabled: true                 # false trains without MLflow
  uri: null                     # by default MLFLOW_TRACKING_URI, or SQLite in the working folder
  experiment: null              # by default MLFLOW_EXPERIMENT_NAME, or anydet
  run_name: null                # by default the output folder's name
