//! Reading layers as their outputs are asked for, since TensorRT does not list them in order.

use std::collections::HashMap;

use tch2trt_network::converter::Context;
use tch2trt_network::{
    DType, Dim, Error, Layer, Network, Origin, Relation, Result, Symbol, Tensor, TensorType, ensure,
    unsupported,
};

use crate::definition::{Definition, RawLayer, dtype};

/// Computes the elements of a tensor that a layer takes as a size.
pub type Oracle<'a> = &'a dyn Fn(&Network, &Tensor) -> Result<Vec<i64>>;

/// [`Error::Unsupported`] names a layer or a mode that no network has. `symbols` are the inputs' dynamic sizes.
pub fn read(definition: &Definition, symbols: &[Symbol], oracle: Oracle) -> Result<Network> {
    let producers =
        definition.layers.iter().flat_map(|layer| layer.outputs.iter().map(move |id| (*id, layer))).collect();
    let mut reader = Reader {
        definition,
        producers,
        oracle,
        network: Network::default(),
        tensors: HashMap::new(),
        sizes: HashMap::new(),
    };
    for port in &definition.inputs {
        let size = |(size, name): (&i64, &Option<String>)| match symbols
            .iter()
            .find(|symbol| Some(&symbol.name) == name.as_ref())
        {
            Some(symbol) => Dim::from(symbol.clone()),
            None => Dim::from(*size),
        };
        let ty = TensorType {
            dtype: dtype(&port.dtype)?,
            shape: port.shape.iter().zip(&port.names).map(size).collect(),
        };
        reader.tensors.insert(port.id, reader.network.add_input(&port.name, ty)?);
    }
    for port in &definition.outputs {
        let tensor = reader.tensor(port.id)?;
        reader.network.add_output(&port.name, &tensor)?;
    }
    for assertion in definition.layers.iter().filter(|layer| layer.kind == "Assertion" && !symbols.is_empty())
    {
        let test = reader.producers[&assertion.inputs[0]];
        let left = reader.dims(test, 0)?.remove(0);
        let right = reader.dims(test, 1)?.remove(0);
        let (relation, excess) =
            test.choose("op", &[("EQUAL", (Relation::Equal, 0)), ("GREATER", (Relation::AtLeast, 1))])?;
        reader.network.require(&left, relation, &(right + excess))?;
    }
    Ok(reader.network)
}

pub(crate) struct Reader<'a> {
    pub(crate) definition: &'a Definition,
    producers: HashMap<u64, &'a RawLayer>,
    oracle: Oracle<'a>,
    pub(crate) network: Network,
    pub(crate) tensors: HashMap<u64, Tensor>,
    /// The values of the shape tensors that depend on dynamic sizes.
    sizes: HashMap<u64, Vec<Dim>>,
}

