from pathlib import Path
from runpy import run_path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent

setup(
    name="d3rl",
    version=run_path(str(ROOT / "d3rl" / "_version.py"))["__version__"],
    description="Offline reinforcement learning in PyTorch, with d3rlpy's API",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    packages=find_packages(include=["d3rl", "d3rl.*"]),
    package_data={"d3rl": ["py.typed"]},
    python_requires=">=3.10",
    install_requires=[
        "cattrs>=24.1",
        "click>=8.2",
        "gymnasium>=1.0",
        "h5py>=3.10",
        "numpy>=1.26",
        "optree>=0.14.1",
        "safetensors>=0.4.3",
        "structlog>=24.1",
        "tomli>=2; python_version < '3.11'",
        "torch>=2.11",
        "tqdm>=4.66",
    ],
    extras_require={
        "gym": ["gym>=0.26"],
        "mujoco": ["gymnasium[mujoco]"],
        "dev": [
            "gym>=0.26",
            "hypothesis>=6.100",
            "import-linter>=2.1",
            "mypy>=2.5,<2.6",
            "pandas>=2.1",
            "pytest>=8",
            "pytest-xdist>=3.6",
            "ruff>=0.17,<0.18",
            "types-tqdm",
        ],
    },
    entry_points={"console_scripts": ["d3rl = d3rl.cli:main"]},
)
