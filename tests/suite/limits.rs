//! Input past a stated limit is refused soon and by name. Each command here has its memory and its time capped.

use std::fs::{self, File};
use std::io::Write;

use tch::IValue;
use tch2trt::network::Layer;
use tch2trt::{Error, Options, Precision};

use crate::command::Folder;
use crate::support::{Case, randn, script};

#[test]
fn a_sample_that_is_too_large_is_never_read_or_made() {
    let folder = Folder::with("2", "-a");
    let limit = "the limit is 2 GiB for samples";
    for shape in ["100000x100000", "1..2000000000x2000000000x2000000000"] {
        folder.run_capped(&format!("check model.pt --shape {shape}")).fails(1, limit);
    }
    File::create(folder.path("sparse")).unwrap().set_len(64 << 30).unwrap();
    folder.run_capped("check model.pt --samples sparse").fails(1, limit);

    // An archive whose directory says that its one array unpacks to almost 4 GiB.
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    archive.start_file("a.npy", zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(&[0; 99]).unwrap();
    let mut bytes = archive.finish().unwrap().into_inner();
    let entry = bytes.windows(4).position(|word| word == b"PK\x01\x02").unwrap();
    bytes[entry + 27] = 0xf0;
    fs::write(folder.path("packed.npz"), bytes).unwrap();
    folder.run_capped("check model.pt --samples packed.npz").fails(1, limit);
}

#[test]
fn a_model_that_outgrows_a_limit_is_stopped_there() {
    for (body, limit) in [
        ("n = 0\nwhile n >= 0:\n  n += 1\nreturn a * n", "the limit is 1000000 nodes"),
        (
            "for i in range(1 << 40):\n  a = torch.mish(torch.mish(torch.mish(a)))\nreturn a",
            "the limit is 250000 layers",
        ),
        ("xs = [a] * (1 << 40)\nreturn xs[0]", "the limit is 1000000"),
        ("xs = [a]\nfor i in range(99):\n  xs += xs\nreturn xs[0]", "the limit is 1000000"),
        ("s = 'ab'\nfor i in range(99):\n  s += s\nreturn a * len(s)", "the limit is 1000000"),
        ("xs = (1 << 40) * [a]\nreturn xs[0]", "the limit is 1000000"),
        (
            "for i in range(999):\n  a = a + float(torch.bartlett_window(1 << 25)[i])\nreturn a",
            "the limit is 4 GiB of folded constants",
        ),
        ("a + torch.hann_window(1 << 33).sum()", "the limit is 1 GiB of folded constants"),
        (&format!("{}a{}", "(".repeat(40), ",)".repeat(40)), "the limit is 32 levels"),
    ] {
        Folder::with("2", body).run_capped("check model.pt --shape 2").fails(1, limit);
    }
}

#[test]
fn an_argument_that_is_nested_too_deeply_is_refused() {
    let model = script("x: Any, y: Tensor", "return -y");
    let prepare = |levels| {
        let nested = (0..levels).fold(IValue::Tensor(randn(&[2])), |inner, _| IValue::Tuple(vec![inner]));
        Options::new().prepare(model.path(), &[nested, randn(&[2]).into()])
    };
    prepare(30).unwrap();
    let Err(Error::Limit(message)) = prepare(40) else { panic!("no limit") };
    assert_eq!(message, "`x` is nested too deeply, and the limit is 32 levels");
}

#[test]
fn folding_leaves_a_broadcast_to_the_engine() {
    for constant in [
        "self.w([1, 30000]).expand([30000, 30000])",
        "self.w([1, 30000]).expand([30000, 30000]).contiguous() * 2",
        "self.w([30000, 1]) + self.w([1, 30000])",
        "torch.ones([30000, 30000])",
    ] {
        let folder = Folder::with("1", &format!("(a * ({constant})).sum()"));
        folder.run_capped("check model.pt --shape 1").succeeds();
        let conversion = Case::new("1", &format!("a * ({constant})")).prepare(Precision::Fp32).unwrap();
        for node in conversion.network().nodes() {
            assert!(
                !matches!(&node.layer, Layer::Constant(weights) if weights.count() > 30000),
                "{constant}"
            );
        }
    }
}

#[test]
fn folding_runs_nothing_that_has_side_effects() {
    for (body, op) in [
        ("torch.save(self.w([2]), 'written')\nreturn -a", "aten::save"),
        ("a + torch.from_file('written', True, 2)", "aten::from_file"),
        ("torch.manual_seed(1)\nreturn -a", "aten::manual_seed"),
    ] {
        let folder = Folder::with("2", body);
        let outcome = folder.run_capped("convert model.pt --shape 2 -o m.engine");
        outcome.fails(3, op);
        outcome.fails(3, "it has side effects");
        assert_eq!(folder.files(), ["model.pt"]);
    }
}