impl Reader<'_> {
    pub(crate) fn tensor(&mut self, id: u64) -> Result<Tensor> {
        if !self.tensors.contains_key(&id) {
            let layer = *self
                .producers
                .get(&id)
                .ok_or_else(|| Error::Invalid(format!("nothing makes the tensor {id}")))?;
            let outputs = self.layer(layer)?;
            self.tensors.extend(layer.outputs.iter().copied().zip(outputs));
        }
        Ok(self.tensors[&id].clone())
    }

    pub(crate) fn input(&mut self, layer: &RawLayer, index: usize) -> Result<Tensor> {
        ensure!(layer.has_input(index), "{} lacks input {index}", layer.kind);
        self.tensor(layer.inputs[index])
    }

    pub(crate) fn inputs(&mut self, layer: &RawLayer) -> Result<Vec<Tensor>> {
        layer.inputs.iter().filter(|id| **id != 0).map(|id| self.tensor(*id)).collect()
    }

    /// The elements of an input that is a shape tensor.
    pub(crate) fn dims(&mut self, layer: &RawLayer, index: usize) -> Result<Vec<Dim>> {
        let tensor = self.input(layer, index)?;
        let mut id = layer.inputs[index];
        // Lowering makes a scalar of `I32` from a vector of `I64`.
        while let Some(producer) =
            self.producers.get(&id).filter(|_| tensor.rank() == 0 && tensor.dtype().is_integer())
            && matches!(&*producer.kind, "Shuffle" | "Cast")
            && self.tensors[&producer.inputs[0]].dtype().is_integer()
        {
            id = producer.inputs[0];
        }
        match self.known(id) {
            Some(dims) => Ok(dims),
            None => Ok((self.oracle)(&self.network, &tensor)?.into_iter().map(Dim::from).collect()),
        }
    }

    /// The input if it is set, and otherwise the parameter that it would replace.
    pub(crate) fn dims_or(&mut self, layer: &RawLayer, index: usize, key: &str) -> Result<Vec<Dim>> {
        if layer.has_input(index) {
            self.dims(layer, index)
        } else {
            Ok(layer.ints(key).into_iter().map(Dim::from).collect())
        }
    }

    pub(crate) fn ints(&mut self, layer: &RawLayer, index: usize) -> Result<Vec<i64>> {
        Dim::constants(&self.dims(layer, index)?)
            .ok_or_else(|| Error::Unsupported("a dynamic parameter".into()))
    }

    /// Adds a layer that is TensorRT's own, parameter for parameter.
    pub(crate) fn direct_all(&mut self, layer: Layer, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.network.set_origin(Origin::new(crate::DIRECT, "", None).into());
        let outputs = self.network.add(layer, &inputs.iter().collect::<Vec<_>>());
        self.network.set_origin(Origin::new("composed", "", None).into());
        outputs
    }

    pub(crate) fn direct(&mut self, layer: Layer, inputs: &[Tensor]) -> Result<Tensor> {
        Ok(self.direct_all(layer, inputs)?.remove(0))
    }

    pub(crate) fn ctx(&mut self) -> Context<'_> {
        Context::new(&mut self.network)
    }

    fn layer(&mut self, layer: &RawLayer) -> Result<Vec<Tensor>> {
        Ok(vec![match &*layer.kind {
            "LoopOutput" => return self.whole_loop(layer),
            "IfConditionalOutput" => return self.conditional(layer),
            "AttentionOutput" => self.attention(layer)?,
            "TopK" => return self.top_k(layer),
            "Constant" => {
                self.direct(Layer::Constant(layer.weights("weights", Some(&layer.ints("shape")))?), &[])?
            }
            "Shape" => {
                let shape = self.input(layer, 0)?.shape().to_vec();
                self.shape_tensor(layer, shape, 1)?
            }
            _ if let Some((dims, rank)) = self.symbolic(layer)? => self.shape_tensor(layer, dims, rank)?,
            "Identity" | "IfConditionalInput" => self.input(layer, 0)?,
            "Activation" | "Cast" | "ElementWise" | "Unary" | "Select" | "ParametricReLU" => {
                self.pointwise(layer)?
            }
            "Reduce" | "SoftMax" | "Cumulative" | "Normalization" | "MatrixMultiply" => self.across(layer)?,
            "Convolution" | "Deconvolution" => self.convolution(layer)?,
            "KVCacheUpdate" => {
                let inputs = self.inputs(layer)?;
                self.direct(Layer::CacheUpdate, &inputs)?
            }
            "Quantize" | "Dequantize" => self.quantization(layer)?,
            "Pooling" => self.pooling(layer)?,
            "Resize" => self.resize(layer)?,
            "GridSample" => self.grid_sample(layer)?,
            "Shuffle" => self.shuffle(layer)?,
            "Slice" => self.slice(layer)?,
            "Fill" => self.fill(layer)?,
            "Concatenation" | "Gather" | "Scatter" => self.indexed(layer)?,
            "Scale" | "Padding" | "Squeeze" | "Unsqueeze" => self.composed(layer)?,
            other => unsupported!("{other}"),
        }])
    }

    fn known(&self, id: u64) -> Option<Vec<Dim>> {
        let weights = self.tensors.get(&id)?.weights().filter(|weights| weights.dtype().is_integer());
        self.sizes
            .get(&id)
            .cloned()
            .or_else(|| Some(weights?.values().map(|value| value.to_i64().into()).collect()))
    }

    /// The value and the rank of arithmetic on dynamic sizes. An identity layer ends that, and makes a size data.
    fn symbolic(&mut self, layer: &RawLayer) -> Result<Option<(Vec<Dim>, usize)>> {
        self.inputs(layer)?;
        let operands: Option<Vec<_>> = layer.inputs.iter().map(|id| self.known(*id)).collect();
        let Some(operands) = operands.filter(|_| layer.inputs.iter().any(|id| self.sizes.contains_key(id)))
        else {
            return Ok(None);
        };
        Ok(Some(match (&*layer.kind, &operands[..]) {
            ("Concatenation", _) => (operands.concat(), 1),
            ("Slice", [shape]) => (vec![shape[layer.ints("start")[0] as usize].clone()], 1),
            ("Shuffle", [size]) => (size.clone(), 0),
            ("ElementWise", [a, b]) => match (layer.text("op"), &a[0], &b[0]) {
                ("SUM", a, b) => (vec![a + b], 1),
                ("PROD", a, b) => (vec![a * b], 1),
                ("FLOOR_DIV", a, b) => (vec![a.floor_div(b)], 1),
                ("MIN", a, b) => (vec![a.at_most(b)], 1),
                ("MAX", a, b) => (vec![a.at_least(b)], 1),
                _ => return Ok(None),
            },
            ("Cast", [size]) => (size.clone(), 0),
            _ => return Ok(None),
        }))
    }

    fn shape_tensor(&mut self, layer: &RawLayer, dims: Vec<Dim>, rank: usize) -> Result<Tensor> {
        let sizes =
            dims.iter().map(|dim| self.direct(Layer::Size(dim.clone()), &[])).collect::<Result<Vec<_>>>()?;
        if Dim::constants(&dims).is_none() {
            self.sizes.insert(layer.outputs[0], dims);
        }
        match &sizes[..] {
            [] => self.ctx().constant(DType::I64, &[0], [0; 0]),
            [size] if rank == 0 => Ok(size.clone()),
            _ => self.ctx().stack(&sizes, 0),
        }
    }
}
