# @package _global_
accelerator: cuda
