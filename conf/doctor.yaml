defaults:
  - _help
  - accelerator: auto
  - precision: auto     # auto checks each precision that the device takes
  - _self_

device: 0
