//! Convolutions, plain and transposed, over one to three axes.

use tch2trt_network::converter::*;

use super::dynamic_kernels::{as_product, transposed_as_product};
use super::windows::{at_least_2d, with_spatial_layout};
use crate::helpers::axes::dilate;

#[tensorrt_converter(
    "aten::conv1d",
    "aten::conv2d",
    "aten::conv3d",
    "aten::convolution",
    "aten::_convolution",
    "aten::_convolution_mode",
    "aten::conv_transpose1d",
    "aten::conv_transpose2d",
    "aten::conv_transpose3d"
)]
fn convolution(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    args.ignore(&["benchmark", "deterministic", "cudnn_enabled", "allow_tf32"]);
    let x = args.tensor("input")?;
    let kernel = args.tensor("weight")?;
    let bias = args.optional("bias", Args::tensor)?;
    ensure!(kernel.rank() > 2, "`weight` is {}, and must have rank 3 to 5", kernel.ty());
    let axes = kernel.rank() - 2;
    let groups = args.dim("groups")?;
    let stride = args.ints_per_axis("stride", axes)?;
    let dilation = args.ints_per_axis("dilation", axes)?;
    let (before, after) = match args.get("padding")? {
        Arg::Str(mode) if mode == "same" => {
            let Some(sizes) = Dim::constants(&kernel.shape()[2..]) else {
                unsupported!("with `padding` = \"same\", the window of `weight` must have a fixed size");
            };
            let extents = sizes.iter().zip(&dilation).map(|(size, step)| (size - 1) * step);
            extents.map(|total| (total / 2, total - total / 2)).unzip()
        }
        Arg::Str(mode) if mode == "valid" => (vec![0; axes], vec![0; axes]),
        _ => (args.ints_per_axis("padding", axes)?, args.ints_per_axis("padding", axes)?),
    };
    let mut window = Window { stride, dilation, before, after };
    let is_transposed =
        args.op().contains("transpose") || args.optional("transposed", Args::bool)? == Some(true);
    if is_transposed {
        for (after, extra) in window.after.iter_mut().zip(args.ints_per_axis("output_padding", axes)?) {
            *after -= extra;
        }
    }
    args.ignore(&["output_padding"]);
    let window = at_least_2d(window);
    with_spatial_layout(ctx, x, axes, |ctx, x| {
        let kernel = widened_kernel(ctx, kernel)?;
        match (groups.constant().filter(|_| kernel.count().constant().is_some()), is_transposed) {
            (Some(groups), false) => {
                let inputs: Vec<_> = [x, &kernel].into_iter().chain(bias).collect();
                ctx.layer(Layer::Convolution { window, groups }, &inputs)
            }
            (Some(groups), true) => transposed(ctx, x, kernel, bias, window, groups),
            (None, false) => as_product(ctx, x, &kernel, &window, &groups).and_then(|y| biased(ctx, y, bias)),
            (None, true) => {
                transposed_as_product(ctx, x, &kernel, &window, &groups).and_then(|y| biased(ctx, y, bias))
            }
        }
    })
}

fn transposed(
    ctx: &mut Context,
    x: &Tensor,
    mut kernel: Tensor,
    bias: Option<&Tensor>,
    mut window: Window,
    groups: i64,
) -> Result<Tensor> {
    // TensorRT cannot stride and dilate at once, so the gaps go into the kernel.
    if window.stride.iter().any(|&step| step > 1) {
        for (axis, step) in (2..).zip(&mut window.dilation) {
            kernel = dilate(ctx, &kernel, axis, std::mem::replace(step, 1))?;
        }
    }
    // Output padding beyond what was cropped is reached by no tap, and holds only the bias.
    let beyond: Vec<_> = window
        .after
        .iter_mut()
        .map(|after| (Dim::from(0), (-std::mem::replace(after, 0.max(*after))).max(0).into()))
        .collect();
    let layer = Layer::Deconvolution { window, groups };
    if beyond.iter().all(|(_, amount): &(Dim, Dim)| *amount == 0) {
        return ctx.layer(layer, &[x, &kernel].into_iter().chain(bias).collect::<Vec<_>>());
    }
    let y = ctx.layer(layer, &[x, &kernel])?;
    let y = ctx.pad(&y, &beyond, 0)?;
    biased(ctx, y, bias)
}

fn biased(ctx: &mut Context, y: Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let Some(bias) = bias else { return Ok(y) };
    let bias = ctx.along(bias, 1, y.rank())?;
    ctx.add(y, bias)
}

fn widened_kernel(ctx: &mut Context, kernel: &Tensor) -> Result<Tensor> {
    if kernel.rank() == 3 { ctx.unsqueeze(kernel, 3) } else { Ok(kernel.clone()) }
}
