"""Prints the packages that a bundle's metadata lists, as arguments for pip."""

import json
import sys
from pathlib import Path

metadata = json.loads(Path(sys.argv[1]).read_bytes())
core = {"monai": "monai_version", "torch": "pytorch_version", "numpy": "numpy_version"}
versions = {name: metadata[key] for name, key in core.items()} | metadata["required_packages_version"]
print(*(f"{name}=={version}" for name, version in versions.items()))
