defaults:
  - _help
  - accelerator: auto
  - precision: auto     # auto checks each precision that the device takes
  - _self_

device: 0
output_dir: null        # for report.txt; a new folder under outputs/ by default
timed_steps: 5          # beside torchvision; 0 leaves the timing out
timed_size: null        # the images' short side: 800, or 128 on a CPU

trainer:
  devices: auto         # those that are checked together; 1 leaves that check out
