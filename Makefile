CORES ?= all
BIN := .venv/bin

.PHONY: run test lint gpu-check setup

run: setup
	$(BIN)/snakemake --cores $(CORES) --quiet rules host

test: setup
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check Snakefile workflow/rules
	$(BIN)/snakemake --lint

# Installs nothing: a GPU machine often has its own PyTorch, and no network.
gpu-check:
	$(or $(PYTHON),$(wildcard $(BIN)/python),python3) benchmarks/gpu_check.py \
		$(if $(CONFIG),--configfile "$(CONFIG)") $(if $(WHEELS),--wheels "$(WHEELS)")

setup:
	@sh envs/install.sh
