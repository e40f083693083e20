# Each target does its own set-up, in .venv and build.

PYTHON ?= python3
ARGS ?=

BIN := .venv/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
EMULATOR := build/emulator
HIPRTC := build/hiprtc
BENCH := build/bench
PARITY := build/parity
LOWEST := build/lowest

# The extra for this machine's GPU, if it has one. `make test GPU=` ignores the GPU.
CUDA_VERSION := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA.* Version: *\([0-9]*\).*/\1/p')
ifneq ($(CUDA_VERSION),)
GPU ?= $(if $(filter 12,$(CUDA_VERSION)),cuda12,cuda13)
else ifneq ($(and $(wildcard /dev/kfd),$(shell command -v hipcc)),)
GPU ?= rocm
endif
# CuPy compiles at run time and convolutions call BLAS, so these are needed beside a bare driver.
TOOLKIT_cuda12 := "cuda-toolkit[cublas,cudart,nvrtc]==12.*"
TOOLKIT_cuda13 := "cuda-toolkit[cublas,cudart,nvrtc]==13.0.*"
# For gpu-report. The wheels of 12 and of 13.0 cannot start a program.
SANITIZER_cuda13 := "nvidia-cuda-sanitizer-api>=13.5,<14"
FOR_GPU := $(if $(GPU),.venv/installed-$(GPU))
# torch brings a CUDA 13 toolkit of its own.
BESIDE_TORCH := $(if $(GPU),".[$(GPU)]") $(if $(filter cuda12,$(GPU)),$(TOOLKIT_cuda12))
CAN_EMULATE := $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m))
ON_A_GPU := $(if $(GPU),,$(if $(CAN_EMULATE),tests/emulator/run))
PYTEST := $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal

.PHONY: help demo yolo two-stage register detect train tiles test optimised parity properties installs lowest lint docs kernels audit bench plots launches gpu-report emulator hiprtc clean

help: ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/make \1: \2/p' Makefile

demo: .venv/installed-examples $(FOR_GPU) ## find, crop and warp the coins in a photograph
	$(BIN)/python examples/coins.py --output build/coins.png $(ARGS)

yolo: .venv/installed-examples $(FOR_GPU) ## turn a YOLO-shaped head into drawn detections
	$(BIN)/python examples/yolo.py --output build/yolo.png $(ARGS)

two-stage: .venv/installed-examples $(FOR_GPU) ## propose, crop and turn regions of a photograph
	$(BIN)/python examples/two_stage.py --output build/two_stage.png $(ARGS)

register: .venv/installed-examples $(FOR_GPU) ## register two photographs by gradient descent
	$(BIN)/python examples/register.py --output build/register.png $(ARGS)

detect: .venv/installed-detect $(FOR_GPU) ## find objects with DETR (downloads 167 MB)
	$(BIN)/python examples/detect.py --output build/detect.png $(ARGS)

train: .venv/installed-examples .venv/installed-jax ## train a small network in JAX, through roi_align
	$(BIN)/python examples/train.py $(ARGS)

tiles: .venv/installed-tiles ## detect over the tiles of a huge image, on a Dask cluster
	$(BIN)/python examples/tiles.py --output build/tiles.npy $(ARGS)

test: .venv/installed-dev $(FOR_GPU) hiprtc ## test both backends, on a GPU or else emulated
ifneq ($(GPU),)
	CUVISION_REQUIRE_GPU=1 $(PYTEST) $(ARGS)
	$(if $(CAN_EMULATE),tests/emulator/run $(PYTEST) -m emulator)
else
	$(if $(CAN_EMULATE),tests/emulator/run) $(PYTEST) $(ARGS)
endif

optimised: .venv/installed-dev ## test every op on the CPU, compiled as it is for users
	NUMBA_OPT=3 NUMBA_BOUNDSCHECK=0 $(PYTEST) tests/test_properties.py -m "not gpu" $(ARGS)

parity: $(PARITY)/installed ## test beside torch, torchvision and TensorFlow (installs them)
	$(ON_A_GPU) $(PARITY)/bin/python -m pytest \
		tests/test_frameworks.py tests/test_parity.py $(ARGS)

properties: .venv/installed-dev $(FOR_GPU) ## the long share of the property tests, on every dtype
	$(ON_A_GPU) $(PYTEST) tests/test_properties.py --seeds 40 $(ARGS)

installs: .venv/installed-dev ## install a wheel, an sdist and the last commit, and run each
	$(PYTEST) tests/test_installs.py --download $(ARGS)

