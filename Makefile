PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test test-oldest test-newest lint benchmarks record third-party images

demo: .venv/demo
	$(BIN)/gpufacts info "H100 SXM"
	$(BIN)/gpufacts roofline examples/h100-kernels.csv -o roofline.png
	$(BIN)/gpufacts trace examples/llama-step.json.gz -o step.png

images: .venv/test
	$(BIN)/python -m tools.docs_images

test: .venv/test
	$(BIN)/pytest -n auto --dist loadfile

# Other Pythons run the tests that need no browser, cluster or compiler from NVIDIA.
test-oldest test-newest: test-%: .venv/%/ready
	CI= PATH="$(CURDIR)/.venv/$*/bin:$$PATH" .venv/$*/bin/pytest -q -r fE -n auto --dist loadfile \
		-k "not (slurm or test_page or test_real_binaries or test_real_compilers or test_docs or test_cluster.py $(LEFT_OUT))" \
		--ignore tests/tools --ignore tests/measure
# The oldest nvidia-ml-py lacks some health queries, whose rules are then reported as not checked.
test-oldest: LEFT_OUT = or each_fault_is_found or sound_machine or real_h100s_replies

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

# For a machine with a GPU. It installs nothing, so it needs no network.
RECORDINGS ?= tests/recordings/local
record:
	PYTHONPATH=$(CURDIR)/src:$$PYTHONPATH $(PYTHON) -m pytest --gpu --record $(RECORDINGS)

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
