# Everything uses the release profile, so that libtorch's bindings are compiled once.
PYTHON := .deps/venv/bin/python
TCH2TRT := target/release/tch2trt
CASES := target/cases
# `make corpus SUITES=core` narrows the run.
SUITES := core patterns zoo detection vision reported architectures opinfo
# `make corpus HOST=python` converts through the Python package, in place of `tch`.
HOST := tch
COMMAND_tch := $(TCH2TRT)
COMMAND_python := --fork tch2trt
# `make test-wheel TORCHES="2.6 2.11 2.15 2.16"` tries more.
TORCHES := 2.6 2.15
# The part of the corpus that `make test` runs, beside all of `patterns` and `vision`.
QUICK_CORE := ^(digits|leaky_up|dilated|sliced|grid_head|list_in|squeezenet1_1|resnet18_dyn)
QUICK_ZOO := ^(bert|llama)$$
QUICK_DETECTION := ^(tagger|halving|confident_boxes)$$
# Of those, the cases that are also evaluated for other targets: attention, running sums, top-k, loops and branches.
QUICK_TARGETS := 10.3 11.4
QUICK_REWRITTEN := /(masked_attention|bert|llama|tagger|halving|confident_boxes|nms|paste_masks|uint8_image):
BENCH_CORE := ^(resnet50|densenet121|efficientnet_b0|vit_b_16)$$
BENCH_ZOO := ^(convnext_tiny|minilm_pretrained|swin_t)$$
# Tests run side by side, and OpenMP's idle threads would otherwise spin on each other's cores.
test-rust test-simulated test-corpus test-wheel corpus: export OMP_WAIT_POLICY := passive
# These use the Python package in place, as `make build` leaves it.
test-python test-simulated test-browser corpus sweep-live bench-python bench-generation bench-quantization: export PYTHONPATH := $(CURDIR)/python

.PHONY: build wheel setup python-tools check-tools demo lint corpus sweep sweep-live
.PHONY: test test-shims test-rust test-python test-examples test-simulated test-browser test-corpus test-wheel test-gpu quick-patterns
.PHONY: bench bench-python bench-cases bench-scaling bench-stages bench-generation bench-quantization
.DEFAULT_GOAL := build
.NOTPARALLEL:

build: setup
	cargo build --release --locked --workspace $(TARGETS)
	@ln -sf ../../target/release/libtch2trt_python.so python/tch2trt/_native.abi3.so

# It needs no torch.
wheel:
	@python3 scripts/build_wheel.py

setup:
	@python3 scripts/setup.py

python-tools:
	@python3 scripts/setup.py --python-tools

check-tools:
	@python3 scripts/setup.py --checks

demo: python-tools build
	@$(PYTHON) examples/models.py resnet18 target/demo/resnet18.pt
	$(TCH2TRT) convert target/demo/resnet18.pt --shape 1..8x3x224x224 --precision fp16 -o target/demo/resnet18.engine

# The tests' dependencies turn on features of others, so building them apart would compile much twice.
test: TARGETS := --lib --bins --tests --examples
# `test-wheel` runs the Python tests. It is last because the wheel's libraries replace those of `build`.
test: lint test-shims test-rust test-examples test-simulated test-browser test-corpus test-wheel

lint: check-tools
	cargo fmt --all --check
	cargo clippy --release --locked --workspace --all-targets -- -D warnings
	RUSTDOCFLAGS=-Dwarnings cargo doc --release --locked --workspace --no-deps
	$(PYTHON) scripts/layering.py
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

# Each shim must compile to the same code against the headers of the other releases that it serves.
test-shims: check-tools
	cd .deps/tensorrt && $(CURDIR)/scripts/compare_headers.py include include-rtx-1.6 include-rtx-1.5
	cd .deps/tensorrt && $(CURDIR)/scripts/compare_headers.py include-11.4 include-11.1 include-11.0

test-rust: python-tools build
	cargo test --release --locked --workspace

test-python: python-tools build
	$(PYTHON) -m unittest discover python/tests

test-examples: demo
	cargo build --release --locked --workspace --examples
	$(PYTHON) examples/models.py deeplabv3 target/demo/deeplabv3.pt
	cd target/demo && ../release/examples/classifier resnet18.pt
	cd target/demo && ../release/examples/deeplabv3 deeplabv3.pt
	cd target/demo && ../release/examples/custom_converter
	cd target/demo && ../release/examples/tch_nn
	$(PYTHON) examples/models.py minilm target/demo/minilm.pt2
	cd target/demo && ../release/examples/sentence_encoder minilm.pt2
	$(PYTHON) examples/models.py fasterrcnn target/demo/fasterrcnn.pt
	cd target/demo && ../release/examples/detector fasterrcnn.pt
	$(PYTHON) examples/models.py swish target/demo/swish.pt
	cd target/demo && ../release/examples/custom_plugin swish.pt

