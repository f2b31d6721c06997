// When each thing that the shim uses arrived in standard TensorRT. All the rest is in 10.3, and in every TensorRT-RTX.
//
// Within a major version TensorRT only appends to its vtables, so a shim from newer headers serves an older library as long
// as it calls nothing which that library predates. `scripts/compare_headers.py` checks this table against the headers.
#pragma once

#include <NvInferVersion.h>

#define T2T_OLDEST 100300
#define T2T_CUMULATIVE 100800       // INetworkDefinition::addCumulative
#define T2T_SAME_CAPABILITY 100900  // HardwareCompatibilityLevel::kSAME_COMPUTE_CAPABILITY
#define T2T_ATTENTION 101400        // INetworkDefinition::addAttention, and IAttention
#define T2T_CACHE_UPDATE 101500     // INetworkDefinition::addKVCacheUpdate
#define T2T_NORMALIZATION_V2 101500 // INetworkDefinition::addNormalizationV2
#define T2T_STREAMING 101600        // IBuilder::buildSerializedNetworkToStream, at the latest

#ifdef TRT_MAJOR_RTX
#define T2T_HEADERS_HAVE(arrival) true
constexpr bool T2T_IS_RTX = true;
#else
#define T2T_HEADERS_HAVE(arrival) (NV_TENSORRT_MAJOR * 10000 + NV_TENSORRT_MINOR * 100 >= (arrival))
constexpr bool T2T_IS_RTX = false;
#endif

#if NV_TENSORRT_MAJOR < 1 || !T2T_HEADERS_HAVE(T2T_OLDEST)
#error "tch2trt needs TensorRT 10.3 or later, or TensorRT-RTX. Point TENSORRT_INCLUDE_DIR at such headers."
#endif
