from pathlib import Path
from runpy import run_path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent

HEADLESS_OPENCV = "opencv-python-headless>=4.8"
VIDEO = ["av>=14,<20", "pillow>=10"]
EXTRAS = {
    "atari": ["ale-py>=0.10", HEADLESS_OPENCV],
    "export": ["onnx>=1.17", "onnxruntime>=1.20", "onnxscript>=0.7"],
    "gym": ["gym>=0.26"],
    "hub": ["huggingface-hub>=1"],
    "mujoco": ["gymnasium[mujoco]"],
    "notebook": ["ipython>=8", "pyvirtualdisplay>=3"],
    "ogbench": ["ogbench>=1.2"],
    "pandas": ["pandas>=2.1"],
    "plot": ["matplotlib>=3.8"],
    "pretrained": ["transformers>=5,<6"],
    # gym-aloha caps mujoco. Without the caps here, pip would download each newer dm-control first.
    "robots": [
        *VIDEO,
        "dm-control>=1.0.15,<=1.0.41",
        "gym-aloha>=0.1.5,<0.2",
        "gym-pusht>=0.1.8,<0.2",
        "huggingface-hub>=1",
        "mujoco>=3,<3.9",
    ],
    "ray": ["ray>=2.40"],
    "serve": ["flask>=3.1", "waitress>=3.0.1"],
    "tensorboard": ["tensorboard>=2.16"],
    "video": VIDEO,
    "wandb": ["wandb>=0.19.10"],
}
TEST = [
    *(
        package
        for name in ("export", "gym", "hub", "plot", "serve", "video")
        for package in EXTRAS[name]
    ),
    "ale-py>=0.10",
    "hypothesis>=6.100",
    "openpyxl>=3.1",
    "pandas>=2.1",
    "polars>=1",
    "pytest>=8",
    "pytest-xdist>=3.6",
]
DEV = [
    *TEST,
    # gym-pusht brings pygame, and the full OpenCV, which has the same files as the headless one.
    *sorted({package for packages in EXTRAS.values() for package in packages} - {HEADLESS_OPENCV}),
    "build>=1.2",
    "import-linter>=2.7",
    "minari[hdf5]>=0.5.4",
    "mkdocs>=1.6,<2",
    "mkdocs-material>=9.5",
    "mkdocstrings[python]>=0.27",
    "mypy>=2.5,<2.6",
    "playwright>=1.45",
    "pre-commit>=4",
    "ruff>=0.17,<0.18",
    "scipy-stubs",
    "types-tqdm",
    "uv>=0.8",
    "zarr>=2.18",
]

setup(
    name="d3rl",
    version=run_path(str(ROOT / "d3rl" / "core" / "version.py"))["__version__"],
    description="Offline reinforcement learning in PyTorch, with d3rlpy's API",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    packages=find_packages(include=["d3rl", "d3rl.*"]),
    package_data={
        "d3rl": ["py.typed"],
        "d3rl.engine.backends.native": ["*.cpp", "*.h"],
        "d3rl.learning": ["templates/*"],
        "d3rl.ope.report.page": ["templates/*"],
    },
    python_requires=">=3.10",
    install_requires=[
        "cattrs>=24.1",
        "chardet>=7.8",
        "click>=8.2",
        "filelock>=3.13",
        "gymnasium>=1.1",
        "h5py>=3.10",
        "jinja2>=3.1",
        "numpy>=1.26",
        "optree>=0.14.1",
        "pyarrow>=16",
        "python-calamine>=0.4,<0.13",
        "ruamel.yaml>=0.18",
        "safetensors>=0.5",
        "scipy>=1.11",
        "structlog>=24.1",
        "tomli>=2; python_version < '3.11'",
        "torch>=2.11",
        "tqdm>=4.66",
    ],
    extras_require=EXTRAS | {"test": TEST, "dev": DEV},
    entry_points={"console_scripts": ["d3rl = d3rl.cli:main"]},
)
