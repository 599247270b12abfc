# By default every target runs in .venv, which uv creates on first use.
# To use an environment of your own, name its interpreter: make study PYTHON=python
VENV = .venv
PYTHON = $(VENV)/bin/python
READY = $(if $(filter $(VENV)/bin/python,$(PYTHON)),$(VENV)/.ready)
NOTEBOOKS = $(sort $(wildcard notebooks/*.ipynb))
PYTEST = OMP_NUM_THREADS=1 $(PYTHON) -m pytest -n 2 --dist loadfile

# Otherwise a user's own "python3" kernel can take precedence over the environment's.
export JUPYTER_PREFER_ENV_PATH = 1
# Without cached bytecode, every kernel and subprocess compiles its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: study paper lab test test-quick lint pytest nbval notebooks check-downloads bench pretrain \
  setup torchsort pins
.NOTPARALLEL:

study: $(READY)
	$(PYTHON) -m imfas_core run params/quick.yaml $(ARGS)

paper: $(READY)
	$(PYTHON) -m imfas_core run params/paper.yaml $(ARGS)

# JupyterLab serves the whole checkout, so that the notebooks' links to ../docs work, and renders Markdown.
lab: $(READY)
	$(PYTHON) -m jupyterlab --LabApp.default_url=/lab/tree/notebooks \
	  --LabApp.app_settings_dir="$(CURDIR)/.jupyter" $(ARGS)

test: lint pytest nbval

test-quick: $(READY)
	$(PYTEST) -m "not slow" $(ARGS)

lint: $(READY)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy

pytest: $(READY)
	$(PYTEST) $(ARGS)

# The cache is empty, so that stored outputs are checked against the code and not against cached results.
# Progress bars are disabled, because whether one appears depends on the machine's speed.
nbval: $(READY)
	data_directory=$$(mktemp -d) && trap 'rm -r "$$data_directory"' EXIT && \
	IMFAS_DATA="$$data_directory" TQDM_DISABLE=1 \
	$(PYTEST) --nbval --nbval-current-env --nbval-cell-timeout 600 $(NOTEBOOKS)

# Updates the outputs stored in the notebooks. For one: make notebooks NOTEBOOKS=notebooks/02_halving.ipynb
notebooks: $(READY)
	$(PYTHON) -m imfas_study.runner.refresh $(NOTEBOOKS)

# The only tests that use the network. They download every benchmark's files again.
check-downloads: $(READY)
	$(PYTHON) -m pytest tests/support/download_hosts.py $(ARGS)

bench: $(READY)
	$(PYTHON) benchmarks/speed.py $(ARGS)

pretrain: $(READY)
	$(PYTHON) -m imfas_study.pretraining $(ARGS)

# Set-up

UV_VERSION = 0.14.1
UV = .uv/$(UV_VERSION)/bin/uv
UV_INSTALL = $(UV) pip install --system-certs --quiet --python $(PYTHON) --constraints constraints.txt
PYTHON_VERSION = $(shell cat .python-version)

setup: $(READY)

# Any python3 can install uv. It runs outside the checkout, where pyenv does not apply .python-version.
.uv/%/bin/uv:
	cd / && python3 -m venv --clear "$(CURDIR)/.uv/$*"
	.uv/$*/bin/python -m pip install --quiet --disable-pip-version-check uv==$*

# uv downloads Python if the machine lacks this version. An existing .venv of this version is kept.
# Bytecode is compiled on one core while torchsort builds on another.
$(VENV)/.ready: pyproject.toml constraints.txt .python-version | $(UV)
	@echo "Setting up $(VENV). The first time, this takes a few minutes."
	$(PYTHON) --version 2>/dev/null | grep -qF " $(PYTHON_VERSION)." || $(UV) venv --system-certs --clear $(VENV)
	$(UV_INSTALL) --editable '.[dask,dev,lab,ray,yahpo]'
	$(PYTHON) -m compileall -qq -x '/tests/|/transformers/models/' $(VENV)/lib/*/site-packages >/dev/null 2>&1 & \
	$(MAKE) --no-print-directory torchsort; wait
	touch $@

# torchsort has no wheels. If nvcc is on PATH, it tries to build its CUDA extension, and fails.
# In an environment of your own, it builds against the torch that is installed there.
torchsort: | $(UV)
	@echo "Installing torchsort."
	@PATH=$$(IFS=:; for directory in $$PATH; do test -x "$$directory/nvcc" || printf '%s:' "$$directory"; done); \
	$(PYTHON) -c 'import torchsort' 2>/dev/null || PATH=$${PATH%:} CFLAGS='-O2 -g0' CXXFLAGS='-O2 -g0' \
	  $(UV_INSTALL) --reinstall-package torchsort $(if $(READY),,--no-deps --no-build-isolation --no-cache) torchsort \
	  || echo "torchsort could not be built. The soft rank will run on SciPy."

# Updates constraints.txt after a change to pyproject.toml. For the latest releases: make pins ARGS=--upgrade
pins: | $(UV)
	$(UV) pip compile --system-certs --quiet --universal --all-extras --no-annotate \
	  --custom-compile-command "make pins" --output-file constraints.txt pyproject.toml $(ARGS)
