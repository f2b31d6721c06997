// TensorRT's headers include CUDA's for these two handles alone, so no CUDA toolkit is needed to build.
#pragma once

struct CUstream_st;
struct CUevent_st;
using cudaStream_t = CUstream_st*;
using cudaEvent_t = CUevent_st*;
