import itertools
import re
from pathlib import Path

from setuptools import setup

# Users keep their own envs/ and scripts/, so these three folders install inside the package.
MAPPED = {f"drqv2.{name}": name for name in ("envs", "replay", "scripts")}
PACKAGES = [
    ".".join(("drqv2", *path.parent.parts[folder == "drqv2" :]))
    for folder in ("drqv2", *MAPPED.values())
    for path in sorted(Path(folder).rglob("__init__.py"))
]
# Reverb's last release decides these. pip would pick a Haiku that fails on that JAX. On other
# platforms the extra is empty, and a run says why.
REVERB = (
    "dm-reverb[tensorflow]==0.14.0",
    "dm-haiku==0.0.13",
    "jax==0.4.34",
    "optax==0.2.5",
    "pyarrow<26",  # Later ones install beside NumPy 1, but then fail to load, and Ray with them.
)
HAS_REVERB = "python_version == '3.11' and sys_platform == 'linux' and platform_machine == 'x86_64'"
TESTED = {  # The extras that every run of the tests needs.
    "gymnasium": ["gymnasium>=1,<2"],
    "hdf5": ["h5py>=3.10,<4"],
    "lerobot": ["pyarrow>=21"],
    "onnx": ["onnx>=1.14,<2"],
    "pretrained": ["huggingface_hub>=0.20", "safetensors>=0.4,<1"],
    "ray": ["ray>=2.61,<3"],
    "rlax": ["rlax>=0.1.7,<0.2"],  # An extra, since it brings a nightly TensorFlow Probability.
    "rlds": ["tfrecord>=1.14.5,<2"],
    "wandb": ["wandb>=0.20,<1"],
}
TESTED_WITH = ("mo-gymnasium", "onnxruntime", "optuna", "pygame-ce")
CHECKS = ("build", "mkdocs<2", "mypy", "pytest", "pytest-xdist", "ruff", "tensorboard")

setup(
    name="drqv2",
    version=re.findall(r'__version__ = "(.+)"', Path("drqv2/__init__.py").read_text())[0],
    description="DrQ-v2 in JAX: continuous control from pixels",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11,<3.13",  # dm_control cannot be installed on 3.13.
    packages=PACKAGES,
    package_dir={"drqv2": "drqv2", **MAPPED},
    package_data={
        "drqv2": ["py.typed"],
        "drqv2.analysis.published": ["*.csv", "*.md", "LICENSE.*"],
        "drqv2.pretrained": ["*/config.json", "*/checkpoints/*.npz"],
        "drqv2.envs.rendering": ["native/*.h"],
        "drqv2.kernels": ["native/*.h", "native/freestanding/*.h"],
    },
    entry_points={"console_scripts": ["drqv2 = drqv2.scripts.cli:run"]},
    install_requires=[
        "absl-py>=2.1,<3",
        "dm-control>=1.0.54,<2",
        "dm-env>=1.6,<3",
        "dm-haiku>=0.0.13,<0.1",
        "imageio>=2.34,<3",
        "imageio-ffmpeg>=0.6,<1",  # Earlier ones cannot read the AV1 of LeRobot's videos.
        "jax>=0.4.34,<0.13",
        "matplotlib>=3.8,<4",
        "mujoco>=4.2,<5",
        "mujoco-warp>=4.2,<5",
        "numpy>=1.26,<3",
        "optax>=0.2.5,<0.3",
        "pillow>=10,<14",
        "ruamel.yaml>=0.18,<1",
        "tensorboardX>=2.6,<3",
        "tqdm>=4.66,<5",
        "warp-lang>=1.20.1,<2",
        "zstandard>=0.23,<1",
    ],
    extras_require={
        "benchmark": ["torch>=2.4,<3"],
        "cuda": ["jax[cuda13]>=0.7"],  # As PyTorch and Warp have it. Two cuDNNs share one folder.
        "cuda12": ["jax[cuda12]"],
        "dev": [*CHECKS, *itertools.chain(*TESTED.values()), *TESTED_WITH],
        # Earlier ones lose long episodes. It is not in `dev`, since Reverb cannot have its NumPy 2.
        "minari": ["minari[arrow,hdf5]>=0.6,<1", "pyarrow>=21"],
        "peers": ["sbx-rl>=0.28,<1", "stable-baselines3>=2.9,<3"],
        "reverb": [f"{requirement}; {HAS_REVERB}" for requirement in REVERB],
        **TESTED,
    },
)
