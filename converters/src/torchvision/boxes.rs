//! The box utilities whose Python control flow depends on the number of boxes.

use tch2trt_network::converter::*;

use super::columns;
use super::regions::tent;
use crate::formula::formula;
use crate::helpers::axes::iota_along;

/// With no boxes the original returns another rank, which its callers reshape away.
#[tensorrt_converter("torchvision.models.detection._utils.BoxCoder.decode")]
fn decode(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let codes = args.tensor("rel_codes")?;
    let boxes = ctx.concat(&args.tensors("boxes")?, 0)?;
    let applies = codes.rank() == 2 && boxes.size(0).depends_on_data();
    let weights = <[f64; 4]>::try_from(args.floats("self.weights")?);
    let Some([wx, wy, ww, wh]) = weights.ok().filter(|_| applies) else {
        decline!("the number of boxes is known, or the codes are no matrix");
    };
    let limit = args.float("self.bbox_xform_clip")?;
    let codes = ctx.reshape_axes(codes, 1..2, &[codes.size(1).floor_div(4), 4.into()])?;
    let boxes = ctx.cast(boxes, codes.dtype()).and_then(|boxes| ctx.unsqueeze(&boxes, 1))?;
    let [dx, dy, dw, dh] = columns(ctx, &codes)?;
    let [left, top, right, bottom] = columns(ctx, &boxes)?;
    let mut corners = Vec::new();
    for side in [-0.5, 0.5] {
        for (inputs, [per_shift, per_growth]) in
            [([&left, &right, &dx, &dw], [wx, ww]), ([&top, &bottom, &dy, &dh], [wy, wh])]
        {
            corners.push(formula(ctx, inputs, |[start, end, shift, growth]| {
                let size = end - start;
                shift / per_shift * size
                    + (start + 0.5 * size)
                    + side * ((growth / per_growth).min(limit).exp() * size)
            })?);
        }
    }
    ctx.concat(&corners, 2)
}

/// Resizing a mask to its box and pasting it is one matrix product for the rows, and one for the columns.
#[tensorrt_converter("torchvision.models.detection.roi_heads.paste_masks_in_image")]
fn paste_masks(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let masks = args.tensor("masks")?;
    let margin = args.int("padding")?;
    let image = args.dims("img_shape")?;
    let Some(side) =
        masks.size(3).constant().filter(|_| masks.rank() == 4 && masks.size(1) == 1 && image.len() == 2)
    else {
        decline!("the masks are not `[boxes, 1, height, width]`");
    };
    let masks = ctx.pad(masks, &[(margin.into(), margin.into()), (margin.into(), margin.into())], 0)?;
    let boxes = args.tensor("boxes")?;
    let [left, top, right, bottom] =
        ctx.reshape_axes(boxes, 1..1, &[1.into(), 1.into()]).and_then(|boxes| columns(ctx, &boxes))?;
    let mut weights = |start: Tensor, end: Tensor, axis: usize| {
        let cells = masks.size(axis + 2);
        let inputs = [start, end, iota_along(ctx, &image[axis], 0, 2)?, ctx.iota(&cells)?];
        formula(ctx, inputs, |[start, end, pixel, cell]| {
            let half = (end - start) * 0.5 * ((side + 2 * margin) as f64 / side as f64);
            let centre = (end + start) * 0.5;
            let first = (centre - half).cast(DType::I64);
            let last = (centre + half).cast(DType::I64);
            let at = (pixel - first + 0.5) * (pixel.term(&cells) / (last - first + 1).max(1)) - 0.5;
            (pixel.ge(first) & pixel.le(last))
                .select(tent(at.clamp(0, &cells - 1), cell), 0)
                .cast(masks.dtype())
        })
    };
    let down = weights(top, bottom, 0)?;
    let across = weights(left, right, 1)?;
    let rows = ctx.matmul(&down, &masks)?;
    ctx.linear(&rows, &across, None)
}
