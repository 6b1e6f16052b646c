PYTHON ?= python3
ENV ?= .env
BIN = $(ENV)/bin
# uv finds or downloads the interpreter that .python-version names, whatever PYTHON is.
UV = .bootstrap/bin/uv --quiet
PYTEST = pytest --numprocesses 2 --dist loadfile
# An environment stays of its kind until CUDA=1 or CUDA=0 asks for the other.
CUDA ?= $(if $(wildcard $(ENV)/.ready-cuda),1,0)
KIND = $(if $(filter-out 0,$(CUDA)),-cuda)
# uv installs no bytecode, and without a cache each subprocess of a test takes twice as long to start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo distilled-model env lint model test test-gpu test-torch test-wheel

# The light package, on rendered sample eyes.
demo: .venv/.ready
	test -d output/samples || .venv/bin/irisrcnn render -o output/samples
	.venv/bin/irisrcnn segment output/samples/images -o output/demo --overlay --normalize

# The full environment, with detectron2. CUDA=1 takes the CUDA builds.
env: $(ENV)/.ready$(KIND)

test: lint test-wheel test-torch

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests that need no torch, on the built wheel in a bare environment: what users install. The
# import mode keeps the clone off sys.path.
test-wheel: .bootstrap/.ready
	rm -rf .wheel build
	$(UV) venv .wheel
	$(UV) build --wheel --out-dir .wheel/dist
	$(UV) pip install --python .wheel "$$(echo .wheel/dist/*.whl)[demo,test]"
	IRISRCNN_WHEEL=$$(echo .wheel/dist/*.whl) PYTHONSAFEPATH=1 .wheel/bin/$(PYTEST) --import-mode=importlib -m "not torch"

test-torch: env
	$(BIN)/$(PYTEST) -m torch

# The checks of the CUDA paths. They need `make env CUDA=1` and onnxruntime-gpu.
test-gpu: env
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'PyTorch finds no CUDA device'"
	$(BIN)/pytest tests/gpu

# The bundled model, in three rounds of labelling and training. Run it again to resume.
model: env
	mkdir -p output/release
	git archive f9072dd:irisrcnn/models compact.onnx compact.pth | tar -x -C output/release
	$(BIN)/python tools/label_eyes.py --model output/release/compact.onnx -o output/labels/mrl_1
	$(BIN)/python tools/train_net.py --config-file configs/bundled_1.yaml --resume
	$(BIN)/python tools/label_eyes.py --model output/bundled_1 -o output/labels/mrl_2
	$(BIN)/python tools/train_net.py --config-file configs/bundled_2.yaml --resume
	$(BIN)/python tools/label_eyes.py --model output/bundled_2 -o output/labels/mrl_3
	$(BIN)/python tools/train_net.py --config-file configs/bundled_3.yaml --resume

# The bundled model trained further on a teacher's labels. It needs a GPU. Run it again to resume.
distilled-model: env
	$(BIN)/python -m tools.distillation

.bootstrap/.ready:
	$(PYTHON) -m venv --clear .bootstrap
	.bootstrap/bin/pip install --quiet --disable-pip-version-check uv
	touch $@

.venv/.ready: pyproject.toml .python-version | .bootstrap/.ready
	$(UV) venv --clear .venv
	$(UV) pip install --python .venv --editable .
	touch $@

$(ENV)/.ready$(KIND): environment.yml pyproject.toml | .bootstrap/.ready
	$(UV) run --no-project --isolated --with py-rattler,pyyaml,uv tools/create_env.py $(ENV) $(if $(KIND),--cuda)
	rm -f $(ENV)/.ready $(ENV)/.ready-cuda
	touch $@
