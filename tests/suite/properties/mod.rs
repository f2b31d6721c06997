//! What holds for every model: it builds and matches libtorch or is refused by name, on any thread and every time.
//!
//! `PROPERTY_CASES` is the number of random programs, and `PROPERTY_SEED` the seed of the first.

mod programs;

use std::collections::BTreeMap;

use programs::Program;
use tch2trt::{Error, Precision};

use crate::round_trip::round_trip;
use crate::support::Case;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// The operator that is refused, if any. libtorch runs the program, so only the ranges excuse any other error.
fn judge(program: &Program, built_in: Precision) -> Result<Option<String>, String> {
    let case = program.case();
    let conversion = match case.prepare(Precision::Fp32) {
        Ok(conversion) => conversion,
        Err(Error::Unsupported(report)) => return Ok(Some(report.obstacles()[0].op.clone())),
        Err(Error::Operator { origin, message, .. }) if message.contains("narrow the ranges") => {
            return Ok(Some(origin.op));
        }
        Err(error) => return Err(error.to_string()),
    };
    if let Err(why) = case.compare(&conversion) {
        // No one network is such a program, and it is verification that stops the conversion.
        let stopped = program.sharing_varies() && matches!(conversion.verify(), Err(Error::Mismatch { .. }));
        return if stopped { Ok(Some("sharing that depends on a size".into())) } else { Err(why) };
    }
    round_trip(conversion.network())?;
    let options = case.options().precision(built_in).verify(false);
    options.convert(case.file.path(), &case.inputs(0.4)).map_err(|error| format!("{built_in}: {error}"))?;
    Ok(None)
}

#[test]
fn a_random_program_builds_and_matches_libtorch_or_is_refused_by_name() {
    // Optimising a graph that runs four times costs more than it gains.
    tch::jit::set_graph_executor_optimize(false);
    let (first, count) = (setting("PROPERTY_SEED", 0), setting("PROPERTY_CASES", 60));
    let (mut matched, mut refused, mut failed) = (0, BTreeMap::<_, u64>::new(), Vec::new());
    for seed in first..first + count {
        let (program, precision) =
            (Program::random(seed), [Precision::Fp32, Precision::Fp16][seed as usize % 2]);
        match judge(&program, precision) {
            Ok(None) => matched += 1,
            Ok(Some(op)) => *refused.entry(op).or_default() += 1,
            Err(why) => {
                let simpler = |(program, _): &(Program, String)| {
                    program.simpler().find_map(|next| judge(&next, precision).err().map(|why| (next, why)))
                };
                let (program, why) = std::iter::successors(Some((program, why)), simpler).last().unwrap();
                println!("seed {seed} comes down to {program}: {why}");
                failed.push(seed);
            }
        }
    }
    println!("{matched} of {count} match; refused: {refused:?}");
    assert_eq!(failed, [0; 0]);
    assert!(count < 50 || matched * 10 >= count * 8, "refusing is no way to pass");
}

#[test]
fn conversions_on_several_threads_give_the_same_bytes_as_one_alone() {
    let cases = [
        ("1..4x3x8x8", "torch.conv2d(a, self.w([4, 3, 3, 3])).relu().flatten(1).softmax(1)"),
        ("1..4x2..9x8", "torch.layer_norm(torch.linear(a, self.w([8, 8])), [8]) + a.cumsum(1)"),
        ("2..5x4", "y = a * 2\ny[1:].copy_(a[:-1])\nreturn y"),
    ];
    let cases = cases.map(|(shapes, body)| Case::new(shapes, body));
    let files = |case: &Case| {
        let options = case.options().precision(Precision::Fp16);
        let folder = tempfile::tempdir().unwrap();
        options.convert(case.file.path(), &case.inputs(0.4)).unwrap().save(folder.path().join("m")).unwrap();
        ["m", "m.json"].map(|name| std::fs::read(folder.path().join(name)).unwrap())
    };
    let alone = cases.each_ref().map(files);
    std::thread::scope(|scope| {
        for (case, expected) in cases.iter().zip(&alone).cycle().take(3 * cases.len()) {
            scope.spawn(move || assert!(files(case) == *expected));
        }
    });
}

#[test]
fn two_runs_of_the_command_write_the_same_bytes() {
    // What `empty` holds must not reach the engine. It is PyTorch's to choose, so it cannot be verified.
    const BODY: &str = "torch.linear(a, self.w([5, 4])).relu(), {'k': a + b}, a.sum() + torch.empty([99])";
    let folder = crate::command::Folder::with("2x4 2x4", BODY);
    let files = |name: &str| {
        // With several outputs of dynamic shapes, TensorRT itself numbers them in an order that varies.
        let shapes = "--shape 8x4 --shape 8x4";
        folder
            .run(&format!(
                "convert model.pt {shapes} --precision fp16 --no-verify -o {name} --dump-network {name}.txt"
            ))
            .succeeds();
        ["", ".json", ".txt"].map(|ending| std::fs::read(folder.path(&format!("{name}{ending}"))).unwrap())
    };
    assert!(files("one") == files("two"));
}
