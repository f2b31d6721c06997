//! The builder's entries, which record what the real builder is given. Builds take turns, so there is one record.
#![allow(unsafe_op_in_unsafe_fn)]

use std::ffi::{CStr, c_char, c_void};
use std::sync::{LazyLock, Mutex};
use std::{fs, mem, ptr, slice};

use readback::Definition;
use tch2trt_tensorrt::__private::sys::*;

use crate::machine::{CAPABILITIES, current};
use crate::protocol::{Profile, Recording, Settings, send};
use crate::shim::{real, sizes};
use crate::with_machine;

/// `nvinfer1::ComputeCapability::kCURRENT`.
const CURRENT_GPU: i32 = 1;

/// The settings so far, and the profile that is being filled.
static BUILD: LazyLock<Mutex<(Settings, Profile)>> = LazyLock::new(Mutex::default);

pub(crate) fn record(shim: &mut Shim) {
    shim.t2t_config_create = config_create;
    shim.t2t_config_set_compute_capabilities = set_compute_capabilities;
    shim.t2t_profile_set = profile_set;
    shim.t2t_config_add_profile = add_profile;
    shim.t2t_build = build;
}

unsafe extern "C" fn config_create(builder: *mut IBuilder) -> *mut IBuilderConfig {
    *BUILD.lock().unwrap() = Default::default();
    real().t2t_config_create(builder)
}

/// The real builder sees no device, so it is told the capability of the current one.
unsafe extern "C" fn set_compute_capabilities(
    config: *mut IBuilderConfig,
    first: *const i32,
    count: i32,
) -> bool {
    let mut capabilities = slice::from_raw_parts(first, count as usize).to_vec();
    if capabilities == [CURRENT_GPU] {
        let device = with_machine(|_| current()).unwrap();
        capabilities = vec![CAPABILITIES[device]];
    }
    BUILD.lock().unwrap().0.capabilities = capabilities.clone();
    real().t2t_config_set_compute_capabilities(config, capabilities.as_ptr(), count)
}

unsafe extern "C" fn profile_set(
    profile: *mut IOptimizationProfile,
    input: *const c_char,
    min: Dims,
    opt: Dims,
    max: Dims,
) -> bool {
    let name = CStr::from_ptr(input).to_string_lossy().into_owned();
    BUILD.lock().unwrap().1.insert(name, [min, opt, max].map(sizes));
    real().t2t_profile_set(profile, input, min, opt, max)
}

unsafe extern "C" fn add_profile(config: *mut IBuilderConfig, profile: *mut IOptimizationProfile) -> bool {
    let (settings, filled) = &mut *BUILD.lock().unwrap();
    settings.profiles.push(mem::take(filled));
    real().t2t_config_add_profile(config, profile)
}

unsafe extern "C" fn build(
    builder: *mut IBuilder,
    network: *mut INetworkDefinition,
    config: *mut IBuilderConfig,
    cancelled: *const bool,
    sink: t2t_sink,
) -> bool {
    unsafe extern "C" fn collect(plan: *mut c_void, data: *const c_void, size: usize) -> bool {
        (*plan.cast::<Vec<u8>>()).extend(slice::from_raw_parts(data.cast::<u8>(), size));
        true
    }
    let definition = Definition::copy(network.cast(), ptr::null_mut(), None).unwrap();
    let mut plan = Vec::<u8>::new();
    let own = t2t_sink { state: (&raw mut plan).cast(), write: Some(collect), ..sink };
    if !real().t2t_build(builder, network, config, cancelled, own) {
        return false;
    }
    let file = fs::File::create(Recording::path(&plan)).unwrap();
    send(file, &Recording { definition, settings: BUILD.lock().unwrap().0.clone() });
    sink.write.unwrap()(sink.state, plan.as_ptr().cast(), plan.len())
}
