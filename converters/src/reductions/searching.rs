//! Finding values in a sequence.

use tch2trt_network::converter::*;

use crate::formula::formula;
use crate::helpers::arguments::{flag, name_among, tensor_among};
use crate::helpers::axes::{limit_pairs, take_along};
use crate::helpers::search::binary_search;

#[tensorrt_converter("aten::searchsorted", "aten::bucketize")]
fn searchsorted(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let mut sequence = tensor_among(args, &["sorted_sequence", "boundaries"])?.clone();
    ensure!(sequence.rank() > 0, "there is no sequence to search in");
    if let Some(sorter) = args.optional("sorter", Args::tensor)? {
        sequence = take_along(ctx, &sequence, sequence.rank() - 1, sorter)?;
    }
    let right = flag(args, "right")? | (args.optional("side", Args::str)? == Some("right"));
    let values = args.operand("self")?;
    let dtype = result_type(&[&Operand::from(&sequence), &values]);
    let sequence = ctx.cast(sequence, dtype)?;
    let values = ctx.cast(values, dtype)?;
    let places = binary_search(ctx, &sequence, &values, right)?;
    ctx.cast(places, if args.bool("out_int32")? { DType::I32 } else { DType::I64 })
}

#[tensorrt_converter("aten::isin")]
fn isin(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    args.ignore(&["assume_unique"]);
    let x = args.operand(name_among(args, &["elements", "element"]))?;
    let tests = args.operand(name_among(args, &["test_elements", "test_element"]))?;
    let invert = args.bool("invert")?;
    let dtype = result_type(&[&x, &tests]);
    let x = ctx.cast(x, dtype)?;
    let tests = ctx.cast(tests, dtype)?;
    limit_pairs(&(x.count() * tests.count()))?;
    let pair = [ctx.along(&x, 0, 2)?, ctx.along(&tests, 1, 2)?];
    let found = formula(ctx, pair, |[x, tests]| {
        let found = x.eq(tests).reduce(Reduce::Max, &[1]);
        if invert { !found } else { found }
    })?;
    ctx.reshape(&found, x.shape())
}
