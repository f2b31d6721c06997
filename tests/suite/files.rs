//! No output replaces a file that is not ours, and a plan changes together with its manifest.

use std::os::unix::fs::symlink;
use std::{fs, thread};

use tch2trt::{Engine, Precision, tensor_files};

use crate::command::Folder;
use crate::support::{Case, randn};

fn engine(rows: i64) -> Engine {
    Case::new(&format!("{rows}x4"), "-a").prepare(Precision::Fp32).unwrap().build().unwrap()
}

#[test]
fn the_command_replaces_only_its_own_outputs() {
    let folder = Folder::with("2x4", "torch.linear(a, self.w([4, 4]))");
    tensor_files::save(folder.path("feed"), &[("a".into(), randn(&[2, 4]))]).unwrap();
    fs::write(folder.path("labels.json"), r#"{"labels": []}"#).unwrap();
    for (arguments, own) in [
        ("convert -o FILE", "engine"),
        ("convert -o e --dump-network FILE", "network"),
        ("convert -o e --quantize int8-weights --save-scales FILE", "scales"),
        ("eval --feed feed --save FILE", "results"),
    ] {
        let run = |file| folder.run(&format!("{} model.pt --shape 2x4", arguments.replace("FILE", file)));
        run("labels.json").fails(1, "cannot replace labels.json");
        run(own).succeeds();
        run(own).succeeds();
    }
    folder.run("convert model.pt --shape 2x4 -o labels").fails(1, "cannot replace labels.json");
    assert_eq!(fs::read_to_string(folder.path("labels.json")).unwrap(), r#"{"labels": []}"#);
}

#[test]
fn the_library_does_not_save_over_a_model() {
    let folder = Folder::with("2x4", "-a");
    let before = fs::read(folder.path("model.pt")).unwrap();
    let error = engine(2).save(folder.path("model.pt")).unwrap_err();
    assert!(error.to_string().contains("not an engine that tch2trt wrote"), "{error}");
    assert_eq!(fs::read(folder.path("model.pt")).unwrap(), before);
}

#[test]
fn a_plan_and_its_manifest_stay_a_pair_through_a_link_and_with_two_writers() {
    let folder = Folder::with("2x4", "-a");
    let engines = [engine(2), engine(3)];
    engines[0].save(folder.path("first")).unwrap();
    symlink("first", folder.path("latest")).unwrap();
    thread::scope(|scope| {
        for (engine, name) in engines.iter().zip(["first", "latest"]) {
            let folder = &folder;
            scope.spawn(move || {
                for _ in 0..50 {
                    engine.save(folder.path(name)).unwrap();
                    Engine::load(folder.path("first")).unwrap();
                    Engine::load(folder.path("latest")).unwrap();
                }
            });
        }
    });
}
