//! TensorRT's slice layer, which also pads, repeats and broadcasts. ONNX has an operator for each of those.

use tch2trt_network::layer::Outside;
use tch2trt_network::{Dim, Tensor};

use super::{ABSENT, Value, Writer};
use crate::proto::AttributeProto;

/// What a slice reads along one axis.
struct Run {
    start: Dim,
    size: Dim,
    stride: i64,
    /// The size of what it reads from.
    length: Dim,
}

impl Run {
    /// How far it reaches beyond the start and beyond the end.
    fn overhang(&self) -> [Dim; 2] {
        let last = &self.start + (&self.size - 1) * self.stride;
        let (lowest, highest) = if self.stride < 0 { (&last, &self.start) } else { (&self.start, &last) };
        [(-lowest).at_least(0), (highest + 1 - &self.length).at_least(0)]
    }

    /// How often it reads the whole axis, if that is all it does.
    fn repeats(&self) -> Option<Dim> {
        self.size.exact_div(&self.length).filter(|_| self.start == 0 && self.stride == 1)
    }

    fn is_cut(&self) -> bool {
        match self.stride {
            0 => self.length != 1,
            1 => self.start != 0 || self.size != self.length,
            _ => true,
        }
    }

    /// Where ONNX's slice stops.
    fn end(&self) -> Dim {
        let end = &self.start + &self.size * self.stride;
        match self.stride {
            0 => &self.start + 1,
            1.. => end,
            // Only a position that counts from the end can lie before the first element.
            _ => end - &self.length,
        }
    }
}

impl Writer {
    /// `inputs` are the tensor and any value to fill with.
    pub(super) fn slice(
        &mut self,
        inputs: &[Tensor],
        [start, size]: [&[Dim]; 2],
        stride: &[i64],
        outside: Option<Outside>,
    ) -> Value {
        let run = |axis: usize| Run {
            start: start[axis].clone(),
            size: size[axis].clone(),
            stride: stride[axis],
            length: inputs[0].size(axis),
        };
        let mut runs: Vec<_> = (0..size.len()).map(run).collect();
        let mut x = self.value(&inputs[0]);
        if let Some(outside) = outside {
            let repeats = runs.iter().map(Run::repeats).collect::<Option<Vec<_>>>();
            if let Some(repeats) = repeats.filter(|_| outside == Outside::Wrap) {
                let repeats = self.shape(&repeats);
                return self.op("Tile", &[&x, &repeats], []);
            }
            x = self.pad(x, &mut runs, outside, inputs.get(1));
        }
        x = self.cut(x, &runs);
        if !stride.contains(&0) {
            return x;
        }
        let shape = self.shape(size);
        self.op("Expand", &[&x, &shape], [])
    }

    /// Pads `x` until `runs` lie within it. NVIDIA's parser takes no negative padding.
    fn pad(&mut self, x: Value, runs: &mut [Run], outside: Outside, fill: Option<&Tensor>) -> Value {
        let (before, after): (Vec<_>, Vec<_>) = runs.iter().map(|run| run.overhang().into()).unzip();
        for (run, (before, after)) in runs.iter_mut().zip(before.iter().zip(&after)) {
            run.start = &run.start + before;
            run.length = &run.length + before + after;
        }
        let amounts = [before, after].concat();
        if amounts.iter().all(|amount| *amount == 0) {
            return x;
        }
        let mode = match outside {
            Outside::Fill => "constant",
            Outside::Clamp => "edge",
            Outside::Reflect => "reflect",
            Outside::Wrap => "wrap",
        };
        let amounts = self.shape(&amounts);
        let fill = fill.map_or(ABSENT.into(), |fill| self.value(fill));
        let inputs = [&*x, &amounts, &fill];
        self.op("Pad", &inputs[..3 - usize::from(fill == ABSENT)], [AttributeProto::text("mode", mode)])
    }

    fn cut(&mut self, x: Value, runs: &[Run]) -> Value {
        let (axes, runs): (Vec<i64>, Vec<&Run>) = (0..).zip(runs).filter(|(_, run)| run.is_cut()).unzip();
        if axes.is_empty() {
            return x;
        }
        let starts = self.shape(&runs.iter().map(|run| run.start.clone()).collect::<Vec<_>>());
        let ends = self.shape(&runs.iter().map(|run| run.end()).collect::<Vec<_>>());
        let axes = self.ints(axes);
        let steps = self.ints(runs.iter().map(|run| if run.stride == 0 { 1 } else { run.stride }));
        self.op("Slice", &[&x, &starts, &ends, &axes, &steps], [])
    }
}
