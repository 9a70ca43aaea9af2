# @package _global_
accelerator: mps
