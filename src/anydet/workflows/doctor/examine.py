"""`anydet doctor`: what this machine has, and whether its devices can do a whole training job."""

import math
import os
import platform
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import get_args

from anydet.base.bounds import Settings, at_least, between
from anydet.base.settings import parse_settings
from anydet.batches.loading.rocal.loader import why_rocal_missing
from anydet.config.keys import Job
from anydet.hardware.backends.base import Backend
from anydet.hardware.ipex import why_ipex_missing
from anydet.hardware.machine import torch_build
from anydet.hardware.precision import PrecisionName
from anydet.hardware.selection import Hardware, HardwareRequest, all_backends, select_hardware
from anydet.models.maskrcnn import MaskRcnnSettings
from anydet.ops.triton.checks import GPU_TYPES
from anydet.ops.triton.kernels import has_matching_kernel, has_nms_kernel, has_pooling_kernel
from anydet.peers.pairs import make_pair, random_inputs
from anydet.peers.timing import StepTimer, describe_times
from anydet.results import Result
from anydet.runlog.provenance import library_versions
from anydet.storage.outputs import check_output_dir
from anydet.workflows.doctor import rocal_check
from anydet.workflows.doctor.jobs import OptimizerKind, check_ranks, check_training
from anydet.workflows.doctor.operators import compare_with_cpu
from anydet.workflows.doctor.report import Report
from anydet.workflows.invocation import Invocation
from anydet_runtime.errors import UserError, first_line
from anydet_runtime.preprocessing import round_up

_PRECISIONS: tuple[PrecisionName, ...] = get_args(PrecisionName)
_KERNELS = {"NMS": has_nms_kernel, "matching": has_matching_kernel, "RoIAlign": has_pooling_kernel}


@dataclass(frozen=True)
class JointDevices(Settings):
    """The doctor's `trainer.*` keys."""

    devices: int | str | tuple[int, ...] = "auto"  # those checked together; 1 leaves that out


@dataclass(frozen=True, kw_only=True)
class DoctorJob(Job):
    """The keys of `anydet doctor`."""

    accelerator: str = "auto"
    precision: str = "auto"
    device: int = at_least(0, 0)
    timed_steps: int = at_least(0, 5)  # beside torchvision; 0 leaves the timing out
    timed_size: int | None = between(64, 4096, None)  # the images' short side: 800, or 128 on a CPU
    trainer: JointDevices = JointDevices()


def _precision_support(backend: Backend, precision: PrecisionName, index: int) -> str:
    if cause := backend.why_not_precision(precision, index):
        return f"{precision} refused ({cause})"
    native = precision == "fp32" or backend.runs_natively(precision, index)
    return f"{precision} {'native' if native else 'emulated'}"


def _describe_backend(report: Report, backend: Backend) -> None:
    if cause := backend.why_missing():
        fitted = "present but unusable" if backend.is_fitted() else "not available"
        report.say(f"\n{backend.name}: {fitted}: {cause}")
        return
    backend.prepare()
    report.say(f"\n{backend.name}: ready")
    fields = dict(backend.details())
    for index in range(backend.device_count()):
        support = ", ".join(_precision_support(backend, name, index) for name in _PRECISIONS)
        fields[f"device {index}"] = f"{backend.describe(index)}; {support}"
    fields["collectives"] = backend.why_not_many() or backend.collectives
    report.fields(fields, indent="  ")


def _describe_machine(report: Report) -> None:
    report.fields(
        {
            "System": platform.platform(),
            "Versions": ", ".join(map(" ".join, library_versions().items())),
            "Build": torch_build(),
            "IPEX": (why_ipex_missing() or "ready").partition(". ")[0],
            "rocAL": "not installed" if why_rocal_missing() else "ready",
        }
    )
    for backend in all_backends():
        report.attempt(backend.name, partial(_describe_backend, report, backend))


def _check_several_devices(report: Report, job: DoctorJob, backend: Backend) -> None:
    if job.trainer.devices == "auto" and backend.why_not_many():
        return
    request = HardwareRequest(backend.name, job.precision, job.trainer.devices)
    if (count := len(select_hardware(request).indices)) > 1:
        report.say(f"\nA collective and a DDP job over {backend.collectives}:")
        report.check(f"{count} devices", partial(check_ranks, request))


