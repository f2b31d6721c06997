//! `libtch2trt_plugins.so`. The plugins themselves are in `kernels/`, which a Rust program links instead.

tch2trt_tensorrt::export_plugins!(tch2trt_kernels::LeakyRelu, tch2trt_kernels::Interpolate);
