//! The layers of a network. All but `Count` and `Check` are TensorRT's, and mean what NVIDIA documents.

pub use crate::elementwise::{Binary, Unary};
use crate::plugin::PluginCall;
use crate::{DType, Dim, Symbol, Weights};

/// What a node computes. Each variant says which inputs it takes.
///
/// Where a layer broadcasts, its inputs have equal ranks, and sizes that are equal or 1.
///
/// Type inference, the evaluator, the precision policy and each back end match this with no wildcard, so a new layer is
/// a compile error in each of them.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub enum Layer {
    /// `[]`: a constant.
    Constant(Weights),
    /// `[]`: a size as an `I64` tensor of rank 0, computed from the inputs' shapes.
    Size(Dim),
    /// `[]`: `0, 1, ..., length - 1` as `I64`.
    Iota { length: Dim },
    /// `[x]`: a float is rounded towards zero to make an integer, and any nonzero value is true.
    Cast(DType),
    /// `[x, scale]`, floating-point: `x / scale`, rounded to the nearest value of `to`, with halves to even, and
    /// clamped to its range. `to` is `I8`, `F8` or `I4`. `scale` is a positive constant. Without `axis` it has rank 0.
    /// Otherwise it has one element for each position along `axis`, or else the shape of `x` with that axis divided
    /// into equal blocks.
    Quantize { to: DType, axis: Option<usize> },
    /// `[levels, scale]`: their product in the type of `scale`, which is laid out as for [`Layer::Quantize`].
    Dequantize { axis: Option<usize> },
    /// `[x]`, floating-point.
    Activation(Activation),
    /// `[x, slope]`, floating-point, with `slope` broadcast: `x` where positive and `slope * x` elsewhere.
    ParametricRelu,
    /// `[x]`.
    Unary(Unary),
    /// `[a, b]`, of one type, broadcast.
    Binary(Binary),
    /// `[condition, then, else]`, broadcast.
    Select,
    /// `[x]`, not `Bool`. The reduced axes stay, with size 1.
    Reduce { op: Reduce, axes: Vec<usize> },
    /// `[x]`, not `Bool`: inclusive running sums.
    CumulativeSum { axis: usize },
    /// `[x]`, floating-point, of rank 2 or more.
    Softmax { axis: usize },
    /// `[x, scale, bias]`, floating-point: `(x - mean) / sqrt(variance + epsilon) * scale + bias`, over
    /// the trailing axes from `first_axis`. `scale` and `bias` have size 1 on the other axes.
    Normalization { first_axis: usize, epsilon: f64 },
    /// `[a, b]`, floating-point, of rank 2 or more, with the leading axes broadcast.
    MatMul { transpose_b: bool },
    /// `[x, kernel]` or `[x, kernel, bias]`, over 2 or 3 axes, laid out as in PyTorch.
    Convolution { window: Window, groups: i64 },
    /// As [`Layer::Convolution`], transposed. Padding crops the result.
    Deconvolution { window: Window, groups: i64 },
    /// `[x]`, floating-point, over its last 2 or 3 axes after a batch and a channel axis. No dilation.
    Pooling { op: Pooling, size: Vec<i64>, window: Window },
    /// `[x]`, floating-point. Linear resizes at most the last 3 axes, and cubic the last 2.
    Resize { shape: Vec<Dim>, mode: Interpolation, coordinates: Coordinates },
    /// `[x, grid]`, floating-point, of rank 4 or 5, laid out as in PyTorch. Standard TensorRT has rank 5
    /// only from 11.2.
    GridSample { mode: Interpolation, align_corners: bool, outside: Outside },
    /// `[x]`.
    Reshape(Vec<Dim>),
    /// `[x]`: axis `i` of the result is axis `order[i]` of `x`.
    Transpose(Vec<usize>),
    /// `[x]`, or `[x, value]` with [`Outside::Fill`]: element `i` is `x[start + i * stride]`.
    Slice { start: Vec<Dim>, size: Vec<Dim>, stride: Vec<i64>, outside: Option<Outside> },
    /// One or more tensors of one type.
    Concat { axis: usize },
    /// `[data, indices]`: `axis` is replaced by the axes of `indices`, which are not negative.
    Gather { axis: usize },
    /// `[data, indices]`, as `torch.gather`, with sizes equal off `axis`.
    GatherElements { axis: usize },
    /// `[data, indices, updates]`, as `torch.scatter`. Of updates to one element, any may win.
    ScatterElements { axis: usize },
    /// `[cache, update, start]`: the cache, which is floating-point and `[batch, heads, capacity, features]`, with the
    /// positions of `update` written from `start` on. `start` is `I32`, with one element for each row. Positions past
    /// the capacity are dropped. In an engine the result shares the cache's memory, so the two must be a
    /// [`State`](crate::State).
    CacheUpdate,
    /// `[x]`, not `Bool`, of rank 2 or more: the sorted values, and their `I64` indices.
    /// Equal values may come in any order. TensorRT takes only the last four axes, so for an earlier one
    /// [`Network::add`](crate::Network::add) adds transposes around a TopK along the last.
    TopK { largest: bool, k: Dim, axis: usize },
    /// `[query, key, value]` or `[query, key, value, mask]`: `softmax(query @ key.mT + mask) @ value`, unscaled.
    ///
    /// Each is `[batch, heads, length, features]`, and each head of `key` and `value` serves an equal run of
    /// those of `query`. The mask is floating-point, or `Bool` for where to attend; only its batch and heads
    /// broadcast. With `causal` there is no mask, and query `i` attends to keys up to `i`.
    Attention { causal: bool },
    /// `[scanned..., initial...]`: opens a loop. It gives one slice of each scanned tensor, and then the current
    /// value of each state. What is computed from those is the loop's body, and is read only within it.
    Loop { trips: Dim, scans: Vec<Along> },
    /// `[condition, initial...]`: opens a loop that runs while its first state, a `Bool` of rank 0, is true. It
    /// gives the current value of each state.
    While,
    /// `[first, next..., stacked...]`: closes the innermost loop, whose first output is `first`. It gives the
    /// last value of each state, and then each stacked tensor's values along a new axis.
    LoopEnd { stacks: Vec<Along> },
    /// `[condition, then..., otherwise...]`: one half or the other, by a `Bool` of rank 0. What only one half
    /// depends on is computed only if that half is chosen.
    Conditional,
    /// `[value]`, an `I64` of rank 0: gives the symbol that value, and returns it. Padding replaces this layer.
    Count(Symbol),
    /// `[holds]`, a `Bool` of rank 0: the run fails with this message unless it is true. Padding replaces this
    /// layer.
    Check(String),
    /// Whatever the plugin takes. TensorRT-RTX has no such layer.
    Plugin(Box<PluginCall>),
}

