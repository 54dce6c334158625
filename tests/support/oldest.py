"""Prints pip's constraints for the oldest version of each package that setup.py allows."""

import re
from pathlib import Path

if __name__ == "__main__":
    text = (Path(__file__).parents[2] / "setup.py").read_text()
    for name, version in re.findall(r'"([\w.-]+)(?:\[[\w,]+\])?>=([\d.]+)', text):
        print(f"{name}=={version}")