# PyTorch and TensorRT do not look for the driver under this name. The Rust tests read the device's counters, so they take turns.
# The Python tests include the code in `docs/guides`.
test-simulated: export LD_LIBRARY_PATH := $(CURDIR)/target/simulated
test-simulated: check-tools build
	rm -rf target/simulated && mkdir -p target/simulated/plans
	ln -s ../release/libsimulator.so target/simulated/libcuda.so
	ln -s ../release/simulated-evaluator target/simulated/evaluator
	cargo test --release --locked --workspace --tests -- --ignored --test-threads 1 simulated::
	$(PYTHON) -m unittest discover --verbose tests/simulated

test-browser: check-tools build
	$(PYTHON) -m unittest discover --verbose tests/browser

quick-patterns: python-tools
	$(PYTHON) tests/corpus/make.py patterns $(CASES)/quick

test-corpus: quick-patterns build
	$(PYTHON) tests/corpus/make.py vision $(CASES)/quick
	$(PYTHON) tests/corpus/make.py detection $(CASES)/quick --only '$(QUICK_DETECTION)'
	$(PYTHON) tests/corpus/make.py core $(CASES)/quick --only '$(QUICK_CORE)'
	$(PYTHON) tests/corpus/make.py zoo $(CASES)/quick --only '$(QUICK_ZOO)'
	$(PYTHON) tests/corpus/score.py $(TCH2TRT) $(CASES)/quick
	for target in $(QUICK_TARGETS); do \
	    $(PYTHON) tests/corpus/score.py $(TCH2TRT) $(CASES)/quick --only '$(QUICK_REWRITTEN)' \
	        --tensorrt $$target --no-build || exit; \
	done

test-wheel: quick-patterns wheel
	$(PYTHON) scripts/test_wheel.py target/wheels/*.whl $(CASES)/quick/patterns $(TORCHES)

# A wrong result or a crash fails any suite. Only those that take in a whole library may have refusals.
corpus: python-tools build
	$(if $(COMMAND_$(HOST)),,$(error HOST must be tch or python))
	@for suite in $(SUITES); do \
	    case $$suite in \
	        opinfo) share=0.99;; architectures) share=0.98;; perception|timm_families|diffusion) share=0.95;; *) share=1;; \
	    esac; \
	    echo "== $$suite"; \
	    $(PYTHON) tests/corpus/make.py $$suite $(CASES) > /dev/null && \
	    $(PYTHON) tests/corpus/score.py $(COMMAND_$(HOST)) $(CASES)/$$suite --at-least $$share $(SCORE) \
	        || failed=1; \
	done; test -z "$$failed"

sweep:
	@python3 scripts/setup.py --sweep
	$(MAKE) corpus SUITES="perception timm_families diffusion"

sweep-live: build
	@python3 scripts/setup.py --sweep
	$(PYTHON) tests/corpus/live.py --at-least 0.9

# The Python tests skip what needs a GPU only where there is none.
test-gpu: python-tools build
	cargo test --release --locked --test suite -- --ignored gpu::
	$(MAKE) test-python
	$(MAKE) corpus SCORE=--gpu

bench: bench-cases
	@test -f target/bench/whisper.onnx || $(PYTHON) benches/architectures.py target/bench
	$(PYTHON) benches/traffic.py $(TCH2TRT) target/bench
	@test -f target/bench/ranges/whisper.json || $(PYTHON) benches/architectures.py --ranges target/bench/ranges
	$(PYTHON) benches/ranges.py $(TCH2TRT) target/bench/ranges
	$(PYTHON) benches/compare.py $(TCH2TRT) $(CASES)
	$(PYTHON) benches/portable.py $(TCH2TRT) target/bench $(CASES)

bench-python: build
	@python3 scripts/setup.py --bench
	$(PYTHON) benches/live.py

bench-generation: python-tools build
	for part in pretrained quantized billion; do $(PYTHON) benches/generation.py $$part || exit; done

bench-quantization: build
	@python3 scripts/setup.py --bench
	$(PYTHON) benches/quantization.py

bench-scaling: build
	@python3 scripts/setup.py --bench
	$(PYTHON) benches/scaling.py $(TCH2TRT) target/scaling

bench-stages: bench-cases
	cargo bench --locked --bench stages

bench-cases: build
	@python3 scripts/setup.py --bench
	@test -f $(CASES)/zoo/minilm_pretrained/case.json -a -f $(CASES)/core/resnet50/case.json || { \
	    $(PYTHON) tests/corpus/make.py core $(CASES) --only '$(BENCH_CORE)' && \
	    $(PYTHON) tests/corpus/make.py zoo $(CASES) --only '$(BENCH_ZOO)'; }
