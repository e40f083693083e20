# Each target does its own set-up: in .venv, in build, and in a cache that checkouts share.

VENV ?= .venv
PYTHON ?= python3
ARGS ?=

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
BENCH := build/bench
PARITY ?= build/parity
LOWEST := build/lowest

# What is in the cache is named after all that goes into it, so it is never stale.
CACHE := $(or $(CUVISION_DEV_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/cuvision-dev)
digest = $(shell { $(1); } 2>/dev/null | cksum | cut -d ' ' -f 1)
CUPY := $(CACHE)/cupy-$(call digest,$(PYTHON) --version; cat tests/emulator/requirements.txt)
EMULATOR_SOURCES := $(addprefix tests/emulator/,requirements.txt build.py include/launch.h runtime/*)
EMULATOR := $(CACHE)/emulator-$(call digest,$(or $(EMULATOR_CXX),g++) --version; cat $(EMULATOR_SOURCES))
# The compiler is ROCm 6.3's, with the stricter header of ROCm 7, which CuPy 14 targets.
HIPRTC_VERSION := 6.3.3
HIP_HEADER_VERSION := 7.2
HIPRTC := $(CACHE)/hiprtc-$(HIPRTC_VERSION)-$(HIP_HEADER_VERSION)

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
FOR_GPU := $(if $(GPU),$(VENV)/installed-$(GPU))
# torch brings a CUDA 13 toolkit of its own.
BESIDE_TORCH := $(if $(GPU),".[$(GPU)]") $(if $(filter cuda12,$(GPU)),$(TOOLKIT_cuda12))
CAN_EMULATE := $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m))
ON_A_GPU := $(if $(GPU),,$(if $(CAN_EMULATE),tests/emulator/run))
IN_PARALLEL := --numprocesses=auto --maxprocesses=8 --dist=worksteal
PYTEST := $(BIN)/python -m pytest $(IN_PARALLEL)
WITH_TORCH := $(addprefix tests/interop/test_,frameworks.py parity.py torch_ops.py torch_training.py)

.PHONY: help demo yolo segment two-stage register detect train tiles test optimised parity properties installs lowest lint docs kernels audit bench figures adapters plots launches gpu-report emulator hiprtc clean clean-cache ci

help: ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/make \1: \2/p' Makefile

demo: $(VENV)/installed-examples $(FOR_GPU) ## find, crop and warp the coins in a photograph
	$(BIN)/python examples/coins.py --output build/coins.png $(ARGS)

yolo: $(VENV)/installed-examples $(FOR_GPU) ## turn a YOLO-shaped head into drawn detections
	$(BIN)/python examples/yolo.py --output build/yolo.png $(ARGS)

segment: $(VENV)/installed-examples $(FOR_GPU) ## draw masks and keypoints, and write COCO results
	$(BIN)/python examples/segment.py --output build/segment.png $(ARGS)

two-stage: $(VENV)/installed-examples $(FOR_GPU) ## propose, crop and turn regions of a photograph
	$(BIN)/python examples/two_stage.py --output build/two_stage.png $(ARGS)

register: $(VENV)/installed-examples $(FOR_GPU) ## register two photographs by gradient descent
	$(BIN)/python examples/register.py --output build/register.png $(ARGS)

detect: $(VENV)/installed-detect $(FOR_GPU) ## find objects with DETR (downloads 167 MB)
	$(BIN)/python examples/detect.py --output build/detect.png $(ARGS)

train: $(VENV)/installed-examples $(VENV)/installed-jax ## train an oriented-box detector in JAX
	$(BIN)/python examples/train.py --output build/train.png $(ARGS)

tiles: $(VENV)/installed-tiles ## detect over the tiles of a huge image, on a Dask cluster
	$(BIN)/python examples/tiles.py --output build/tiles.npy $(ARGS)

test: $(VENV)/installed-dev $(FOR_GPU) hiprtc ## test both backends, on a GPU or else emulated
ifneq ($(GPU),)
	CUVISION_REQUIRE_GPU=1 $(PYTEST) $(ARGS)
	$(if $(CAN_EMULATE),tests/emulator/run $(PYTEST) -m emulator)
else
	$(if $(CAN_EMULATE),tests/emulator/run) $(PYTEST) $(ARGS)
endif

optimised: $(VENV)/installed-dev ## test every op on the CPU, compiled as it is for users
	NUMBA_OPT=3 NUMBA_BOUNDSCHECK=0 $(PYTEST) tests/contracts/test_properties.py -m "not gpu" $(ARGS)

parity: $(PARITY)/installed ## test cuvision.torch, and compare with torchvision (installs torch and TensorFlow)
	$(ON_A_GPU) $(PARITY)/bin/python -m pytest $(IN_PARALLEL) $(WITH_TORCH) $(ARGS)

properties: $(VENV)/installed-dev $(FOR_GPU) ## the long share of the property tests, on every dtype
	$(ON_A_GPU) $(PYTEST) tests/contracts/test_properties.py --seeds 40 $(ARGS)

installs: $(VENV)/installed-dev ## install a wheel, an sdist and the last commit, and run each
	$(PYTEST) tests/product/test_installs.py --download $(ARGS)

lowest: $(LOWEST)/installed ## test the CPU on the oldest Python, NumPy and numba that are declared
	$(LOWEST)/bin/python -m pytest $(IN_PARALLEL) \
		--ignore=tests/kernels/test_compile.py --ignore=tests/kernels/test_audit.py -m "not gpu" $(ARGS)

lint: $(VENV)/installed-dev ## run ruff and mypy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --cache-dir $(VENV)/mypy-cache

docs: $(VENV)/installed-dev ## build the manual into build/site; a warning fails it
	$(BIN)/mkdocs build

kernels: $(VENV)/installed-dev hiprtc ## compile every variant of every kernel, for CUDA and ROCm
	$(PYTEST) tests/kernels/test_compile.py tests/kernels/test_audit.py -m "not emulator" --all-variants $(ARGS)

audit: $(VENV)/installed-dev hiprtc ## write the tables of docs/gpu.md anew
	tests/emulator/run python -m tests.kernels.audit

launches: $(VENV)/installed-dev ## time the host's share of a GPU call, under the emulator
	tests/emulator/run python -m benchmarks.launches $(ARGS)

gpu-report: $(BENCH)/installed ## check and time a GPU, into build/gpu-report.md (installs torch)
	$(BENCH)/bin/python -m pip install --quiet --editable ".[dev]" $(SANITIZER_$(GPU))
	$(ON_A_GPU) $(BENCH)/bin/python -m benchmarks.gpu_report --output build/gpu-report.md $(ARGS)

bench: $(BENCH)/installed ## time the ops beside their peers (installs torch)
	$(BENCH)/bin/python -m benchmarks $(ARGS)

figures: $(BENCH)/installed ## run the benchmark three times, and write its medians into the docs
	for run in 1 2 3; do $(BENCH)/bin/python -m benchmarks --rounds 3 --save build/run-$$run.json || exit; done
	$(BENCH)/bin/python -m benchmarks.publish build/run-[123].json

adapters: $(PARITY)/installed ## time what cuvision.torch and cuvision.jax add to a call
	$(PARITY)/bin/python -m benchmarks.adapters

plots: $(BENCH)/installed ## draw how time grows with boxes, regions and threads, into docs
	$(BENCH)/bin/python -m benchmarks.growth docs/growth.svg

clean: ## remove all that the other targets made in this checkout
	rm -rf $(VENV) build

clean-cache: ## remove the compilers and compiled kernels that checkouts share
	rm -rf $(CACHE)

# Its environments are in the cache too, and installing again only points them at this checkout.
ci: export VENV := $(CACHE)/venv-$(call digest,$(PYTHON) --version; cat pyproject.toml)
ci: export PARITY := $(CACHE)/parity-$(call digest,$(PYTHON) --version)
ci:
	rm -f $(VENV)/installed-* $(PARITY)/installed
	$(MAKE) --jobs=3 --output-sync lint docs hiprtc emulator $(PARITY)/installed
	$(MAKE) test optimised parity

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	@echo "Installing cuvision[$*] in $(VENV)"
	$(PIP) install --editable ".[$*]" $(TOOLKIT_$*)
	@touch $@

$(BENCH)/installed: pyproject.toml
	$(PYTHON) -m venv $(BENCH)
	$(BENCH)/bin/python -m pip install --editable ".[bench]" $(BESIDE_TORCH)
	$(BENCH)/bin/python -m pip install --no-deps openvino
	@touch $@

$(PARITY)/installed: pyproject.toml
	$(PYTHON) -m venv $(PARITY)
	$(PARITY)/bin/python -m pip install --quiet --editable ".[parity]" $(BESIDE_TORCH)
	@touch $@

$(LOWEST)/installed: pyproject.toml
	python$(shell sed -n 's/^requires-python = ">=\(.*\)"/\1/p' $<) -m venv $(LOWEST)
	$(LOWEST)/bin/python -m pip install --editable ".[dev]" \
		$(shell sed -n '/^dependencies/{s/.*\[//;s/,<[0-9.]*//;s/[],]//g;s/>=/==/g;p;}' $<)
	@touch $@

# Makes the second path a link to the first, whatever it was before.
link = [ "$$(readlink $(2))" = $(1) ] || { mkdir -p $(dir $(2)) && rm -rf $(2) && ln -s $(1) $(2); }

emulator: $(CUPY)/installed $(EMULATOR)/libamdhip64.so.7
	@mkdir -p $(CACHE)/emulated-kernels
	@$(call link,$(CUPY),build/emulator/packages)
	@$(call link,$(EMULATOR),build/emulator/lib)
	@$(call link,$(CACHE)/emulated-kernels,build/emulator/kernels)

$(CUPY)/installed: | $(VENV)/installed-dev
	@echo "Installing the emulator's CuPy in $(CUPY)"
	rm -rf $(CUPY)
	$(PIP) install --no-deps --target $(CUPY) --requirement tests/emulator/requirements.txt
	@touch $@

$(EMULATOR)/libamdhip64.so.7: | $(CUPY)/installed $(VENV)/installed-dev
	$(BIN)/python tests/emulator/build.py $(CUPY) $(EMULATOR)

# Where hipRTC cannot be installed, its tests say so and skip. In CI they fail.
hiprtc: | $(VENV)/installed-dev
	@test -f $(HIPRTC)/installed || $(MAKE) --no-print-directory $(HIPRTC)/installed \
		|| echo "hipRTC is not installed: that takes micromamba, on Linux x86-64"
	@$(call link,$(HIPRTC),build/hiprtc)

$(HIPRTC)/installed:
	@command -v micromamba >/dev/null
	rm -rf $(HIPRTC)
	micromamba create --quiet --yes --prefix $(HIPRTC) --channel conda-forge hip-runtime-amd=$(HIPRTC_VERSION)
	$(PIP) install --no-deps --target $(HIPRTC)/wheel "rocm-llvm-python==$(HIP_HEADER_VERSION).*"
	mv $(HIPRTC)/wheel/rocm/amd_comgr/hiprtc_runtime.h $(HIPRTC)
	rm -rf $(HIPRTC)/wheel
	@touch $@
