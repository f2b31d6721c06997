//! Reading arguments whose name or presence differs between the operators that share a converter.

use tch2trt_network::converter::*;

/// Whichever of `names` this operator has, or else the first.
pub(crate) fn name_among<'a>(args: &Args, names: &[&'a str]) -> &'a str {
    names.iter().find(|name| args.has(name)).unwrap_or(&names[0])
}

/// The tensor that each of these operators has its own name for.
pub(crate) fn tensor_among<'a>(args: &'a Args, names: &[&str]) -> Result<&'a Tensor> {
    args.tensor(name_among(args, names))
}

/// A bool that is false if it is `None` or missing from this overload.
pub(crate) fn flag(args: &Args, name: &str) -> Result<bool> {
    Ok(args.optional(name, Args::bool)? == Some(true))
}

/// `self` and `other`.
pub(crate) fn operands(args: &Args) -> Result<[Operand; 2]> {
    Ok([args.operand("self")?, args.operand("other")?])
}

/// An axis among `rank`, where a negative value counts from the end.
pub(crate) fn axis_among(args: &Args, name: &str, rank: usize) -> Result<usize> {
    let dim = args.int(name)?;
    let rank = rank as i64;
    ensure!((-rank..rank).contains(&dim), "`{name}` = {dim} is out of range for {rank} axes");
    Ok(dim.rem_euclid(rank) as usize)
}

/// The elements of a constant tensor of integers.
pub(crate) fn constant_integers(x: &Tensor) -> Option<Vec<i64>> {
    Some(x.weights()?.values().map(Scalar::to_i64).collect())
}

/// The number in a name such as `max_pool2d`.
pub(crate) fn spatial_rank(args: &Args) -> usize {
    ["1d", "2d"].iter().position(|suffix| args.op().contains(suffix)).map_or(3, |index| index + 1)
}

/// Refuses an operator whose argument `name` asks for the behaviour of training.
pub(crate) fn refuse_training<T>(name: &str) -> Result<T> {
    unsupported!(
        "`{name}` is true: either the model was saved before `model.eval()`, or its code passes that itself"
    )
}
