//! The functions of CUDA's driver that our runtime calls. Each pointer is as CUDA's headers say.
#![allow(non_snake_case, unsafe_op_in_unsafe_fn)]

use std::ffi::c_char;
use std::slice;

use cudarc::driver::sys::{CUdevice_attribute as Attribute, CUresult};

use crate::machine::{CAPABILITIES, CURRENT, Handle, Machine, Result, Span, Work, current, refused};
use crate::with_machine;

/// Each body has the machine, and gives a `Result`.
macro_rules! functions {
    ($machine:ident; $(fn $name:ident($($argument:tt: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_variables)]
        unsafe extern "C" fn $name($($argument: $type),*) -> CUresult {
            match with_machine(|$machine: &mut Machine| -> Result { $body }) {
                Ok(()) => CUresult::CUDA_SUCCESS,
                Err(message) => {
                    eprintln!("simulated device: {} fails: {message}", stringify!($name));
                    CUresult::CUDA_ERROR_INVALID_VALUE
                }
            }
        }
    )*};
}

unsafe fn give<T>(place: *mut T, value: T) -> Result {
    place.write(value);
    Ok(())
}

functions! {
    machine;

    fn cuInit(flags: u32) { Ok(()) }
    fn cuDriverGetVersion(version: *mut i32) { give(version, 13000) }
    fn cuGetErrorName(error: CUresult, name: *mut *const c_char) { give(name, c"CUDA_ERROR_INVALID_VALUE".as_ptr()) }
    fn cuGetErrorString(error: CUresult, text: *mut *const c_char) { give(text, c"the simulated device refuses".as_ptr()) }

    fn cuDeviceGetCount(count: *mut i32) { give(count, CAPABILITIES.len() as i32) }
    fn cuDeviceGet(device: *mut i32, ordinal: i32) {
        if (ordinal as usize) < CAPABILITIES.len() { give(device, ordinal) } else { refused("there is no such device") }
    }
    fn cuDeviceGetName(name: *mut c_char, capacity: i32, device: i32) {
        give(name.cast(), *b"a simulated device, which is not a GPU\0")
    }
    fn cuDeviceGetAttribute(value: *mut i32, attribute: Attribute, device: i32) {
        let capability = CAPABILITIES[device as usize];
        match attribute {
            Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => give(value, capability / 10),
            Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => give(value, capability % 10),
            // Only the first device allocates in a stream's order, so that both ways are run.
            Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED => give(value, i32::from(device == 0)),
            _ => refused("the attribute is not simulated"),
        }
    }

    // A context is its device's index plus 1.
    fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32) { give(context, device as usize + 1) }
    fn cuDevicePrimaryCtxRelease_v2(device: i32) { Ok(()) }
    fn cuCtxGetCurrent(context: *mut Handle) { give(context, CURRENT.get().map_or(0, |device| device + 1)) }
    fn cuCtxSetCurrent(context: Handle) {
        CURRENT.set(context.checked_sub(1));
        Ok(())
    }
    fn cuCtxGetDevice(device: *mut i32) { give(device, current()? as i32) }
    fn cuCtxGetId(context: Handle, id: *mut u64) { give(id, current()? as u64) }
    fn cuCtxSynchronize() { machine.synchronize_device() }
    fn cuModuleLoadData(module: *mut Handle, image: *const u8) { refused("kernels are not simulated") }

    // Triton's Python back end finds this library too, and needs these to exist.
    fn cuDevicePrimaryCtxGetState(device: i32, flags: *mut u32, is_active: *mut i32) { give(is_active, 0) }
    fn cuPointerGetAttribute(value: *mut u8, attribute: u32, address: u64) { refused("Triton has no memory here") }

    fn cuMemAlloc_v2(address: *mut u64, length: usize) { give(address, machine.allocate(length)?) }
    fn cuMemAllocAsync(address: *mut u64, length: usize, stream: Handle) {
        machine.mark(stream)?;
        give(address, machine.allocate(length)?)
    }
    fn cuMemFree_v2(address: u64) { machine.free(address) }
    fn cuMemFreeAsync(address: u64, stream: Handle) { machine.submit(stream, Work::Free(address)) }
    fn cuMemsetD8Async(address: u64, byte: u8, length: usize, stream: Handle) {
        machine.submit(stream, Work::Write(address, vec![byte; length].into()))
    }
    fn cuMemcpyDtoDAsync_v2(to: u64, address: u64, length: usize, stream: Handle) {
        machine.submit(stream, Work::Copy { from: Span { address, length }, to })
    }
    // The host's memory is not pinned, so CUDA is done with it when these two return.
    fn cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, length: usize, stream: Handle) {
        machine.submit(stream, Work::Write(to, slice::from_raw_parts(from, length).into()))
    }
    fn cuMemcpyDtoHAsync_v2(to: *mut u8, address: u64, length: usize, stream: Handle) {
        machine.synchronize(stream)?;
        slice::from_raw_parts_mut(to, length).copy_from_slice(machine.memory(current()?, Span { address, length })?);
        Ok(())
    }

    fn cuStreamCreate(stream: *mut Handle, flags: u32) { give(stream, machine.new_stream()?) }
    fn cuStreamDestroy_v2(stream: Handle) { machine.destroy_stream(stream) }
    fn cuStreamSynchronize(stream: Handle) { machine.synchronize(stream) }
    fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) {
        machine.events.get(&event).copied().map_or(Ok(()), |mark| machine.submit(stream, Work::Wait(mark)))
    }

    fn cuEventCreate(event: *mut Handle, flags: u32) { give(event, current().map(|_| machine.new_handle())?) }
    fn cuEventRecord(event: Handle, stream: Handle) {
        let mark = machine.mark(stream)?;
        machine.events.insert(event, mark);
        Ok(())
    }
    fn cuEventDestroy_v2(event: Handle) {
        machine.events.remove(&event);
        Ok(())
    }

    fn cuStreamIsCapturing(stream: Handle, status: *mut u32) { give(status, machine.stream(stream)?.capture.is_some().into()) }
    fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) {
        if stream == 0 {
            return refused("the default stream cannot capture");
        }
        machine.stream(stream)?.capture.replace(Vec::new()).map_or(Ok(()), |_| refused("it is capturing already"))
    }
    fn cuStreamEndCapture(stream: Handle, graph: *mut Handle) {
        let Some(work) = machine.stream(stream)?.capture.take() else { return refused("it is not capturing") };
        let handle = machine.new_handle();
        machine.graphs.insert(handle, work);
        give(graph, handle)
    }
    // A graph is its own executable.
    fn cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64) { give(executable, graph) }
    fn cuGraphLaunch(executable: Handle, stream: Handle) { machine.launch(executable, stream) }
    fn cuGraphDestroy(graph: Handle) { Ok(()) }
    fn cuGraphExecDestroy(executable: Handle) {
        machine.graphs.remove(&executable);
        Ok(())
    }
}
