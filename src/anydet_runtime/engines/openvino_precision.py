"""Keeping some nodes of an OpenVINO model in float32 while the rest runs in 16 bits.

Python has no call that sets the attribute for this. OpenVINO's reader takes it from the XML.
"""

from pathlib import Path
from xml.etree.ElementTree import SubElement, parse, tostring

_KEEP_FLOAT32 = {"name": "DisablePrecisionConversion", "version": "0", "value": "dynamic:f16,bf16"}


def with_float32_layers(path: Path, names: set[str]) -> bytes:
    """The XML at `path`, with the layers of those `names` marked as never to be rounded."""
    root = parse(path).getroot()
    for layer in root.iterfind("layers/layer"):
        if layer.get("name") in names:
            info = layer.find("rt_info")
            info = SubElement(layer, "rt_info") if info is None else info
            SubElement(info, "attribute", _KEEP_FLOAT32)
    return tostring(root)
