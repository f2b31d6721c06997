//! A sentence encoder from `torch.export`, as an fp16 engine with a dynamic batch and length.
//!
//! ```sh
//! .deps/venv/bin/python examples/models.py minilm minilm.pt2
//! cargo run --release --example sentence_encoder minilm.pt2
//! ```

use tch::Tensor;
use tch2trt::{Options, Precision, Samples};

/// Sentences with their tokens in BERT's vocabulary, padded with zeros.
const SENTENCES: [(&str, [i64; 9]); 3] = [
    ("The cat sat on the mat.", [101, 1996, 4937, 2938, 2006, 1996, 13523, 1012, 102]),
    ("A kitten is on a rug.", [101, 1037, 18401, 2003, 2006, 1037, 20452, 1012, 102]),
    ("Stock prices fell.", [101, 4518, 7597, 3062, 1012, 102, 0, 0, 0]),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("usage: sentence_encoder MODEL.pt2")?;
    let ids = Tensor::from_slice2(&SENTENCES.map(|(_, tokens)| tokens));
    let samples = || Samples::named([("input_ids", ids.copy()), ("attention_mask", ids.sign())]);
    let conversion = Options::new()
        .precision(Precision::Fp16)
        .shape("input_ids=1..8..32x2..32..256".parse()?)
        .shape("attention_mask=1..8..32x2..32..256".parse()?)
        .output_names(["embedding"])
        .prepare(path, samples())?;
    let engine = conversion.build()?;
    engine.save("sentence_encoder.engine")?;
    println!("sentence_encoder.engine: {} bytes", engine.plan().len());

    // The network that the engine was built from, computed on the CPU.
    let (_, embeddings) = conversion.evaluate(samples())?.remove(0);
    let similarities = embeddings.mv(&embeddings.get(0));
    for (row, (sentence, _)) in (0..).zip(SENTENCES) {
        println!("{:5.2}  {sentence}", similarities.double_value(&[row]));
    }
    Ok(())
}
