PYTHON ?= python3
UV = .venv/bin/uv
# Copies, so that nothing done to an environment reaches uv's cache.
INSTALL = $(UV) pip install --quiet --link-mode=copy --compile-bytecode
COMPILE = $(UV) pip compile --quiet --universal --python-version 3.10 --no-header --no-annotate
TORCH = torch==2.13.0
TEST_ENVS = .venv/.ready $(addprefix .envs/,sdk-v2/.ready sdk-v2/.torch sdk-v3/.ready sdk-others/.ready toolkit/.ready xgboost/.ready aws/.ready minio/.ready)

.PHONY: demo test test-full test-versions test-envs bytecode bench fuzz lint docs pins

demo: .venv/.ready .envs/sdk-v2/.ready
	.venv/bin/trainshed run --own-python .envs/sdk-v2/bin/python examples/sklearn/launch.py

test: $(TEST_ENVS) bytecode
	.venv/bin/pytest -n 3 --dist loadgroup --durations 30

test-full: $(TEST_ENVS) bytecode $(addprefix .envs/,heavy/.ready airflow/.ready containers/.ready inference/.toolkits)
	.venv/bin/pytest -n 3 --dist loadgroup -m ""
	$(MAKE) test-versions

# The oldest supported Python with the lowest declared dependencies, and the newest with the newest.
test-versions: $(TEST_ENVS)
	tests/run_on.sh 3.10 lowest -n 3 --dist loadgroup
	tests/run_on.sh 3.14 highest -n 3 --dist loadgroup

test-envs: $(TEST_ENVS)

# The tests start our programs very often. Where PYTHONDONTWRITEBYTECODE is set, each start would compile them anew.
bytecode: .venv/.ready
	.venv/bin/python -m compileall -q src

bench: $(TEST_ENVS) $(addprefix .envs/,peers/.ready compose/.ready serving/.ready nginx/.ready)
	.venv/bin/python benchmarks/run.py
	.venv/bin/python benchmarks/endpoint_churn.py

fuzz: .venv/.ready
	.venv/bin/python benchmarks/fuzz.py --seconds 60

lint: .venv/.ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/python .ci/import_circles.py

# Writes the reference's tables of commands, settings and operations from the code.
docs: .venv/.ready
	.venv/bin/python docs/generate.py

pins: $(UV)
	$(COMPILE) pyproject.toml --extra ray --group dev -o requirements/dev.txt
	for name in sdk-v2 sdk-v3 sdk-others toolkit heavy airflow xgboost containers inference peers serving; do $(COMPILE) requirements/$$name.in -o requirements/$$name.txt; done

$(UV):
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet uv

.venv/.ready: requirements/dev.txt pyproject.toml | $(UV)
	$(INSTALL) --python .venv -r requirements/dev.txt -e .
	touch $@

# The two SDKs share a package name, so each has its own environment. Neither has trainshed in it.
.envs/%/.ready: requirements/%.txt | .venv/.ready
	$(UV) venv --quiet --allow-existing --python .venv/bin/python .envs/$*
	$(INSTALL) --python .envs/$* -r $<
	touch $@

# Through pip, which honours a locally configured CPU build.
.envs/sdk-v2/.torch: .envs/sdk-v2/.ready
	.envs/sdk-v2/bin/python -m pip install --quiet $(TORCH)
	touch $@

# That toolkit asks for audio libraries, which the tests do not use.
.envs/inference/.toolkits: .envs/inference/.ready
	.envs/inference/bin/python -m pip install --quiet $(TORCH)
	$(INSTALL) --python .envs/inference --no-deps sagemaker-huggingface-inference-toolkit==2.6.0
	touch $@

# The tests need version 2 of the AWS CLI, which is not on PyPI.
.envs/aws/.ready:
	mkdir -p .envs
	if aws --version 2>/dev/null | grep -q '^aws-cli/2'; then \
		mkdir -p .envs/aws/bin && ln -sf "$$(command -v aws)" .envs/aws/bin/aws; \
	elif command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix "$(CURDIR)/.envs/aws" -c conda-forge 'awscli>=2.13'; \
	else \
		echo "Neither AWS CLI 2 nor micromamba is installed: the AWS CLI tests are skipped, and fail in CI."; exit 0; \
	fi; touch $@

# After the AWS CLI, since two micromambas cannot write to the package cache at once.
.envs/minio/.ready: | .envs/aws/.ready
	if command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix "$(CURDIR)/.envs/minio" -c conda-forge minio-server && touch $@; \
	else \
		echo "micromamba is not installed: the MinIO tests are skipped, and fail in CI."; \
	fi

.envs/compose/.ready:
	if command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix "$(CURDIR)/.envs/compose" -c conda-forge docker-compose && touch $@; \
	else \
		echo "micromamba is not installed: the SDK's local mode is left out of the comparison."; \
	fi

.envs/nginx/.ready:
	if command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix "$(CURDIR)/.envs/nginx" -c conda-forge nginx && touch $@; \
	else \
		echo "micromamba is not installed: nginx with gunicorn is left out of the comparison."; \
	fi
