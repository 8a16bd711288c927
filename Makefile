PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
SIDE_BY_SIDE ?= --numprocesses 2 --dist loadfile
# RLlib and d3rlpy pin older Gymnasiums, so the benchmarks run each from a venv of its own.
export RLLIB_VENV ?= .venv-rllib
export D3RLPY_VENV ?= .venv-d3rlpy
export RLIABLE_VENV ?= .venv-rliable

# The usual build of an old torch takes 5 GB with its CUDA. `NOT_LOWEST=` tests that floor too.
NOT_LOWEST ?= torch
LOWEST := .venv-lowest
# Between them they use each dependency, in whole nights too.
CORE_TESTS := \
	tests/cli/test_cli.py::test_run_on_a_model_and_a_log_from_other_tools \
	tests/flows/test_decisions.py::test_a_checkpoint_stays_judged_when_its_runs_are_deleted_until_it_is_forgotten \
	$(foreach each,config flows policies rollout serving usercode,tests/$(each)/test_private_names_$(each).py) \
	$(foreach each,minari rllib_json rllib_parquet tables,tests/datasets/test_$(each).py) \
	tests/config/test_config.py tests/envs/test_atari.py tests/metrics/test_statistics.py \
	tests/ope/test_catalog.py tests/ope/test_trees.py tests/rollout/test_turns.py \
	tests/policies/test_exported.py::test_the_samples_reproduce_their_probe_online_and_off_policy \
	tests/policies/test_sb3.py::test_a_recurrent_model_on_its_own_log_has_ratios_of_one \
	tests/flows/test_notices.py::test_text_stays_text_and_a_silent_service_is_given_up \
	tests/storage/test_stores.py::test_a_glob_matches_as_on_disk_and_a_stamp_changes_with_the_content \
	tests/storage/test_stores.py::test_an_object_is_downloaded_again_only_if_it_changed

.PHONY: install demo up test test-slow test-all test-faults test-lowest lint docs bench bench-zoo

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[atari,box2d,dev,minari,onnx,pettingzoo,ray,s3,sb3-contrib,video]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/rleval run rleval/starter/rleval.yaml

up: $(INSTALLED)
	$(BIN)/rleval up deployments/cartpole.yaml deployments/watch.yaml

test: $(INSTALLED)
	$(BIN)/pytest $(SIDE_BY_SIDE) -m "not slow"

test-slow: $(INSTALLED)
	$(BIN)/pytest $(SIDE_BY_SIDE) -m slow

test-all: test test-slow

test-faults: $(INSTALLED)
	RLEVAL_KILLS=20 $(BIN)/pytest $(SIDE_BY_SIDE) tests/flows/test_faults.py tests/flows/test_decisions.py

test-lowest:
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python .ci/floors.py $(NOT_LOWEST) > $(LOWEST)/floors.txt
	$(LOWEST)/bin/pip install --quiet --no-compile --constraint $(LOWEST)/floors.txt \
		--editable ".[atari,minari,onnx,pettingzoo,s3,sb3-contrib,video]" \
		hypothesis "moto[s3]" onnx psutil pytest pytest-xdist
	$(LOWEST)/bin/pytest --disable-warnings $(SIDE_BY_SIDE) $(CORE_TESTS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

$(RLLIB_VENV)/installed:
	$(PYTHON) -m venv $(RLLIB_VENV)
	$(RLLIB_VENV)/bin/pip install --quiet "ray[rllib]==2.61.0" torch==2.13.0
	touch $@

$(RLIABLE_VENV)/installed:
	$(PYTHON) -m venv $(RLIABLE_VENV)
	$(RLIABLE_VENV)/bin/pip install --quiet rliable==1.2.0 arch==7.2.0 "pandas<3"
	touch $@

bench: $(INSTALLED) $(RLLIB_VENV)/installed $(RLIABLE_VENV)/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[mujoco,atari]"
	$(BIN)/pip install --quiet --no-deps icu-sepsis==2.0.1
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/agents.py
	$(BIN)/python benchmarks/workers.py
	$(BIN)/python benchmarks/simulators.py atari
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/logs.py
	$(BIN)/python benchmarks/ope_speed.py
	$(BIN)/python benchmarks/ope.py
	$(BIN)/python benchmarks/audit.py
	$(BIN)/python benchmarks/gate.py
	$(BIN)/python benchmarks/methods.py
	$(BIN)/python benchmarks/explain.py
	$(BIN)/python benchmarks/league.py
	$(BIN)/python benchmarks/play_checks.py
	$(BIN)/python benchmarks/blocks.py
	$(BIN)/python benchmarks/overhead.py

$(D3RLPY_VENV)/installed:
	$(PYTHON) -m venv $(D3RLPY_VENV)
	$(D3RLPY_VENV)/bin/pip install --quiet d3rlpy==2.8.1 torch==2.13.0
	touch $@

# RL_TRAINED_AGENTS is the path of a checkout of DLR-RM/rl-trained-agents.
bench-zoo: $(INSTALLED) $(D3RLPY_VENV)/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[mujoco]"
	$(BIN)/python benchmarks/simulators.py mujoco
	mkdir -p build/ope
	$(BIN)/python benchmarks/ope.py zoo-lander zoo-hopper zoo-cheetah zoo-walker zoo-swimmer --logs 1 --keep build/ope
	$(BIN)/python benchmarks/ope_d3rlpy.py --keep build/ope
