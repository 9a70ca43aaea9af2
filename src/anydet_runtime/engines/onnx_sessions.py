"""Starting an ONNX Runtime session on a provider, and making sure that it is there.

Left alone, the runtime goes on with the CPU when a provider is not in the build, when its
libraries do not load, when it takes none of the nodes, and when it fails during a run.
"""

import os
import sys
from collections import Counter
from importlib import metadata
from pathlib import Path

import onnxruntime

from ..errors import UserError, first_line
from .onnx_providers import COREML, CPU, CUDA, DIRECTML, TENSORRT, Provider

onnxruntime.disable_telemetry_events()  # Windows builds do not read the variable


def _options(provider: Provider, threads: int) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    # Spinning threads would take the cores from decoding and drawing.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if provider is not CPU:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if provider is DIRECTML:
        options.enable_mem_pattern = False
        options.execution_mode = onnxruntime.ExecutionMode.ORT_SEQUENTIAL
    return options


def cpu_session(path: Path, threads: int) -> onnxruntime.InferenceSession:
    """A session on the CPU, which every build of ONNX Runtime has."""
    try:
        return onnxruntime.InferenceSession(path, _options(CPU, threads), [CPU.runtime_name])
    except Exception as error:  # its errors share no base class
        raise UserError(
            f"{path} is truncated, or is not an ONNX model ({first_line(error)}). "
            "Copy it again, or export it again."
        ) from error


def _in_build(provider: Provider) -> bool:
    return provider.runtime_name in onnxruntime.get_available_providers()


def _has_package(provider: Provider) -> bool:
    return any(metadata.distributions(name=provider.package))


def is_installed(provider: Provider) -> bool:
    """Also true where another build has been installed over the provider's."""
    return _in_build(provider) or _has_package(provider)


def _why_absent(provider: Provider) -> str:
    if provider is COREML and sys.platform != "darwin":
        return "CoreML runs on macOS only."
    package = provider.package
    if _has_package(provider):
        cause = f"Another build of ONNX Runtime has been installed over {package}."
    else:
        cause = f"This build of ONNX Runtime has no {provider.title}."
    return (
        f"{cause} The builds share one folder, so keep just one: "
        f"pip uninstall onnxruntime {package}, then pip install {package}."
    )


def node_counts(session: onnxruntime.InferenceSession) -> Counter[str] | None:
    """How many nodes each provider took. Older runtimes do not tell."""
    if not hasattr(session, "get_provider_graph_assignment_info"):
        return None
    parts = session.get_provider_graph_assignment_info()
    return Counter(part.ep_name for part in parts for _ in part.get_nodes())


def provider_session(
    path: Path, provider: Provider, fp16: bool, threads: int = 0
) -> onnxruntime.InferenceSession:
    """The CPU still runs the nodes that `provider` lacks. For TensorRT, CUDA is asked first."""
    if not _in_build(provider):
        raise UserError(_why_absent(provider))
    options = dict(provider.options)
    if fp16 and provider.fp16_option:
        options[provider.fp16_option] = "True"
    chain = [(provider.runtime_name, options), (CPU.runtime_name, {})]
    if provider is TENSORRT:
        chain.insert(1, (CUDA.runtime_name, CUDA.options))
        os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")  # the provider has no option for it
    if provider in (CUDA, TENSORRT):
        onnxruntime.preload_dlls()  # CUDA's and cuDNN's, from their pip packages
    failure = f"ONNX Runtime cannot start {provider.title}"
    cure = "Install the driver and the libraries that it needs, or set onnx_provider=cpu."
    try:
        session = onnxruntime.InferenceSession(
            path, _options(provider, threads), chain, enable_fallback=0
        )
    except Exception as error:  # its errors share no base class
        raise UserError(f"{failure}: {first_line(error)}. {cure}") from error
    if provider.runtime_name not in session.get_providers():
        raise UserError(f"{failure}, and has printed the cause above. {cure}")
    session.disable_fallback()  # older runtimes ignore the argument
    counts = node_counts(session)
    if counts is not None and not counts[provider.runtime_name]:
        raise UserError(f"{provider.title} can run no part of {path}. Set another onnx_provider.")
    return session
