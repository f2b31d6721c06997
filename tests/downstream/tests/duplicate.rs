//! A second converter for an operator, without `override`.

use tch2trt::converter::*;

#[tensorrt_converter("aten::add.Tensor")]
fn add(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.add(args.operand("self")?, args.operand("other")?)
}

#[test]
fn a_duplicate_fails_every_conversion_and_names_both() {
    let error = downstream::convert(|x| x.relu()).unwrap_err();
    assert!(matches!(error, tch2trt::Error::Registry(_)));
    assert_eq!(
        error.to_string(),
        "aten::add.Tensor has two converters, in `duplicate` and `tch2trt_converters::arithmetic`; \
         remove one, or mark exactly one with `override`"
    );
}
