"""What `anydet export fp16=true` costs an ONNX model in score. It takes the keys of `export`.

python benchmarks/half_precision.py checkpoint=RUN [data.root=FOLDER] [onnx_provider=cuda]

ONNX Runtime computes in float32 on a CPU. So the model is also scored with every float16 tensor
rounded, which is the arithmetic of a GPU.
"""

import sys
import tempfile
from pathlib import Path

import onnx

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.half_precision import half_tensors, write_rounding

import anydet
from anydet_runtime.engines.geometry import LAYERS


def main(keys: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        keys = [*keys, "tracking.enabled=false"]
        export = anydet.export([*keys, "fp16=true", f"output_dir={scratch}/export"])
        rounding = write_rounding(export.model, Path(scratch) / "model.onnx")
        own = [key for key in keys if key.startswith(("data", "tracking."))]
        own += [f"checkpoint={rounding}", "onnx_provider=cpu", "report=false"]
        forms = {name: export.metrics[name] for name in ("checkpoint", "fp32", "fp16")}
        forms["fp16, rounded"] = anydet.evaluate([*own, f"output_dir={scratch}/scores"]).metrics
        half = half_tensors(graph := onnx.load(export.model))
    layers = [node.output[0] in half for node in graph.graph.node if node.op_type in LAYERS]
    print(f"\n{sum(layers)} of {len(layers)} layers compute in float16")
    for score in (name for name in forms["fp16"] if name.startswith("val/")):
        print(score, *(f"{name}: {form[score]:.4f}" for name, form in forms.items()), sep="   ")


if __name__ == "__main__":
    main(sys.argv[1:])
