//! The operators of PyTorch that the compiler itself computes with. Each is one [`Host::call`].
//!
//! They must be in every PyTorch that a host supports, with these leading arguments.

use tch2trt_network::{DType, Scalar};

use super::{Data, Host, Result, Tensor};

/// Declares methods. Each names its operator and overload, and any arguments that follow its own.
macro_rules! operators {
    ($($method:ident($($argument:ident: $ty:ty),*) $(-> $result:ty)? = $name:literal $(. $overload:literal)? $([$($rest:expr),*])?;)*) => {
        impl Tensor {$(
            #[allow(clippy::too_many_arguments, reason = "they are the operator's")]
            #[doc = concat!("`aten::", $name, "`.")]
            pub fn $method(&self, $($argument: $ty),*) -> Result<operators!(@result $($result)?)> {
                let arguments = [self.into() $(, $argument.into())* $($(, $rest.into())*)?];
                call(self.host(), concat!("aten::", $name), concat!($($overload)?), &arguments)
            }
        )*}
    };
    (@result) => { Tensor };
    (@result $result:ty) => { $result };
}

/// Declares methods whose operand is a tensor or a number, which chooses the overload.
macro_rules! binary_operators {
    ($($method:ident)*) => {
        impl Tensor {$(
            pub(crate) fn $method(&self, other: impl Into<Data>) -> Result<Tensor> {
                let other = other.into();
                let overload = if matches!(other, Data::Tensor(_)) { "Tensor" } else { "Scalar" };
                call(self.host(), concat!("aten::", stringify!($method)), overload, &[self.into(), other])
            }
        )*}
    };
}

binary_operators!(add sub mul div remainder eq ne gt ge lt le);

// These write to their first operand, which spares a large result its fresh pages.
binary_operators!(add_ sub_ mul_ div_);
operators! {
    abs_() = "abs_";
    clamp_(min: f64, max: f64) = "clamp_";
}

// Each element by itself.
operators! {
    abs() = "abs";
    acos() = "acos";
    acosh() = "acosh";
    asin() = "asin";
    asinh() = "asinh";
    atan() = "atan";
    atanh() = "atanh";
    ceil() = "ceil";
    clamp(min: f64, max: f64) = "clamp";
    clamp_max(max: f64) = "clamp_max";
    clamp_min(min: f64) = "clamp_min";
    cos() = "cos";
    cosh() = "cosh";
    div_rounding(other: &Tensor, mode: &str) = "div"."Tensor_mode";
    erf() = "erf";
    exp() = "exp";
    expm1() = "expm1";
    floor() = "floor";
    floor_divide(other: i64) = "floor_divide"."Scalar";
    frac() = "frac";
    gelu(approximation: &str) = "gelu";
    isfinite() = "isfinite";
    isinf() = "isinf";
    isnan() = "isnan";
    log() = "log";
    log2() = "log2";
    logical_and(other: &Tensor) = "logical_and";
    logical_not() = "logical_not";
    logical_or(other: &Tensor) = "logical_or";
    logical_xor(other: &Tensor) = "logical_xor";
    masked_fill(mask: &Tensor, value: f64) = "masked_fill"."Scalar";
    maximum(other: &Tensor) = "maximum";
    minimum(other: &Tensor) = "minimum";
    nan_to_num(nan: f64, above: f64, below: f64) = "nan_to_num";
    neg() = "neg";
    pow(exponent: &Tensor) = "pow"."Tensor_Tensor";
    powi(exponent: i64) = "pow"."Tensor_Scalar";
    reciprocal() = "reciprocal";
    relu() = "relu";
    round() = "round";
    sigmoid() = "sigmoid";
    sign() = "sign";
    sin() = "sin";
    sinh() = "sinh";
    sqrt() = "sqrt";
    tan() = "tan";
    tanh() = "tanh";
    choose(then: &Tensor, otherwise: &Tensor) = "where"."self";
}

// Reductions, and work along an axis.
operators! {
    all() = "all";
    amax(axes: &[i64], keep: bool) = "amax";
    amin(axes: &[i64], keep: bool) = "amin";
    aminmax() -> (Tensor, Tensor) = "aminmax";
    argmax() = "argmax";
    bincount() = "bincount";
    cumsum(axis: i64) = "cumsum";
    equal(other: &Tensor) -> bool = "equal";
    is_nonzero() -> bool = "is_nonzero";
    item() -> Scalar = "item";
    mean(axes: &[i64], keep: bool) = "mean"."dim";
    norm() = "linalg_vector_norm";
    prod(axis: i64, keep: bool) = "prod"."dim_int";
    softmax(axis: i64) = "softmax"."int";
    sort(stable: bool, axis: i64, descending: bool) -> (Tensor, Tensor) = "sort"."stable";
    sum(axes: &[i64], keep: bool) = "sum"."dim_IntList";
    sum_all(dtype: DType) = "sum";
}

// Layers.
operators! {
    avg_pool2d(size: &[i64], stride: &[i64]) = "avg_pool2d";
    avg_pool3d(size: &[i64], stride: &[i64]) = "avg_pool3d";
    cdist(other: &Tensor, p: f64) = "cdist";
    convolution(
        kernel: &Tensor, bias: Option<&Tensor>, stride: &[i64], padding: &[i64], dilation: &[i64], transposed: bool,
        output_padding: &[i64], groups: i64
    ) = "convolution";
    grid_sampler(grid: &Tensor, mode: i64, padding: i64, align_corners: bool) = "grid_sampler";
    layer_norm(sizes: &[i64], scale: Option<&Tensor>, bias: Option<&Tensor>, epsilon: f64) = "layer_norm" [false];
    matmul(other: &Tensor) = "matmul";
    max_pool2d(size: &[i64], stride: &[i64]) = "max_pool2d";
    max_pool3d(size: &[i64], stride: &[i64]) = "max_pool3d";
}

