PYTHON ?= python3
# The version that the tests and the figures in the docs use. Users get the range in setup.py.
TORCH := torch==2.13.0
# gym-xarm asks for a MuJoCo older than the other simulators allow, but runs on theirs.
XARM := --no-deps gym-xarm==0.1.1 gymnasium-robotics==1.4.2 pettingzoo==1.28.0
BIN := .venv/bin
CORE_TESTS := $(addprefix tests/,algos cli compat dataset datasets dynamics engine metrics \
	models ope optimizers preprocessing test_api.py test_functional.py test_stored_formats.py)

.PHONY: demo test lint docs test-compiled compare check-writers check-install check-oldest \
	check-newest check-crashes check-scope-rl benchmark gpu-bundle check-gpu scores

demo: .venv/.core
	$(BIN)/python examples/demo.py

test: lint docs
	$(BIN)/pytest -n 2 --dist loadgroup -m "not exhaustive"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/mkdocs build --quiet

test-compiled: .venv/.dev
	$(BIN)/pytest -n 2 tests/engine/test_compiled.py tests/export
	$(BIN)/pytest -n 2 -m exhaustive tests/algos tests/engine --ignore tests/engine/test_compiled.py

compare: .venv/.dev .venv-d3rlpy/.ready
	.venv-d3rlpy/bin/python -m tests.comparison.record build/comparison
	.venv-d3rlpy/bin/python -m tests.comparison.api build/comparison
	D3RLPY_RECORDS=build/comparison $(BIN)/pytest -v tests/comparison tests/test_api.py

check-scope-rl: .venv-scope-rl/.ready
	.venv-scope-rl/bin/pytest -v tests/compat/scope_rl_workflows.py

check-writers: .venv/.dev .venv-d3rlpy/.ready .venv-lerobot/.ready
	$(BIN)/pytest -v tests/test_stored_formats.py::test_d3rlpy_reads_a_dump \
		tests/datasets/formats/test_minari_judge.py tests/datasets/formats/test_lerobot_judge.py

check-install: .venv/.dev
	$(BIN)/python -m tests.installs $(TORCH)

# The two ends of the ranges in setup.py. WITH names the interpreter.
check-oldest: WITH ?= python3.10
check-oldest: RESOLUTION := lowest-direct
check-newest: WITH ?= python3.14
check-newest: RESOLUTION := highest
check-oldest check-newest: .venv/.dev
	$(BIN)/uv venv --clear --no-python-downloads --python $(WITH) .venv-$@
	$(BIN)/uv pip install --python .venv-$@ --resolution $(RESOLUTION) --editable ".[test]"
	.venv-$@/bin/pytest -n 2 --dist loadgroup -m "not exhaustive" $(CORE_TESTS)

check-crashes: .venv/.dev
	rm -rf build/crashes
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.crashes build/crashes 100 $(SMALL_DISK)

benchmark: .venv/.core .venv-d3rlpy/.ready .venv-jax/.ready
	$(BIN)/python benchmarks/speed.py --d3rlpy-python .venv-d3rlpy/bin/python \
		--jax-python .venv-jax/bin/python $(ARGS)

gpu-bundle: .venv/.core
	$(BIN)/python benchmarks/gpu.py bundle $(ARGS)

# This takes the machine's own Python and torch, and needs no network.
check-gpu:
	$(PYTHON) benchmarks/gpu.py run $(ARGS)

scores: .venv/.core
	$(BIN)/d3rl sweep reproductions/scores/scores.toml $(ARGS)

.venv/.core: setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet $(TORCH) --editable .
	touch $@

.venv/.dev: .venv/.core
	$(BIN)/pip install --quiet $(TORCH) --editable ".[dev]"
	$(BIN)/pip install --quiet $(XARM)
	touch $@

# d3rlpy pins an old gymnasium, so it cannot share an environment with d3rl.
.venv-d3rlpy/.ready:
	$(PYTHON) -m venv .venv-d3rlpy
	.venv-d3rlpy/bin/pip install --quiet $(TORCH)
	.venv-d3rlpy/bin/pip install --quiet $(TORCH) d3rlpy==2.8.1
	touch $@

# SCOPE-RL comes without its dependencies, since d3rlpy is among them.
.venv-scope-rl/.ready: setup.py
	$(PYTHON) -m venv .venv-scope-rl
	.venv-scope-rl/bin/pip install --quiet $(TORCH)
	.venv-scope-rl/bin/pip install --quiet $(TORCH) --editable ".[gym,plot]" hypothesis pandas pytest \
		scikit-learn seaborn
	.venv-scope-rl/bin/pip install --quiet --no-deps scope-rl==0.2.1 pytorch-revgrad==0.2.0
	touch $@

.venv-jax/.ready:
	$(PYTHON) -m venv .venv-jax
	.venv-jax/bin/pip install --quiet jax==0.10.2 optax==0.2.9
	touch $@

# Only what lerobot needs to read a dataset, without its robots, its policies and its own torch.
.venv-lerobot/.ready:
	$(PYTHON) -m venv .venv-lerobot
	.venv-lerobot/bin/pip install --quiet $(TORCH)
	.venv-lerobot/bin/pip install --quiet $(TORCH) "accelerate>=1.10,<2" "av>=15,<16" \
		"datasets>=4,<5" draccus==0.10.0 "huggingface-hub>=0.34.2,<0.36" imageio jsonlines pillow
	.venv-lerobot/bin/pip install --quiet --no-deps lerobot==0.4.4 torchvision==0.25.0
	touch $@