lowest: $(LOWEST)/installed ## test the CPU on the oldest Python, NumPy and numba that are declared
	$(LOWEST)/bin/python -m pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal \
		--ignore=tests/test_kernels_compile.py --ignore=tests/test_audit.py -m "not gpu" $(ARGS)

lint: .venv/installed-dev ## run ruff and mypy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/installed-dev ## build the manual into build/site; a warning fails it
	$(BIN)/mkdocs build

kernels: .venv/installed-dev hiprtc ## compile every variant of every kernel, for CUDA and ROCm
	$(PYTEST) tests/test_kernels_compile.py tests/test_audit.py -m "not emulator" --all-variants $(ARGS)

audit: .venv/installed-dev hiprtc ## write the tables of docs/gpu.md anew
	tests/emulator/run python -m tests.audit

launches: .venv/installed-dev ## time the host's share of a GPU call, under the emulator
	tests/emulator/run python -m benchmarks.launches $(ARGS)

gpu-report: $(BENCH)/installed ## check and time a GPU, into build/gpu-report.md (installs torch)
	$(BENCH)/bin/python -m pip install --quiet --editable ".[dev]" $(SANITIZER_$(GPU))
	$(ON_A_GPU) $(BENCH)/bin/python -m benchmarks.gpu_report --output build/gpu-report.md $(ARGS)

bench: $(BENCH)/installed ## time the ops beside their peers (installs torch)
	$(BENCH)/bin/python -m benchmarks $(ARGS)

plots: $(BENCH)/installed ## draw how time grows with boxes, regions and threads, into docs
	$(BENCH)/bin/python -m benchmarks.growth docs/growth.svg

clean: ## remove all that the other targets made
	rm -rf .venv build

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml | $(BIN)/python
	@echo "Installing cuvision[$*] in .venv"
	$(PIP) install --editable ".[$*]" $(TOOLKIT_$*)
	@touch $@

$(BENCH)/installed: pyproject.toml
	$(PYTHON) -m venv $(BENCH)
	$(BENCH)/bin/python -m pip install --editable ".[bench]" $(BESIDE_TORCH)
	$(BENCH)/bin/python -m pip install --no-deps openvino
	@touch $@

$(PARITY)/installed: pyproject.toml
	$(PYTHON) -m venv $(PARITY)
	$(PARITY)/bin/python -m pip install --editable ".[parity]" $(BESIDE_TORCH)
	@touch $@

$(LOWEST)/installed: pyproject.toml
	python$(shell sed -n 's/^requires-python = ">=\(.*\)"/\1/p' $<) -m venv $(LOWEST)
	$(LOWEST)/bin/python -m pip install --editable ".[dev]" \
		$(shell sed -n '/^dependencies/{s/.*\[//;s/[],]//g;s/>=/==/g;p;}' $<)
	@touch $@

emulator: $(EMULATOR)/lib/libamdhip64.so.7

$(EMULATOR)/installed: tests/emulator/requirements.txt | .venv/installed-dev
	@echo "Installing the emulator's CuPy in $(EMULATOR)"
	rm -rf $(EMULATOR)/packages
	$(PIP) install --no-deps --target $(EMULATOR)/packages --requirement $<
	@touch $@

$(EMULATOR)/lib/libamdhip64.so.7: $(EMULATOR)/installed tests/emulator/build.py \
		tests/emulator/include/launch.h $(wildcard tests/emulator/runtime/*)
	$(BIN)/python tests/emulator/build.py $(EMULATOR)

# Where hipRTC cannot be installed, its tests say so and skip. In CI they fail.
hiprtc: | .venv/installed-dev
	@test -f $(HIPRTC)/installed || $(MAKE) --no-print-directory $(HIPRTC)/installed \
		|| echo "hipRTC is not installed: that takes micromamba, on Linux x86-64"

# The compiler is ROCm 6.3's, with the stricter header of ROCm 7, which CuPy 14 targets.
$(HIPRTC)/installed:
	@command -v micromamba >/dev/null
	rm -rf $(HIPRTC)
	micromamba create --quiet --yes --prefix $(CURDIR)/$(HIPRTC) --channel conda-forge hip-runtime-amd=6.3.3
	$(PIP) install --no-deps --target $(HIPRTC)/wheel "rocm-llvm-python==7.2.*"
	mv $(HIPRTC)/wheel/rocm/amd_comgr/hiprtc_runtime.h $(HIPRTC)
	rm -rf $(HIPRTC)/wheel
	@touch $@
