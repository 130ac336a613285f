PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test test-torch test-oldest test-newest lint docs benchmarks record third-party images

demo: .venv/demo
	$(BIN)/gpufacts info "H100 SXM"
	$(BIN)/gpufacts roofline examples/h100-kernels.csv -o roofline.png
	$(BIN)/gpufacts trace examples/llama-step.json.gz -o step.png

images: .venv/test
	$(BIN)/python -m tools.docs_images

test: .venv/test
	$(BIN)/pytest -q -n auto --dist loadfile

# The test files that need PyTorch, which `make test` skips.
test-torch: .venv/torch/ready
	NEED_TORCH=1 .venv/torch/bin/pytest -q -n auto --dist loadfile \
		$$(grep -rlE 'support\.pytorch|importorskip\("torch' tests --include 'test_*.py')

# Other Pythons run the tests that need no browser, cluster or compiler from NVIDIA.
test-oldest test-newest: test-%: .venv/%/ready
	CI= PATH="$(CURDIR)/.venv/$*/bin:$$PATH" .venv/$*/bin/pytest -q -n auto --dist loadfile \
		-k "not (slurm or test_page or test_firefox or test_real_binaries or test_real_compilers or test_docs or test_cluster.py $(LEFT_OUT))" \
		--ignore tests/tools --ignore tests/measure
# The oldest nvidia-ml-py lacks some health queries, whose rules are then reported as not checked.
test-oldest: LEFT_OUT = or each_fault_is_found or sound_machine_passes or real_h100s_replies

lint: .venv/test
	$(BIN)/pip install -q --group lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/test
	$(BIN)/pip install -q --group benchmarks
	$(BIN)/python -m benchmarks $(TOPICS)

# Downloads the real profiles, traces and nvidia-smi output without which some tests skip.
third-party: .venv/demo
	$(BIN)/python -m tools.third_party

docs: .venv/demo
	$(BIN)/pip install -q --group docs
	$(BIN)/mkdocs build --strict

# For a machine with a GPU. It installs nothing, so it needs no network. The parts are in order of
# value, and each also runs alone, as `make record-trace`. See tests/recordings/README.md.
PARTS ?= machine measure trace speed counters profile loading
RECORDINGS ?= tests/recordings/local
ARCHIVE ?= build/recordings.tar.gz
PART_SECONDS ?= 540
TESTS_machine = tests/machine/test_real_gpu.py
TESTS_measure = tests/measure/test_real_gpu.py
TESTS_trace = tests/trace/test_on_gpu.py tests/trace/test_with_torch.py -k "not the_counters"
TESTS_speed = tests/profiles/test_on_gpu.py -k TestSpeed
TESTS_counters = tests/trace/test_on_gpu.py -k the_counters
TESTS_profile = tests/profiles/test_on_gpu.py -k "not TestSpeed"
TESTS_loading = tests/occupancy/test_occupancy_driver.py tests/compat/test_against_driver.py

record:
	@failed=; for part in $(PARTS); do $(MAKE) -s record-$$part || failed="$$failed $$part"; done; \
		echo "The recordings are in $(RECORDINGS) and $(ARCHIVE). Failed parts:$${failed:- none}."; \
		[ -z "$$failed" ]

# A part that runs out of time is interrupted, so that it still reports and is archived.
record-%: SHELL = bash
record-%:
	$(if $(TESTS_$*),,$(error There is no part called $*. See PARTS in the Makefile))
	@mkdir -p "$(RECORDINGS)" "$$(dirname "$(ARCHIVE)")"
	@set -o pipefail; PYTHONUNBUFFERED=1 PYTHONPATH="$(CURDIR)/src$${PYTHONPATH:+:$$PYTHONPATH}" \
		timeout -s INT -k 20 $(PART_SECONDS) $(PYTHON) -m pytest -v --tb=short --durations=5 \
		--gpu --record="$(RECORDINGS)" $(TESTS_$*) </dev/null 2>&1 | tee "$(RECORDINGS)/$*.log"; \
		status=$$?; tar -czf "$(ARCHIVE)" -C "$(RECORDINGS)" . && exit $$status

.venv/demo: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q "pip>=25.1"
	$(BIN)/pip install -q -e ".[plot]"
	touch $@

.venv/test: .venv/demo
	$(BIN)/pip install -q -e ".[plot,profiles,cu13]" --group test
	touch $@

# The lower bounds of the dependencies and the plot extra become pins. The oldest matplotlib was
# built for NumPy 1, and calls functions that a newer pyparsing warns of.
.venv/oldest/ready: pyproject.toml
	micromamba create -q -y -p $(CURDIR)/$(@D) -c conda-forge python=3.10 "pip>=25.1"
	sed -n '/^dependencies/,/^plot/p' $< | grep -oE '[a-z0-9-]+>=[0-9.]+' | sed 's/>=/==/' \
		> $(@D)/pins.txt
	$(@D)/bin/pip install -q -c $(@D)/pins.txt -e ".[plot]" --group runner "numpy<2" "pyparsing<3.3"
	touch $@

.venv/newest/ready: pyproject.toml
	micromamba create -q -y -p $(CURDIR)/$(@D) -c conda-forge python=3.15 "pip>=25.1"
	$(@D)/bin/pip install -q -e ".[plot]" --group runner
	touch $@

# conda-forge has a CPU build of PyTorch. On Linux, pip would fetch several GB of CUDA libraries.
# With the Triton that this PyTorch goes with, Inductor generates its GPU kernels without a GPU.
.venv/torch/ready: pyproject.toml
	micromamba create -q -y -p $(CURDIR)/$(@D) -c conda-forge pytorch-cpu=2.14 "pip>=25.1"
	$(@D)/bin/pip install -q -e ".[plot]" --group runner "triton==3.8.*"
	touch $@
