# Everything uses the release profile, so that libtorch's bindings are compiled once.
PYTHON := .deps/venv/bin/python
TCH2TRT := target/release/tch2trt
CASES := target/cases
# `make corpus SUITES=core` narrows the run.
SUITES := core patterns zoo detection vision opinfo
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
test-rust test-corpus corpus: export OMP_WAIT_POLICY := passive

.PHONY: build setup python-tools check-tools demo test lint test-rust test-examples test-serving test-corpus corpus test-gpu
.PHONY: bench bench-cases bench-scaling bench-stages
.DEFAULT_GOAL := build
.NOTPARALLEL:

build: setup
	cargo build --release --locked --workspace $(TARGETS)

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
test: lint test-rust test-examples test-serving test-corpus

lint: check-tools
	cargo fmt --all --check
	cargo clippy --release --locked --workspace --all-targets -- -D warnings
	RUSTDOCFLAGS=-Dwarnings cargo doc --release --locked --workspace --no-deps
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

test-rust: python-tools build
	cargo test --release --locked --workspace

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

test-serving: check-tools build
	$(PYTHON) -m unittest discover --verbose tests/serving

test-corpus: python-tools build
	$(PYTHON) tests/corpus/make.py patterns $(CASES)/quick
	$(PYTHON) tests/corpus/make.py vision $(CASES)/quick
	$(PYTHON) tests/corpus/make.py detection $(CASES)/quick --only '$(QUICK_DETECTION)'
	$(PYTHON) tests/corpus/make.py core $(CASES)/quick --only '$(QUICK_CORE)'
	$(PYTHON) tests/corpus/make.py zoo $(CASES)/quick --only '$(QUICK_ZOO)'
	$(PYTHON) tests/corpus/score.py $(TCH2TRT) $(CASES)/quick
	for target in $(QUICK_TARGETS); do \
	    $(PYTHON) tests/corpus/score.py $(TCH2TRT) $(CASES)/quick --only '$(QUICK_REWRITTEN)' \
	        --tensorrt $$target --no-build || exit; \
	done

# A wrong result or a crash fails any suite. Only `opinfo` may have refusals.
corpus: python-tools build
	@for suite in $(SUITES); do \
	    case $$suite in opinfo) share=0.9;; *) share=1;; esac; \
	    echo "== $$suite"; \
	    $(PYTHON) tests/corpus/make.py $$suite $(CASES) > /dev/null && \
	    $(PYTHON) tests/corpus/score.py $(TCH2TRT) $(CASES)/$$suite --at-least $$share $(SCORE) \
	        || failed=1; \
	done; test -z "$$failed"

test-gpu: python-tools build
	cargo test --release --locked --test suite -- --ignored
	$(MAKE) corpus SCORE=--gpu

bench: bench-cases
	$(PYTHON) benches/compare.py $(TCH2TRT) $(CASES)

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
