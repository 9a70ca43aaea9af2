"""ONNX Runtime's execution providers, and the options that keep each of them in float32."""

from dataclasses import dataclass, field

from ..errors import UserError, suggestion


@dataclass(frozen=True)
class Provider:
    """One of ONNX Runtime's execution providers."""

    title: str
    runtime_name: str
    package: str  # the build of ONNX Runtime that has it
    options: dict[str, str] = field(default_factory=dict)
    fp16_option: str | None = None  # it applies to the whole graph


CPU = Provider("the CPU", "CPUExecutionProvider", "onnxruntime")
CUDA = Provider(
    "CUDA",
    "CUDAExecutionProvider",
    "onnxruntime-gpu",
    # An exhaustive search would start again for each new number of masks.
    {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"},
)
TENSORRT = Provider(
    "TensorRT",
    "TensorrtExecutionProvider",
    "onnxruntime-gpu",
    # ONNX Runtime's maintainers advise leaving these to CUDA.
    {"trt_op_types_to_exclude": "NonMaxSuppression,NonZero,RoiAlign"},
    "trt_fp16_enable",
)
MIGRAPHX = Provider(
    "MIGraphX",
    "MIGraphXExecutionProvider",
    "onnxruntime-migraphx",
    fp16_option="migraphx_fp16_enable",
)
DIRECTML = Provider("DirectML", "DmlExecutionProvider", "onnxruntime-directml")
COREML = Provider(
    "CoreML",
    "CoreMLExecutionProvider",
    "onnxruntime",
    # The default format runs in fp16 on the GPU, and the Neural Engine has nothing else.
    {"ModelFormat": "MLProgram", "MLComputeUnits": "CPUAndGPU", "RequireStaticInputShapes": "1"},
)

PROVIDERS = {
    "cpu": CPU,
    "cuda": CUDA,
    "tensorrt": TENSORRT,
    "migraphx": MIGRAPHX,
    "directml": DIRECTML,
    "coreml": COREML,
}
# The others compile the graph at each start, which can take minutes.
AUTOMATIC = (CUDA, DIRECTML)
_OF_ACCELERATORS = {"rocm": MIGRAPHX, "mps": COREML}


def provider_named(name: str) -> Provider:
    """`name` is a provider's, or that of the accelerator which it drives."""
    if provider := (PROVIDERS | _OF_ACCELERATORS).get(name):
        return provider
    raise UserError(
        f"ONNX Runtime has no provider for {name}.{suggestion(name, PROVIDERS)} Set onnx_provider "
        f"to one of {', '.join(PROVIDERS)}; or use the checkpoint, or format=openvino."
    )
