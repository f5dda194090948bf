PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
NATIVE := $(wildcard src/*.pyx src/*.pxd src/*.pxi src/*.h src/*/*)
FUZZ_SECONDS ?= 600
FUZZERS := $(addprefix fuzz-,text table json lines stream model libffm \
	validate score resume arrays estimators counts)

.PHONY: demo test lint pytest check-wheel check-installs check-arm check-old-x86 fuzz $(FUZZERS)

$(VENV)/ready: pyproject.toml setup.py $(NATIVE)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

# The extra's packages are installed apart, since installing the project again would compile again.
$(VENV)/dev-ready: $(VENV)/ready
	$(BIN)/python tests/dev_requirements.py > $(VENV)/dev-requirements.txt
	$(BIN)/pip install --quiet --requirement $(VENV)/dev-requirements.txt
	touch $@

demo: $(VENV)/ready
	cd samples && $(BIN)/ffm train -k 4 -t 15 tr.ffm model
	cd samples && $(BIN)/ffm predict te.ffm model out && head -3 out

test: lint pytest check-wheel

lint: $(VENV)/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" $(BIN)/cython-lint src/*.pyx src/*.pxd src/*.pxi
	$(BIN)/mypy

# Some tests start the command anew, and Python may be set to cache no bytecode by itself.
pytest: $(VENV)/dev-ready
	$(BIN)/python -m compileall -q ffmcli
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# This checks the packaging, so it does not wait for the optimiser.
check-wheel: $(VENV)/dev-ready
	FFM_CFLAGS='-O0 -DFFM_INLINE=static' tests/check_installs.sh $(BIN)/python wheel

check-installs: $(VENV)/dev-ready
	tests/check_installs.sh $(BIN)/python wheel sdist git

# Needs Debian's gcc-aarch64-linux-gnu and qemu-user.
check-arm:
	mkdir -p build
	aarch64-linux-gnu-gcc -O3 -Wall -static -Isrc/simd tests/native/check_kernels.c src/simd/*.c \
		-lm -o build/check-arm
	qemu-aarch64 build/check-arm neon

# Needs qemu-user. Nehalem has no AVX, so NumPy's BLAS must be left to choose its own code.
OLD_X86 := env -u OPENBLAS_CORETYPE qemu-x86_64 -cpu Nehalem $(BIN)/python -m ffmcli
check-old-x86: $(VENV)/ready
	mkdir -p build
	$(OLD_X86) --version | grep 'kernel: portable'
	$(OLD_X86) train --quiet -k 4 -t 15 samples/tr.ffm build/old-x86.model
	$(OLD_X86) predict samples/te.ffm build/old-x86.model build/old-x86.out | grep 'logloss = 0\.4'

# Needs Debian's clang and libclang-rt-dev. Findings are saved in build/fuzz.
SANITIZE := -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all -fno-wrapv -O1 -g \
	-DFFM_INLINE=static
build/fuzz/ready: $(VENV)/dev-ready $(NATIVE) $(shell find ffmcli -name '*.py')
	$(BIN)/pip install --quiet atheris
	CC=clang LDSHARED='clang -shared' FFM_CFLAGS='$(SANITIZE)' \
		$(BIN)/python setup.py --quiet build --build-base build/fuzz --build-lib build/fuzz/lib
	touch $@

fuzz: $(FUZZERS)

$(FUZZERS): fuzz-%: build/fuzz/ready
	cd build/fuzz && PYTHONPATH=lib:../../tests PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$($(BIN)/python -c 'import atheris; print(atheris.path())')/asan_with_fuzzer.so" \
		$(BIN)/python ../../tests/native/fuzz.py $* -max_total_time=$(FUZZ_SECONDS) -timeout=20 \
		-len_control=20 -detect_leaks=0
