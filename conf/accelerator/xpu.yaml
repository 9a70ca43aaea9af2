# @package _global_
accelerator: xpu