// Moving elements.
operators! {
    as_strided(sizes: &[i64], strides: &[i64], offset: i64) = "as_strided";
    expand(sizes: &[i64]) = "expand";
    flip(axes: &[i64]) = "flip";
    gather(axis: i64, indices: &Tensor) = "gather";
    index_copy(axis: i64, indices: &Tensor, source: &Tensor) = "index_copy";
    index_select(axis: i64, indices: &Tensor) = "index_select";
    movedim(from: i64, to: i64) = "movedim"."int";
    narrow(axis: i64, start: i64, length: i64) = "narrow";
    pad(amounts: &[i64], value: f64) = "constant_pad_nd";
    permute(order: &[i64]) = "permute";
    repeat_interleave(repeats: i64, axis: i64) = "repeat_interleave"."self_int";
    reshape(sizes: &[i64]) = "reshape";
    scatter(axis: i64, indices: &Tensor, source: &Tensor) = "scatter"."src";
    select(axis: i64, index: i64) = "select"."int";
    slice(axis: i64, start: Option<i64>, end: Option<i64>, step: i64) = "slice"."Tensor";
    transpose(first: i64, second: i64) = "transpose"."int";
    tril() = "tril";
    unfold(axis: i64, size: i64, step: i64) = "unfold";
    view(sizes: &[i64]) = "view";
}

// Types, memory and gradients.
operators! {
    contiguous() = "contiguous";
    copy() = "clone";
    copy_(source: &Tensor) = "copy_";
    detach() = "detach";
    full_like(value: f64) = "full_like";
    new_full(sizes: &[i64], value: f64) = "new_full";
    require_grad() = "requires_grad_";
    resolve_conj() = "resolve_conj";
    resolve_neg() = "resolve_neg";
    to_cpu() = "cpu";
    to_device(device: &str) = "to"."prim_Device";
    to_dtype(dtype: DType) = "to"."dtype";
    to_scalar_type(scalar_type: i64) = "to"."dtype";
    view_as_complex() = "view_as_complex";
    view_as_real() = "view_as_real";
    view_as_type(scalar_type: i64) = "view"."dtype";
    zero_() = "zero_";
    normal_() = "normal_";
    uniform_() = "uniform_";
}

impl Tensor {
    pub(crate) fn arange(host: &dyn Host, length: i64) -> Result<Self> {
        call(host, "aten::arange", "", &[length.into(), DType::I64.into(), Data::None, Data::Device])
    }

    pub(crate) fn zeros(host: &dyn Host, sizes: &[i64], scalar_type: i64) -> Result<Self> {
        call(host, "aten::zeros", "", &[sizes.into(), scalar_type.into(), Data::None, Data::Device])
    }

    /// A tensor whose elements have any values.
    pub fn empty(host: &dyn Host, sizes: &[i64], dtype: DType, device: &str) -> Result<Self> {
        call(host, "aten::empty", "memory_format", &[sizes.into(), dtype.into(), Data::None, device.into()])
    }

    pub(crate) fn empty_strided(
        host: &dyn Host,
        sizes: &[i64],
        strides: &[i64],
        dtype: DType,
    ) -> Result<Self> {
        let arguments = [sizes.into(), strides.into(), dtype.into(), Data::None, Data::Device];
        call(host, "aten::empty_strided", "", &arguments)
    }

    pub(crate) fn cat(parts: &[Self], axis: i64) -> Result<Self> {
        Self::join("aten::cat", parts, axis)
    }

    pub(crate) fn stack(parts: &[Self], axis: i64) -> Result<Self> {
        Self::join("aten::stack", parts, axis)
    }

    fn join(name: &str, parts: &[Self], axis: i64) -> Result<Self> {
        let first = parts.first().ok_or("there are no tensors to join")?;
        call(first.host(), name, "", &[parts.into(), axis.into()])
    }

    pub(crate) fn requires_grad(&self) -> Result<bool> {
        call(self.host(), "prim::requires_grad", "", &[self.into()])
    }

    /// The gradient of this scalar by each of `inputs`, or `None` for one that takes no part in it.
    pub(crate) fn gradients(&self, inputs: &[Self]) -> Result<Vec<Option<Self>>> {
        let outputs = Data::List(vec![self.into()]);
        let allow_unused = true;
        let arguments = [outputs, inputs.into(), Data::None, Data::None, false.into(), allow_unused.into()];
        call(self.host(), "aten::grad", "", &arguments)
    }
}

fn call<T: Results>(host: &dyn Host, name: &str, overload: &str, arguments: &[Data]) -> Result<T> {
    let results = host.call(name, overload, arguments, usize::MAX)?;
    T::read(&results).ok_or_else(|| format!("{name} gave {results:?}").into())
}

/// What an operator may return.
trait Results: Sized {
    fn read(results: &[Data]) -> Option<Self>;
}

impl Results for Tensor {
    fn read(results: &[Data]) -> Option<Self> {
        results.first()?.as_tensor().cloned()
    }
}

impl Results for (Tensor, Tensor) {
    fn read(results: &[Data]) -> Option<Self> {
        Tensor::read(results).zip(Tensor::read(results.get(1..)?))
    }
}

impl Results for Vec<Option<Tensor>> {
    fn read(results: &[Data]) -> Option<Self> {
        Some(results.first()?.leaves().into_iter().map(|leaf| leaf.as_tensor().cloned()).collect())
    }
}

impl Results for bool {
    fn read(results: &[Data]) -> Option<Self> {
        results.first()?.clone().into_bool()
    }
}

impl Results for Scalar {
    fn read(results: &[Data]) -> Option<Self> {
        results.first()?.clone().into_scalar()
    }
}
