//! A host with tensors on the simulated device, in place of a PyTorch that has CUDA.
//!
//! Its copies are only enqueued on its stream, so a run that is out of order with that stream gives poison.
#![allow(unsafe_code)]

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use tch2trt::__private::{LIBTORCH, from_tch, to_tch};
use tch2trt::DType;
use tch2trt::network::Weights;
use tch2trt::tensorrt::runtime::Description;
use tch2trt::tensorrt::runtime::cudarc::driver::{CudaSlice, CudaStream, DevicePtr, result};
use tch2trt_core::host::{Bytes, Data, Extension, Handle, Host, Layout, Mode, Result, Script, Tensor};

pub struct DeviceHost {
    pub stream: Arc<CudaStream>,
}

struct OnDevice {
    memory: Rc<CudaSlice<u8>>,
    address: u64,
    tensor: Description,
}

impl Handle for OnDevice {
    fn layout(&self) -> Layout {
        let sizes = self.tensor.shape.clone();
        Layout {
            scalar_type: self.tensor.dtype.to_torch(),
            is_dense: true,
            strides: (1..=sizes.len()).map(|axis| sizes[axis..].iter().product()).collect(),
            sizes,
            address: self.address as usize,
            storage: self.address as usize,
            gpu: Some(self.memory.ordinal()),
            is_number: false,
        }
    }

    fn bytes(&self) -> Result<Bytes> {
        Err("the tensor is on the device".into())
    }
}

impl DeviceHost {
    pub fn new(stream: Arc<CudaStream>) -> &'static Self {
        Box::leak(Box::new(Self { stream }))
    }

    /// A copy of `x` that starts `offset` bytes into its memory.
    pub fn upload(&self, x: &tch::Tensor, offset: usize) -> Tensor {
        let values = from_tch(x.shallow_clone()).to_weights().unwrap();
        let target = self.allocate(Description::from(&values), offset);
        self.write(&target, &values);
        target
    }

    /// Waits for this host's stream, and for no other.
    pub fn download(&self, x: &Tensor) -> tch::Tensor {
        let OnDevice { address, tensor, .. } = x.handle().expect("the tensor is on the device");
        let mut bytes = vec![0_u8; tensor.bytes()];
        self.stream.context().bind_to_thread().unwrap();
        // SAFETY: the memory holds that many bytes.
        unsafe { result::memcpy_dtoh_async(&mut bytes, *address, self.stream.cu_stream()) }.unwrap();
        to_tch(&LIBTORCH.tensor(&Weights::new(tensor.dtype, &tensor.shape, bytes).unwrap()).unwrap()).copy()
    }

    pub fn write(&self, target: &Tensor, values: &Weights) {
        let address = target.layout().address as u64;
        // SAFETY: the target has the type and the shape of the values.
        unsafe { result::memcpy_htod_async(address, values.bytes(), self.stream.cu_stream()) }.unwrap();
    }

    fn allocate(&self, tensor: Description, offset: usize) -> Tensor {
        // SAFETY: any bytes will do.
        let memory = unsafe { self.stream.alloc::<u8>(offset + tensor.bytes().max(1)) }.unwrap();
        let address = memory.device_ptr(&self.stream).0 + offset as u64;
        Tensor::new(Self::new(self.stream.clone()), OnDevice { memory: memory.into(), address, tensor })
    }
}

impl Host for DeviceHost {
    fn call(&self, name: &str, overload: &str, arguments: &[Data], most_bytes: usize) -> Result<Vec<Data>> {
        let on_cpu = |argument: &Data| match argument {
            Data::Tensor(x) => Data::Tensor(from_tch(self.download(x))),
            other => other.clone(),
        };
        let computed =
            || LIBTORCH.call(name, overload, &arguments.iter().map(on_cpu).collect::<Vec<_>>(), most_bytes);
        let result = match (name, arguments) {
            ("aten::detach" | "aten::resolve_neg" | "aten::contiguous" | "aten::to", [x, ..]) => x.clone(),
            ("aten::empty", [Data::List(sizes), Data::Int(code), ..]) => {
                let size = |size: &Data| if let Data::Int(size) = size { *size } else { unreachable!() };
                let shape: Vec<_> = sizes.iter().map(size).collect();
                Data::Tensor(self.allocate(Description::new(DType::from_torch(*code).unwrap(), &shape), 0))
            }
            (_, [Data::Tensor(x), ..]) => match computed()?.remove(0) {
                Data::Tensor(y) if name.ends_with('_') => {
                    self.write(x, &y.to_weights()?);
                    Data::Tensor(x.clone())
                }
                Data::Tensor(y) if name != "aten::cpu" => Data::Tensor(self.upload(&to_tch(&y), 0)),
                other => other,
            },
            _ => {
                return Err(format!(
                    "the simulated host cannot run {name}, whose first argument is no tensor"
                )
                .into());
            }
        };
        Ok(vec![result])
    }

    fn current_stream(&self, _: usize) -> Result<usize> {
        Ok(self.stream.cu_stream() as usize)
    }

    fn enable_cuda(&self) -> bool {
        true
    }

    fn version(&self) -> String {
        LIBTORCH.version()
    }

    fn schema(&self, name: &str, overload: &str) -> Result<Option<Data>> {
        LIBTORCH.schema(name, overload)
    }

    fn tensor(&self, weights: &Weights) -> Result<Tensor> {
        LIBTORCH.tensor(weights)
    }

    fn load_script(&self, path: &Path, gpu: Option<usize>) -> Result<Box<dyn Script>> {
        LIBTORCH.load_script(path, gpu)
    }

    fn extend(&self, extension: Extension<'_>) -> Result<()> {
        LIBTORCH.extend(extension)
    }

    fn within(&self, mode: Mode, body: &mut dyn FnMut()) -> Result<bool> {
        LIBTORCH.within(mode, body)
    }
}
