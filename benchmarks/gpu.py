"""The CUDA tests and the speed benchmark, on a GPU machine that has torch but no network.

`bundle` runs on a machine with a network, and downloads the other packages into build/gpu. Copy
the checkout with that folder to the GPU machine, and call `run` there. It installs nothing outside
a temporary folder.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUNDLE = ROOT / "build" / "gpu"
FOR_TESTS = ["hypothesis", "pytest", "pytest-xdist"]
FOR_D3RLPY = ["colorama", "dataclasses-json", "gym-notices", "gymnasium==1.0.0", "scikit-learn"]
# Only these, since other test files import packages that the bundle lacks.
CUDA_TESTS = [f"tests/engine/test_{name}.py" for name in ("compiled", "cuda", "population")]
PLATFORMS = [f"--platform=manylinux{v}_x86_64" for v in ("2014", "_2_17", "_2_27", "_2_28")]


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments)], check=True)


def name_of(text):
    """Return the package's name in a requirement, a line of `pip freeze` or a wheel's name."""
    return re.split(r"-\d|[^\w.-]", text)[0].lower().replace("_", "-").replace(".", "-")


def bundle(options):
    shutil.rmtree(BUNDLE, ignore_errors=True)
    needed = [r for r in metadata.requires("d3rl") if "extra ==" not in r and name_of(r) != "torch"]
    target = ["--only-binary=:all:", f"--python-version={options.python}", *PLATFORMS]
    pip("download", *target, "--dest", BUNDLE / "d3rl", *needed, *FOR_TESTS)
    pip("download", *target, "--dest", BUNDLE / "d3rlpy", *FOR_D3RLPY)
    pip("wheel", "--no-deps", "--wheel-dir", BUNDLE / "d3rlpy", "d3rlpy==2.8.1", "gym==0.26.2")
    present = {*map(name_of, options.installed.read_text().split())} if options.installed else set()
    for library, wheels in missing(present).items():
        for wheel in {*(BUNDLE / library).iterdir()} - {*wheels}:
            wheel.unlink()
    print(f"{BUNDLE} has {sum(w.stat().st_size for w in BUNDLE.glob('*/*')) / 2**20:.0f} MiB.")


def missing(present):
    """Return each library's wheels beyond ``present``. d3rlpy also sees those of d3rl."""
    ours = [w for w in (BUNDLE / "d3rl").iterdir() if name_of(w.name) not in present]
    shared = (present | {name_of(wheel.name) for wheel in ours}) - {"gymnasium"}
    theirs = [w for w in (BUNDLE / "d3rlpy").iterdir() if name_of(w.name) not in shared]
    return {"d3rl": ours, "d3rlpy": theirs}


def run(options):
    started, present = time.monotonic(), {name_of(d.name) for d in metadata.distributions()}
    with tempfile.TemporaryDirectory() as folder:
        for library, wheels in missing(present).items():
            if wheels:
                pip(
                    "install", "--no-index", "--no-deps", "--target", Path(folder, library), *wheels
                )
        path = os.pathsep.join([str(ROOT), f"{folder}/d3rl"])
        rival = Path(folder, "python")
        command = ["env", f"PYTHONPATH={folder}/d3rlpy{os.pathsep}{path}", sys.executable]
        rival.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        rival.chmod(0o755)

        cores = min(len(os.sched_getaffinity(0)), 8)
        speed = ["benchmarks/speed.py", f"--d3rlpy-python={rival}", f"--device={options.device}"]
        speed += ["--rounds=3", f"--threads={cores}"]
        stages = [
            ["-m", "pytest", "-q", f"-n{cores}", "-m", "cuda and not exhaustive", *CUDA_TESTS],
            [*speed, "--only=steps", "--algorithms", "IQL", "TD3PlusBC"],
            [*speed, "--only=populations", "--algorithms=IQL"],
        ]
        environment = os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}
        statuses = [
            subprocess.call([sys.executable, *s], cwd=ROOT, env=environment) for s in stages
        ]
    print(f"\nThat took {time.monotonic() - started:.0f} s. The exit statuses were {statuses}.")
    sys.exit(any(statuses))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    prepare, measure = commands.add_parser("bundle"), commands.add_parser("run")
    prepare.add_argument("--python", default="3.12", help="the version on the GPU machine")
    prepare.add_argument("--installed", type=Path, help="its `pip freeze`, to leave those out")
    measure.add_argument("--device", default="cuda")
    prepare.set_defaults(command=bundle)
    measure.set_defaults(command=run)
    options = parser.parse_args()
    options.command(options)


if __name__ == "__main__":
    main()
