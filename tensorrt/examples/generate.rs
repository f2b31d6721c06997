//! Continues a text with an engine that `tch2trt.causal_lm` saved. It needs a GPU, and no libtorch.
//!
//! ```sh
//! cargo run --release -p tch2trt-tensorrt --example generate -- smol.engine tokenizer.json "Once upon a time"
//! ```

use std::io::Write;

use serde::Deserialize;
use tch2trt_tensorrt::Engine;
use tch2trt_tensorrt::runtime::{Context, DType, LoadOptions, Runtime, Weights};
use tokenizers::{DecodeOptions, EncodeOptions, Result};

/// What `causal_lm` records in the manifest.
#[derive(Deserialize)]
struct Generation {
    max_length: usize,
    batch_size: i64,
    end_tokens: Vec<u32>,
    has_encoder: bool,
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [engine, tokenizer, prompt] = &arguments[..] else {
        return Err("usage: generate ENGINE TOKENIZER.json PROMPT".into());
    };
    let engine = Engine::load(engine)?;
    let recorded = engine.manifest().python.as_ref().and_then(|python| python.get("generation"));
    let generation = Generation::deserialize(recorded.ok_or("the engine was not made by `causal_lm`")?)?;
    if generation.has_encoder || generation.batch_size != 1 {
        return Err("this example takes a decoder with a batch of 1".into());
    }

    let tokenizer = tokenizers::from_file(tokenizer)?;
    let mut tokens = tokenizer.encode(prompt.as_str(), &EncodeOptions::default()).wait()?[0].ids().to_vec();
    if !(1..generation.max_length).contains(&tokens.len()) {
        return Err(format!("the prompt must have from 1 to {} tokens", generation.max_length - 1).into());
    }
    println!("The prompt has {} tokens.", tokens.len());

    let mut options = LoadOptions::default();
    options.cuda_graphs = true;
    let mut context = Runtime::new(&engine, &options)?.context()?;
    let mut text = tokenizer.decode_stream(tokens.clone(), DecodeOptions::default());
    print!("{prompt}");
    // The context keeps the cache, so each run takes only the tokens that it has not seen.
    for _ in tokens.len()..generation.max_length {
        let next = likeliest_after(&mut context, &tokens)?;
        if generation.end_tokens.contains(&next) {
            break;
        }
        tokens = vec![next];
        print!("{}", text.step(&tokens)?.unwrap_or_default());
        std::io::stdout().flush()?;
    }
    println!();
    Ok(())
}

fn likeliest_after(context: &mut Context, tokens: &[u32]) -> Result<u32> {
    let shape = [1, tokens.len() as i64];
    let ids = Weights::from_values(DType::I64, &shape, tokens.iter().map(|token| i64::from(*token)))?;
    let mask = Weights::from_values(DType::I64, &shape, tokens.iter().map(|_| 1))?;
    let outputs = context.run(&[("input_ids", ids), ("attention_mask", mask)])?;
    let logits = outputs[0].values().map(|logit| logit.to_f64());
    let (_, token) = logits.zip(0..).max_by(|a, b| a.0.total_cmp(&b.0)).ok_or("the engine gave no logits")?;
    Ok(token)
}
