//! Builds a graph together with seeded inputs for it.

use megenginelite_graph::op::{Conv, MatMul, Window};
use megenginelite_graph::{Builder, DType, Expr, Graph, Mode, Op, Scalar, Tensor, TensorType, Value};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Result;

#[derive(Clone)]
pub(super) struct Case {
    pub name: String,
    pub graph: Graph,
    /// A workload's inputs may be shorter than the graph's, and are then repeated.
    pub inputs: Vec<Tensor>,
    /// The graph then holds a single product.
    pub tries_every_tile: bool,
    /// As [`Schedule::decodes`](megenginelite_graph::Schedule::decodes).
    pub decodes: bool,
    pub allows_tf32: bool,
}

pub(super) struct Maker {
    pub b: Builder,
    /// The dtype under test.
    pub dtype: DType,
    inputs: Vec<Tensor>,
    outputs: Vec<Value>,
    draws: u64,
}

/// Builds a case whose name is `name` and the dtype.
pub(super) fn case(name: &str, dtype: DType, build: impl FnOnce(&mut Maker) -> Result<()>) -> Result<Case> {
    let name = format!("{name} {dtype}");
    let draws = xxh3_64_with_seed(name.as_bytes(), 0) / 2;
    let mut maker = Maker { b: Builder::default(), dtype, inputs: Vec::new(), outputs: Vec::new(), draws };
    build(&mut maker).map_err(|error| error.context(&name))?;
    Ok(Case {
        name,
        graph: maker.b.finish(&maker.outputs),
        inputs: maker.inputs,
        tries_every_tile: false,
        decodes: false,
        allows_tf32: false,
    })
}

pub(super) fn window(size: usize, stride: usize, padding: usize) -> Window {
    Window { size, stride, dilation: 1, pad_before: padding, pad_after: padding }
}

impl Maker {
    /// Adds an output, whose nodes are named `name`.
    pub fn output(&mut self, name: impl Into<String>, build: impl FnOnce(&mut Self) -> Result<Value>) -> Result<()> {
        self.b.set_origin(name.into().into());
        build(self).map(|value| self.outputs.push(value))
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        self.draws += 1;
        choices[xxh3_64_with_seed(&[], self.draws) as usize % choices.len()]
    }

    /// Floats are uniform in `-spread..spread`. Integers take any value.
    fn random(&mut self, ty: TensorType, spread: f64) -> Result<Tensor> {
        self.draws += 1;
        let (dtype, seed) = (ty.dtype(), self.draws);
        Tensor::from_fn(ty, |position| {
            let bits = xxh3_64_with_seed(&position.to_le_bytes(), seed);
            match dtype {
                DType::Bool => Scalar::Int((bits & 1).into()),
                _ if dtype.is_float() => Scalar::Float(bits as i64 as f64 / i64::MAX as f64 * spread),
                _ => Scalar::Int(bits.into()),
            }
        })
    }

    pub fn input(&mut self, shape: &[usize]) -> Result<Value> {
        self.input_of(self.dtype, shape, 1.7)
    }

    pub fn input_of(&mut self, dtype: DType, shape: &[usize], spread: f64) -> Result<Value> {
        /// Larger inputs belong to workloads. It is prime, so that rows differ.
        const PATTERN: usize = 1_048_573;
        let ty = TensorType::new(dtype, shape)?;
        let drawn = if ty.count() > PATTERN { TensorType::new(dtype, [PATTERN])? } else { ty.clone() };
        let tensor = self.random(drawn, spread)?;
        self.inputs.push(tensor);
        self.b.input(ty)
    }

    /// An input whose element at each position is `value(position)`.
    pub fn given(&mut self, dtype: DType, shape: &[usize], value: impl FnMut(usize) -> Scalar) -> Result<Value> {
        let ty = TensorType::new(dtype, shape)?;
        self.inputs.push(Tensor::from_fn(ty.clone(), value)?);
        self.b.input(ty)
    }

