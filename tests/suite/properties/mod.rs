//! What holds for every model: it builds and matches libtorch or is refused by name, on any thread and every time.

mod exported;
mod inputs;
mod programs;
mod reduced;
mod run;
mod scripted;
mod templates;
mod verdict;

use tch2trt::Precision;

use crate::support::Case;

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