impl Layer {
    /// Whether a [`Layer::LoopEnd`] must follow.
    pub fn opens_loop(&self) -> bool {
        matches!(self, Self::Loop { .. } | Self::While)
    }

    /// Whether it is a cast, an activation, a unary or binary operation, or a selection.
    pub fn is_pointwise(&self) -> bool {
        matches!(self, Self::Cast(_) | Self::Activation(_) | Self::Unary(_) | Self::Binary(_) | Self::Select)
    }
}

/// How a loop's iterations lie in a tensor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Along {
    /// The axis that has one element for each.
    pub axis: usize,
    /// Whether the first iteration is at the end.
    pub reverse: bool,
}

/// The largest `k` that [`Layer::TopK`] takes.
pub const MAX_TOP_K: i64 = 3840;

/// A pointwise function that TensorRT can fuse into the layer before it.
#[derive(Debug, Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub enum Activation {
    Relu,
    Sigmoid,
    Tanh,
    LeakyRelu {
        alpha: f64,
    },
    /// `x` where positive, and `alpha * (exp(x) - 1)` elsewhere.
    Elu {
        alpha: f64,
    },
    Clip {
        min: f64,
        max: f64,
    },
    /// `alpha * x + beta`, clipped to `0..=1`.
    HardSigmoid {
        alpha: f64,
        beta: f64,
    },
    GeluErf,
    GeluTanh,
}

/// How the elements along some axes become one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Reduce {
    Sum,
    Prod,
    Max,
    Min,
    Mean,
}

/// How a window's elements become one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Pooling {
    Max,
    /// With `count_padding`, the padding must be the same at both ends.
    Average {
        count_padding: bool,
    },
}

/// How a kernel slides over the spatial axes. Each field has one entry per axis.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Window {
    /// The step between positions.
    pub stride: Vec<i64>,
    /// The step between the kernel's taps.
    pub dilation: Vec<i64>,
    /// Padding at the start.
    pub before: Vec<i64>,
    /// Padding at the end.
    pub after: Vec<i64>,
}

/// How a value between elements is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Interpolation {
    /// A resize rounds down with [`Coordinates::Asymmetric`], and otherwise rounds halves up.
    /// A grid sample rounds halves to even.
    Nearest,
    Linear,
    /// With the coefficient -0.75.
    Cubic,
}

/// Where output element `i` of a resize lies in the input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Coordinates {
    /// `i * (input - 1) / (output - 1)`.
    AlignCorners,
    /// `i * input / output`.
    Asymmetric,
    /// `(i + 0.5) * input / output - 0.5`.
    HalfPixel,
}

/// What is read outside a tensor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outside {
    /// A given value; for a grid sample, zero.
    Fill,
    /// The nearest element.
    Clamp,
    /// The mirror image, without repeating the edge.
    Reflect,
    /// The other end.
    Wrap,
}