    pub fn constant(&mut self, dtype: DType, shape: &[usize], spread: f64) -> Result<Value> {
        let tensor = self.random(TensorType::new(dtype, shape)?, spread)?;
        self.b.tensor(tensor)
    }

    /// The right factor of a product that sums `terms` products, scaled to keep the sums near 1.
    pub fn weights(&mut self, shape: &[usize], terms: usize, constant: bool) -> Result<Value> {
        let (dtype, spread) =
            (if self.dtype == DType::U8 { DType::I8 } else { self.dtype }, 1.7 / (terms as f64).sqrt());
        if constant { self.constant(dtype, shape, spread) } else { self.input_of(dtype, shape, spread) }
    }

    /// A sum with its bias and residual, cut off below; and the inputs that it reads.
    fn epilogue(&mut self, shape: &[usize], residual: bool) -> Result<(Expr, Vec<Value>)> {
        let sum = self.dtype.accumulator();
        let out = if self.dtype.is_float() { self.dtype } else { sum };
        let mut inputs = vec![self.constant(sum, &shape[shape.len() - 1..], 1.0)?];
        let mut expr = Expr::of_mode(Mode::Add, &[sum, sum])?;
        let mut total = expr.terms().len() - 1;
        if residual {
            inputs.push(self.input_of(out, shape, 1.0)?);
            let residual = expr.input(2, out);
            let residual = expr.cast(residual, sum);
            total = expr.apply(Mode::Add, &[total, residual])?;
        }
        let floor = expr.literal(Scalar::Int(if self.dtype.is_float() { -1 } else { 0 }), sum);
        let total = expr.apply(Mode::Max, &[total, floor])?;
        expr.cast(total, out);
        Ok((expr, inputs))
    }

    pub fn conv(
        &mut self,
        x: Value,
        weights: Value,
        window: [Window; 2],
        groups: usize,
        residual: bool,
    ) -> Result<Value> {
        let ([batch, height, width, _], filters) = (self.b.pinned_dims(x)?, self.b.pinned_size(weights, 0)?);
        let shape = [batch, window[0].output(height)?, window[1].output(width)?, filters];
        let (epilogue, more) = self.epilogue(&shape, residual)?;
        self.b.push(
            Op::Conv(Conv { window, groups, epilogue, local_error: false }).sized(),
            &[&[x, weights], &more[..]].concat(),
        )
    }

    /// A convolution of `x` with new, constant weights.
    pub fn layer(&mut self, x: Value, filters: usize, window: [Window; 2], groups: usize) -> Result<Value> {
        let shape = [filters, window[0].size, window[1].size, self.b.pinned_size(x, 3)? / groups];
        let weights = self.weights(&shape, shape[1..].iter().product(), true)?;
        self.conv(x, weights, window, groups, false)
    }

    pub fn matmul(&mut self, a: Value, b: Value, residual: bool) -> Result<Value> {
        let plain = Op::MatMul(MatMul { epilogue: Expr::identity(self.dtype.accumulator()) });
        let sums = plain.infer(&[self.b.ty(a), self.b.ty(b)])?;
        let (epilogue, more) = self.epilogue(sums.present().shape(), residual)?;
        self.b.push(Op::MatMul(MatMul { epilogue }), &[&[a, b], &more[..]].concat())
    }
}

/// Ordinary values, and those at which modes and casts have their edges.
pub(super) fn edge_values(dtype: DType) -> Vec<Scalar> {
    let (least, greatest) = dtype.range();
    let ordinary = [0.0, 1.0, -1.0, 2.0, 3.0, -7.0, 9.0, 70.0, 0.5, -0.25, 2.5, -1.5, 0.9375, 1.0 / 1024.0, f64::NAN];
    ordinary.into_iter().map(Scalar::Float).chain([least, greatest]).map(|value| value.cast(dtype)).collect()
}
