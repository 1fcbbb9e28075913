PYTHON ?= python3
BIN := .venv/bin
CONDA := $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))
SOURCE := catalog engine models plugin processing *.py

.PHONY: test lint demo zip bench reference engine qgis

test: lint qgis
	$(BIN)/pytest -n 2

# mypy needs the package's folder to carry the package's name.
lint: engine
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/bandit -q -r $(SOURCE)
	rm -rf build/typed/whymap && mkdir -p build/typed/whymap && cp -R $(SOURCE) build/typed/whymap
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml -p whymap

demo: engine qgis
	$(BIN)/python scripts/demo.py $(if $(SCENE),"$(SCENE)")

zip:
	$(PYTHON) scripts/package.py

bench: engine
	$(BIN)/pip install -q -r benchmarks/requirements.txt
	$(BIN)/pip install -q --no-deps -r benchmarks/peers.txt
	PYTHONPATH=scripts $(BIN)/python benchmarks/run.py $(ONLY)

reference: engine
	$(BIN)/python scripts/reference.py

engine: .venv/installed

.venv/installed: pyproject.toml $(wildcard resources/requirements/*.txt)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --no-compile -e '.[dev,generative,cluster]'
	touch $@

qgis:
	@scripts/with-qgis which qgis_process > /dev/null || \
	$(if $(CONDA),$(CONDA) create -q -y -p ./.qgis --override-channels -c conda-forge qgis=3.44,\
	{ echo "Install QGIS, micromamba or conda first."; exit 1; })
