"""`anydet` with two XLA devices, whose collectives go through the host.

XLA's CPU device cannot match collectives between separately compiled programs. torch_xla's
launcher, its threads and its process group stay real. The launcher imports this module again in
the process that it spawns, which is why the replacements are made on import.
"""

import threading
from unittest import mock

import torch
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.runtime as xr

BARRIER, SLOTS = threading.Barrier(2, timeout=240), [None, None]


def all_gather(value):
    SLOTS[xr.global_ordinal()] = value
    BARRIER.wait()
    values = list(SLOTS)
    BARRIER.wait()
    return values


def all_reduce(reduce_type, inputs, scale=1.0, groups=None, pin_layout=True):
    assert reduce_type == xm.REDUCE_SUM
    torch_xla.sync()
    with torch.no_grad():
        parts = zip(*all_gather([tensor.cpu() for tensor in inputs]), strict=True)
        for tensor, (first, second) in zip(inputs, parts, strict=True):
            tensor.copy_((first + second) * scale)
    return inputs


def rendezvous(tag, payload=b"", replicas=()):
    return all_gather(payload)


xm.all_reduce = mock.create_autospec(xm.all_reduce, side_effect=all_reduce)
xm.rendezvous = mock.create_autospec(xm.rendezvous, side_effect=rendezvous)

if __name__ == "__main__":
    from anydet.cli.main import main

    main()