def _compare_operators(report: Report, job: DoctorJob, hardware: Hardware) -> None:
    report.say(f"\n{hardware.describe()} against the CPU's float32:")
    for notice in hardware.notices:
        report.say(f"Note: {notice}")
    if hardware.device.type in GPU_TYPES:
        used = [name for name, check in _KERNELS.items() if check(hardware.device)]
        report.say(f"  Triton kernels in use: {', '.join(used) or 'none'}")
    for precision in _PRECISIONS if job.precision == "auto" else (hardware.precision,):
        if hardware.backend.why_not_precision(precision, job.device):
            continue
        for result in compare_with_cpu(replace(hardware, precision=precision)):
            verdict = "ok" if result.passed else "MISMATCH"
            report.say(f"  {precision}  {result.name:<17}{verdict:<9}{result.outcome}")
            if not result.passed:
                report.mismatches.append(f"{result.name} in {precision}")


def _compare_rocal(report: Report, gpu: int | None) -> None:
    report.say("\nrocAL against our own loader:")
    for device in dict.fromkeys((None, gpu)):
        name = "rocAL on the CPU" if device is None else f"rocAL on GPU {device}"
        try:
            difference = rocal_check.rocal_difference(device)
            outcome = f"difference {difference:.1f} grey levels, limit {rocal_check.LIMIT:g}"
        except Exception as error:  # another version's API, which is a result too
            difference, outcome = math.inf, f"{type(error).__name__}: {first_line(error)}"
        passed = difference <= rocal_check.LIMIT
        report.say(f"  {name}  {'ok' if passed else 'MISMATCH'}  {outcome}")
        if not passed:
            report.mismatches.append(name)


def _time_a_step(report: Report, job: DoctorJob, hardware: Hardware) -> None:
    backend, index, on_cpu = hardware.backend, hardware.index, hardware.device.type == "cpu"
    if backend.compiles_per_shape:
        report.say("\nNo step is timed, since torchvision's would compile anew each time.")
        return
    side = job.timed_size or (128 if on_cpu else 800)
    canvas, count = round_up((side, side * 5 // 3)), 1 if on_cpu else 2
    report.say(
        f"\nA step of Mask R-CNN R50-FPN in {hardware.precision}, at batch {count} and "
        f"{canvas[0]} x {canvas[1]}:"
    )
    timer = StepTimer(
        backend.precision_plugin(hardware.precision, index).forward_context,
        partial(backend.synchronize, index),
        fused=not backend.why_not_fused(index),
        rounds=job.timed_steps,
        steps=1 if on_cpu else 4,
    )
    pair = make_pair(MaskRcnnSettings(), hardware.device)
    with hardware.kernel_settings():
        seconds = timer.measure(pair, random_inputs(count, canvas, 8, hardware.device))
    report.fields(describe_times(seconds), indent="  ")


def _examine(report: Report, job: DoctorJob) -> None:
    _describe_machine(report)
    hardware = select_hardware(HardwareRequest(job.accelerator, job.precision, (job.device,)))
    backend = hardware.backend
    # First, because this process could not hand a TPU on once it had used it.
    _check_several_devices(report, job, backend)
    backend.accelerator().setup_device(hardware.device)
    _compare_operators(report, job, hardware)
    if not why_rocal_missing():
        _compare_rocal(report, job.device if backend.name == "rocm" else None)
    report.say(
        f"\nTraining with clipping and EMA, validating and resuming, in {hardware.precision}:"
    )
    for kind in get_args(OptimizerKind):
        report.check(f"optimizer={kind}", partial(check_training, hardware, kind))
    if job.timed_steps:
        report.attempt("the timed step", partial(_time_a_step, report, job, hardware))

    problems = []
    if report.mismatches:
        problems.append(f"The device disagrees with the CPU on {', '.join(report.mismatches)}.")
    if report.failed:
        problems.append(f"These checks failed: {', '.join(report.failed)}.")
    if problems:
        raise UserError(
            f"{' '.join(problems)}\nUpdate the driver and torch, or use a precision that passed."
        )


def doctor(invocation: Invocation) -> Result:
    """Describe the machine and check its devices. Everything goes into `report.txt` too."""
    job, config = parse_settings(DoctorJob, invocation.config), invocation.config
    check_output_dir(job.output_dir)
    if not (job.output_dir or os.access("outputs" if Path("outputs").exists() else ".", os.W_OK)):
        config = config | {"output_dir": tempfile.mkdtemp(prefix="anydet-doctor-")}
    with invocation.output_folder(config, log="report.txt") as folder:
        try:
            _examine(Report(invocation.display), job)
        except UserError as error:
            raise UserError(f"{error}\nAttach {folder / 'report.txt'} to a bug report.") from error
        invocation.display.say("\nEvery check passed.")
    invocation.display.say(f"The report is in {folder / 'report.txt'}")
    return Result(metrics={}, output_dir=folder)
