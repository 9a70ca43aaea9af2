"""A stand-in for an Intel GPU: a real torch device named `sim` that computes on the CPU.

Like an Arc A-series card, it rejects float64, the fused optimisers, which use float64 inside, and
tensors from another device. Registering it changes the whole process, so it runs in its own:

    python -m support.simulated_xpu COMMANDS.json

Each entry is a command, its arguments, and a fault to plant: an operator that is 1% off, or
"always fused".

There are two such devices. Like xccl, their collectives are a back end of their own, which takes no
CPU tensor; gloo carries the values. Only the names of the device and of that back end, and
`torch.xpu`, are replaced. anydet's XPU classes, torch's process groups and DDP run as they are.
"""

import ast
import json
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from torch import distributed
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
REAL_XPU = dict(vars(torch.xpu))
SEEN = {"convolutions": set(), "corrupted": None}
PROCESS = SimpleNamespace(device=0, carrier=None)
FUSED_OPTIMIZERS = (aten._fused_adam_, aten._fused_adamw_, aten._fused_sgd_)


def declared_properties(class_name, **values):
    """Device properties, with only such fields as the installed torch declares."""
    stubs = ast.parse((Path(torch.__file__).parent / "_C" / "__init__.pyi").read_text("utf-8"))
    (found,) = (n for n in stubs.body if isinstance(n, ast.ClassDef) and n.name == class_name)
    assert set(values) <= {field.target.id for field in found.body if hasattr(field, "target")}
    return SimpleNamespace(**values)


def mock_xpu(patch, count=1, **changes):
    """Replace `torch.xpu`'s functions by ones with the real signatures."""
    properties = {
        "name": "Simulated Arc",
        "platform_name": "Level Zero",
        "driver_version": "1.0",
        "total_memory": 2**34,
        "has_fp16": True,
        "has_fp64": False,
        "has_bfloat16_conversions": False,
        "has_subgroup_matrix_multiply_accumulate": True,
    }
    results = {
        "is_available": count > 0,
        "device_count": count,
        "get_device_properties": declared_properties(
            "_XpuDeviceProperties", **properties | changes
        ),
        "memory_stats": {"allocated_bytes.all.peak": 7},
        "get_rng_state": torch.zeros(16, dtype=torch.uint8),
        **dict.fromkeys(("set_device", "empty_cache", "set_rng_state")),
    }
    for name, result in results.items():
        patch(torch.xpu, name, mock.create_autospec(REAL_XPU[name], return_value=result))


def is_group(value):
    return isinstance(value, torch.ScriptObject) and value._type().name() == "ProcessGroup"


def check_device(device):
    """A rank must make its tensors on the device that it has selected."""
    if device and device.type == "sim" and device.index not in (None, PROCESS.device):
        raise RuntimeError(f"{device} was used while sim:{PROCESS.device} is the current device")


def make_collectives(store, rank, size, timeout):
    gloo = distributed.ProcessGroupGloo(store, rank, size, timeout)
    PROCESS.carrier = distributed.ProcessGroup(store, rank, size)
    kind = distributed.ProcessGroup.BackendType.GLOO
    PROCESS.carrier._register_backend(torch.device("cpu"), kind, gloo)
    return gloo


class SimTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        if inner.dtype == torch.float64:
            raise RuntimeError("float64 reached the device")
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, inner.shape, **layout, dtype=inner.dtype, device=f"sim:{PROCESS.device}"
        )
        tensor.held = inner
        return tensor

    def __repr__(self):
        return f"SimTensor({self.held})"

    def __deepcopy__(self, memo):
        copied = SimTensor(self.held.clone()).requires_grad_(self.requires_grad)
        copied._is_param = getattr(self, "_is_param", False)
        return copied

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        kwargs, wrappers = dict(kwargs or {}), {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        crosses = func.overloadpacket in (aten.copy_, aten.index, aten.index_put_)
        if not crosses and any(not isinstance(x, cls) and x.ndim for x in tensors):
            raise RuntimeError(f"{func} got tensors of two devices")

        if func.overloadpacket in FUSED_OPTIMIZERS:
            raise RuntimeError("Required aspect fp64 is not supported on the device")
        if func.namespace == "c10d":
            args = [PROCESS.carrier.boxed() if is_group(x) else x for x in args]

        def unwrap(x):
            if isinstance(x, torch.Tensor):
                wrappers[id(getattr(x, "held", x))] = x
            return x.held if isinstance(x, cls) else x

        check_device(kwargs.get("device"))
        leaves = (kwargs.get("device") or torch.device("sim")).type == "cpu"
        if kwargs.get("device"):
            kwargs["device"] = torch.device("cpu")
        args, kwargs = tree_map(unwrap, (args, kwargs))
        if func is aten.convolution.default:
            SEEN["convolutions"].add(str(args[0].dtype))
        with torch.autocast("cpu", enabled=False), WIDEN:
            result = func(*args, **kwargs)
        if str(func) == SEEN["corrupted"]:
            result = tree_map(lambda x: x * 1.01 if x.is_floating_point() else x, result)

        def wrap(x):
            if not isinstance(x, torch.Tensor) or leaves:
                return x
            return wrappers[id(x)] if id(x) in wrappers and func._schema.is_mutable else cls(x)

        return tree_map(wrap, result)


def register():
    from torch.utils import backend_registration

    class Module(backend_registration._DummyBackendModule):
        def get_amp_supported_dtype(self):
            return [torch.bfloat16, torch.float16]

        def current_device(self):
            return PROCESS.device

        def device_count(self):
            return 2

        synchronize = staticmethod(mock.create_autospec(REAL_XPU["synchronize"]))
        reset_peak_memory_stats = staticmethod(
            mock.create_autospec(REAL_XPU["reset_peak_memory_stats"])
        )

    backend_registration._setup_privateuseone_for_python_backend("sim", Module())
    library, everything = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")

    def factory(func):
        def make(*args, **kwargs):
            check_device(kwargs.get("device"))
            return SimTensor(func(*args, **kwargs | {"device": torch.device("cpu")}))

        return make

    for func in (aten.empty.memory_format, aten.empty_strided.default):
        library.impl(func, factory(func), "PrivateUse1")
    for func in (aten.arange.default, aten.arange.start, aten.arange.start_step):
        library.impl(func, factory(func), "PrivateUse1")

    def copy_from(source, target, non_blocking=False):
        getattr(target, "held", target).copy_(getattr(source, "held", source))
        return target

    library.impl("_copy_from", copy_from, "PrivateUse1")

    def in_low_precision(func):
        def cast(*args):
            dtype = torch.get_autocast_dtype("sim")
            with torch.autocast("sim", enabled=False):
                return func(*(x.to(dtype) if isinstance(x, torch.Tensor) else x for x in args))

        return cast

    everything.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for func in (
        aten.conv2d.default,
        aten.conv_transpose2d.input,
        aten.linear.default,
        aten.bmm.default,
    ):
        library.impl(func, in_low_precision(func), "AutocastPrivateUse1")
    return library, everything


def select_device(device):
    PROCESS.device = device.index


# The ranks that anydet spawns import this module under the second name.
if __name__ in ("__main__", "__mp_main__"):
    from torch.optim import optimizer

    from anydet.hardware.backends.cpu import WidenProducts
    from anydet.hardware.backends.xpu import Xpu

    WIDEN, LIBRARIES = WidenProducts(torch.bfloat16), register()
    torch.autograd.set_multithreading_enabled(False)  # its threads know one such device only
    optimizer._foreach_supported_types.append(SimTensor)  # the route that a real XPU takes
    distributed.Backend.register_backend("simccl", make_collectives, devices=["sim"])
    Xpu.device_type, Xpu.collectives = "sim", "simccl"
    mock_xpu(setattr, count=2)
    torch.xpu.set_device.side_effect = select_device
    mock.patch("torch.accelerator.is_available", return_value=False).start()  # no pinned memory

if __name__ == "__main__":
    from anydet.cli.main import run_command

    path, outcomes = Path(sys.argv[1]), {}
    for name, (command, arguments, fault) in json.loads(path.read_text("utf-8")).items():
        SEEN.update(convolutions=set(), corrupted=fault)
        always_fused = mock.patch.object(Xpu, "why_not_fused", return_value=None)
        try:
            with always_fused if fault == "always fused" else nullcontext():
                run_command(command, arguments)
            code = 0
        except SystemExit as stop:
            code = stop.code
        outcomes[name] = {"code": code, "convolutions": sorted(SEEN["convolutions"])}
    path.write_text(json.dumps(outcomes), encoding="utf-8")
