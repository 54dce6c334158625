"""Prints pip's constraints for the oldest version of each package that setup.py allows."""

import re
from pathlib import Path

if __name__ == "__main__":
    text = (Path(__file__).parents[2] / "setup.py").read_text()
    # The first bound of each. A later one belongs to an extra that asks for more, as `cuda` does.
    found = re.findall(r'"([\w.-]+)(?:\[[\w,]+\])?>=([\d.]+)', text)
    for name, version in dict(reversed(found)).items():
        print(f"{name}=={version}")
