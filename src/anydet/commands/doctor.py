"""`anydet doctor`: what this machine has, and whether its device computes what the CPU does."""

import math
import platform
from dataclasses import dataclass, replace
from typing import Any

from rich.console import Console

from anydet.commands.console import make_console, print_fields, print_notes
from anydet.errors import UserError, first_line
from anydet.hardware import rocal_check
from anydet.hardware.backend import Backend
from anydet.hardware.ipex import why_ipex_missing
from anydet.hardware.machine import torch_build
from anydet.hardware.precision import PrecisionName
from anydet.hardware.rocal import why_rocal_missing
from anydet.hardware.selection import HardwareRequest, all_backends, select_hardware
from anydet.hardware.selfcheck import compare_with_cpu
from anydet.settings import parse_settings
from anydet.tracking.provenance import library_versions

_PRECISIONS: tuple[PrecisionName, ...] = ("fp32", "bf16", "fp16")


@dataclass(frozen=True)
class DoctorJob:
    accelerator: str
    precision: str
    device: int


def _precision_support(backend: Backend, precision: PrecisionName, index: int) -> str:
    if cause := backend.why_not_precision(precision, index):
        return f"{precision} refused ({cause})"
    native = precision == "fp32" or backend.runs_natively(precision, index)
    return f"{precision} {'native' if native else 'emulated'}"


def _print_backend(console: Console, backend: Backend) -> None:
    if cause := backend.why_missing():
        fitted = "present but unusable" if backend.is_fitted() else "not available"
        console.print(f"\n{backend.name}: {fitted}: {cause}", soft_wrap=True)
        return
    backend.prepare()
    console.print(f"\n{backend.name}: ready")
    fields = dict(backend.details())
    for index in range(backend.device_count()):
        support = ", ".join(_precision_support(backend, name, index) for name in _PRECISIONS)
        fields[f"device {index}"] = f"{backend.describe(index)}; {support}"
    fields["collectives"] = backend.why_not_many() or backend.collectives
    print_fields(console, {f"  {name}": value for name, value in fields.items()})


def _check_rocal(console: Console, gpu: int | None) -> list[str]:
    console.print("\nrocAL against our own loader:")
    failed = []
    for device in dict.fromkeys((None, gpu)):
        name = "rocAL on the CPU" if device is None else f"rocAL on GPU {device}"
        try:
            difference = rocal_check.rocal_difference(device)
            outcome = f"difference {difference:.1f} grey levels, limit {rocal_check.LIMIT:g}"
        except Exception as error:  # another version's API, which is a result too
            difference, outcome = math.inf, f"{type(error).__name__}: {first_line(error)}"
        passed = difference <= rocal_check.LIMIT
        console.print(f"  {name}  {'ok' if passed else 'MISMATCH'}  {outcome}", soft_wrap=True)
        failed += [] if passed else [name]
    return failed


def run(config: dict[str, Any]) -> None:
    job, console = parse_settings(DoctorJob, config), make_console()
    versions = ", ".join(f"{name} {version}" for name, version in library_versions().items())
    ipex = (why_ipex_missing() or "ready").partition(". ")[0]
    system = {"System": platform.platform(), "Versions": versions, "Build": torch_build()}
    print_fields(
        console,
        {**system, "IPEX": ipex, "rocAL": "not installed" if why_rocal_missing() else "ready"},
    )
    for backend in all_backends():
        _print_backend(console, backend)

    hardware = select_hardware(HardwareRequest(job.accelerator, job.precision, (job.device,)))
    console.print(f"\n{hardware.describe()} against the CPU's float32:", soft_wrap=True)
    print_notes(console, hardware.notices)
    failed = []
    for precision in _PRECISIONS if job.precision == "auto" else (hardware.precision,):
        if hardware.backend.why_not_precision(precision, job.device):
            continue
        for result in compare_with_cpu(replace(hardware, precision=precision)):
            outcome = result.failure or f"error {result.error:.1e}, limit {result.limit:.0e}"
            verdict = "ok" if result.passed else "MISMATCH"
            console.print(f"  {precision}  {result.name:<13}{verdict:<9}{outcome}", soft_wrap=True)
            failed += [] if result.passed else [f"{result.name} in {precision}"]
    if not why_rocal_missing():
        failed += _check_rocal(console, job.device if hardware.backend.name == "rocm" else None)
    if failed:
        raise UserError(
            f"The device disagrees with the CPU on {', '.join(failed)}.\nUpdate the driver and "
            "torch, or use a precision that passed. The text above is what a bug report needs."
        )
    console.print("\nEvery check passed.")
