//! A scripted Faster R-CNN as one engine, and its boxes drawn on a picture.
//!
//! ```sh
//! .deps/venv/bin/python examples/models.py fasterrcnn fasterrcnn.pt
//! cargo run --release --example detector fasterrcnn.pt [PICTURE]
//! ```

use tch::kind::FLOAT_CPU;
use tch::vision::image;
use tch::{IndexOp, Kind, Tensor};
use tch2trt::{Options, Precision, Runner, Samples};

const SHOWN: usize = 10;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let model = arguments.next().ok_or("usage: detector MODEL.pt [PICTURE]")?;
    let picture = arguments.next().map_or_else(|| Ok(blobs()), image::load)?;
    let feed = || Samples::named([("images.0", picture.to_kind(Kind::Float) / 255.0)]);

    let conversion = Options::new().precision(Precision::Fp16).prepare(model, feed())?;
    let engine = conversion.build()?;
    engine.save("detector.engine")?;

    // Either way the outputs come trimmed, with as many rows as there are detections.
    let outputs = match Runner::new(&engine, &Default::default()) {
        Ok(mut runner) => runner.run_named(feed())?,
        Err(reason) => {
            println!("evaluating on the CPU: {reason}");
            conversion.evaluate(feed())?
        }
    };
    let (_, boxes) = outputs.iter().find(|(name, _)| name.ends_with(".boxes")).ok_or("there are no boxes")?;
    let boxes = Vec::<Vec<i64>>::try_from(boxes.to_kind(Kind::Int64))?;
    boxes.iter().take(SHOWN).for_each(|corners| draw(&picture, corners));
    image::save(&picture, "detections.png")?;
    println!("detections.png shows the best {} of {} boxes", boxes.len().min(SHOWN), boxes.len());
    Ok(())
}

fn draw(picture: &Tensor, corners: &[i64]) {
    let within = |at: usize| corners[at].min(picture.size()[2 - at % 2] - 1);
    let [left, top, right, bottom] = [0, 1, 2, 3].map(within);
    let green = Tensor::from_slice(&[0_u8, 255, 0]).view([3, 1]);
    for (row, column) in [(top, left), (bottom, right)] {
        picture.i((.., row, left..=right)).copy_(&green);
        picture.i((.., top..=bottom, column)).copy_(&green);
    }
}

/// Something to look at when no picture is given.
fn blobs() -> Tensor {
    tch::manual_seed(0);
    let smooth = Tensor::rand([1, 3, 6, 8], FLOAT_CPU).upsample_bilinear2d([240, 320], false, None, None);
    (smooth.squeeze() * 255_i64).to_kind(Kind::Uint8)
}
