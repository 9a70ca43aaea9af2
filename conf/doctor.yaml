defaults:
  - _help
  - accelerator: auto
  - precision: auto     # auto checks each precision that the device takes
  - _self_

# Generated from anydet.workflows.doctor.examine.DoctorJob, without: accelerator precision
output_dir: null                # by default a new folder under outputs/
imports: []                     # modules that register models, parts, formats or datasets
device: 0
timed_steps: 5                  # beside torchvision; 0 leaves the timing out
timed_size: null                # the images' short side: 800, or 128 on a CPU
trainer:
  devices: auto                 # those checked together; 1 leaves that out
