# @package _global_
accelerator: rocm
