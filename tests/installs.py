"""Install the committed d3rl as users do, each time into a new environment, and train with it.

python -m tests.installs [TORCH_REQUIREMENT]
"""

import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from d3rl import __version__

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
TRAIN = "train discrete_cql cartpole --steps 500 --set compile_graph=true --out run --json"


def run(*command, folder):
    environment = ENVIRONMENT | {"D3RL_CACHE": str(folder / "cache")}
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)


def check(source, folder, torch):
    venv.create(folder, with_pip=True)
    pip, d3rl = (folder / "bin" / name for name in ("pip", "d3rl"))
    run(pip, "install", "--quiet", "--no-compile", *torch, source, folder=folder)
    assert any(folder.glob("lib/*/site-packages/d3rl/py.typed"))
    assert __version__ in run(d3rl, "--version", folder=folder)
    assert json.loads(run(d3rl, *TRAIN.split(), folder=folder))["steps"] == 500
    assert any(folder.glob("cache/compiled/*.so"))  # it needs the C++ files
    run(d3rl, "report", "run", folder=folder)  # it needs the page's templates
    assert (folder / "report.html").exists()


def main(*torch):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        run("git", "clone", "--quiet", ROOT, "clone", folder=folder)
        run(sys.executable, "-m", "build", "--outdir", "dist", "clone", folder=folder)
        (wheel,), (sdist,) = (folder.glob(f"dist/*{suffix}") for suffix in (".whl", ".tar.gz"))
        for name, source in {"wheel": wheel, "sdist": sdist, "git": f"git+{ROOT.as_uri()}"}.items():
            check(source, folder / name, torch)
            print(f"From the {name}, it trains.", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
