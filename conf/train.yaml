defaults:
  - _help
  - _recipe
  - _self_
  - optional model_defaults: ${model}  # how a model is trained, where it has its own way
  - callbacks: null             # one choice, or a list of them
  - logger: null
  - pruner: null                # with -m
  - experiment: null
  - search: null                # with -m

# Generated from anydet.config.schema.TrainJob, without: model data optimizer schedule accelerator precision
output_dir: null                # by default a new folder under outputs/
imports: []                     # modules that register models, parts, formats or datasets
seed: 0
ipex: false                     # Intel's archived extension, for the CPU and XPUs
fixed_shapes: false             # no host reads and no data-dependent shapes, at some cost in speed
tf32: null                      # round a GPU's float32 products; by default with bf16 and fp16
trainer:                        # Lightning's names; its other arguments work too
  devices: 1
  num_nodes: 1
  max_steps: null               # with neither limit: 12 epochs, at least 500 steps
  max_epochs: null
  earlier_lengths: []           # budget_minutes records its refits here
  accumulate_grad_batches: 1
  gradient_clip_val: 10.0
  val_check_interval: null      # by default, about once an epoch
  check_val_every_n_epoch: null
  limit_train_batches: null
  limit_val_batches: null
  log_every_n_steps: 10
  enable_progress_bar: true
scorer: hotcoco                 # or pycocotools
report: true                    # pictures, curves and the analysis of errors
tracking:
  enabled: true                 # false trains without MLflow
  uri: null                     # by default MLFLOW_TRACKING_URI, or SQLite in the working folder
  experiment: null              # by default MLFLOW_EXPERIMENT_NAME, or anydet
  run_name: null                # by default the output folder's name
model_name: null                # the choice of model=, which is filled in for the header
ema_decay: null                 # such as 0.999, to keep averaged weights
compile: false                  # run training steps through torch.compile
capture: auto                   # replay the training step as a device graph
augment:
  hflip: 0.5                    # a probability
  vflip: 0.0
  color_jitter: 0.0             # a strength, such as 0.3
  scales: [0.8, 0.9, 1.0]       # detectors: factors on min_size, one per batch
  scale_jitter: null            # detectors: [low, high] factors, then a crop
  rot90: 0.0                    # detectors: the probability of a quarter turn
  mosaic: 0.0                   # detectors: the probability of joining crops of four images
  mosaic_until: 0.85            # the fraction of the run at which mosaics stop
  repeat_rare: 0.0              # repeats the classes that are in a lower share of images
  trivial_augment: true         # classifiers, like the next three
  erasing: 0.1
  mixup: 0.0
  cutmix: 0.0
  transforms: []                # torchvision v2 transforms, each with _target_
finetune:
  train: auto                   # or a number of stages
  backbone_lr_factor: 1.0
  unfreeze_at: null             # the fraction of the run from which all trains
  borrow: null                  # [[class,the weights' class]]; or found
ddp: {}                         # such as ddp.find_unused_parameters=true
resume: null                    # an earlier output_dir, or auto with a fixed output_dir
budget_minutes: null            # fit the run's length to this time
auto_settings: false            # choose the keys that are not given; experiment=auto sets it
early_stopping_patience: null   # validations without a better score
checkpoint_every_steps: null    # besides the one at each validation
checkpoint_every_minutes: 15.0
log_model: false                # also log the best checkpoint as an MLflow model
callbacks: {}                   # each with a _target_
logger: {}                      # likewise
pruner: null                    # in a sweep: one of Optuna's, with a _target_
