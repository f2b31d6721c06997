//! Random numbers as inputs, which libtorch is given too when a conversion is verified.

use tch::Tensor;
use tch2trt::{Precision, Samples};

use crate::support::{Case, agree, randn};

#[test]
fn each_way_to_draw_is_verified_and_built() {
    for body in [
        "a + torch.randn_like(a) * torch.rand([3])",
        "a.softmax(1).multinomial(2), a.softmax(1).multinomial(5, True)",
        "torch.normal(a, a.abs()), torch.normal(a, 2.0), torch.normal(1.0, a.abs()), torch.normal(1.0, 2.0, [len(a)]), a.clone().normal_(3.0, 0.5)",
        "torch.rand([len(a) * 2, 3])[::2] + a, torch.empty_like(a).uniform_(-2.0, 5.0)",
    ] {
        let conversion = Case::new("1..6x3", body).prepare(Precision::Fp32).unwrap();
        conversion.verify().unwrap_or_else(|error| panic!("{body}: {error}"));
        assert!(!conversion.build().unwrap().manifest().noise.is_empty(), "{body}");
    }
}

#[test]
fn noise_is_fresh_unless_the_caller_gives_it() {
    let conversion = Case::new("1..6x3", "a + 2 * torch.randn_like(a)").prepare(Precision::Fp32).unwrap();
    let x = randn(&[5, 3]);
    let noise = randn(&[5, 3]);
    let run = |feed: &[(&str, &Tensor)]| {
        let named = feed.iter().map(|(name, x)| ((*name).to_owned(), x.shallow_clone()));
        conversion.evaluate(Samples::named(named)).unwrap().remove(0).1
    };
    assert!(!run(&[("a", &x)]).equal(&run(&[("a", &x)])));
    agree(&[run(&[("a", &x), ("noise_0", &noise)])], &[&x + &noise * 2]).unwrap();
}
