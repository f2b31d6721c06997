//! Each stage of a conversion on its own. `make bench-stages` writes the models and runs this.

use std::path::Path;
use std::time::Duration;

use criterion::Criterion;
use tch2trt::{__private, Model, Options, Samples, tensor_files};

const MODELS: [(&str, &str); 3] = [
    ("core/resnet50", "trace.pt"),
    ("core/efficientnet_b0", "export.pt2"),
    ("zoo/minilm_pretrained", "trace.pt"),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut criterion =
        Criterion::default().sample_size(10).warm_up_time(Duration::from_secs(1)).configure_from_args();
    for (case, form) in MODELS {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/cases").join(case);
        let file = folder.join(form);
        let mut named = tensor_files::load(folder.join("samples.safetensors"))?;
        named.sort_by(|a, b| a.0.cmp(&b.0));
        let samples: Vec<_> = named.into_iter().map(|(_, x)| x).collect();
        let model = Model::load(&file)?;
        let walk = || __private::walk(&model, Samples::from(&samples), &Options::new());
        let walked = walk()?;
        let network = __private::passes(&walked)?;

        let mut group = criterion.benchmark_group(case);
        group.bench_function("front end", |bencher| bencher.iter(|| Model::load(&file)));
        group.bench_function("walk", |bencher| bencher.iter(walk));
        group.bench_function("passes", |bencher| bencher.iter(|| __private::passes(&walked)));
        group.bench_function("evaluator", |bencher| bencher.iter(|| __private::evaluate(&network, &samples)));
    }
    criterion.final_summary();
    Ok(())
}
