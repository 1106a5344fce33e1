//! Builds a random graph, runs it and compares.

use std::ops::RangeInclusive;

use megenginelite_cpu::{Cpu, Executable, InstructionSet, Options, ThreadPool};
use megenginelite_graph::{
    AlignedBytes, Builder, DType, Graph, Limits, Op, Result, Scalar, Schedule, Tensor, TensorType, Value, Watch,
    reference,
};

pub struct Case {
    pub builder: Builder,
    pub random: fastrand::Rng,
    pub inputs: Vec<Tensor>,
    /// The share of the numbers made from now on that are zero.
    pub zeros: f64,
    /// Whether they are multiples of a half, which `bf16` holds exactly, as it does the product of two.
    pub coarse: bool,
}

impl Case {
    pub fn new(seed: u64) -> Self {
        Self {
            builder: Builder::new(Limits::default()),
            random: fastrand::Rng::with_seed(seed),
            inputs: vec![],
            zeros: 0.0,
            coarse: false,
        }
    }

    pub fn size(&mut self, range: RangeInclusive<usize>) -> usize {
        self.random.usize(range)
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.random.usize(..count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    /// Floats between -2 and 2, or integers of any value.
    pub fn tensor(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        Tensor::from_fn(TensorType::new(dtype, shape)?, |_| match dtype {
            DType::Bool => Scalar::Int(self.random.i128(0..2)),
            _ if dtype.is_integer() && self.zeros > 0.0 && self.random.f64() < self.zeros => Scalar::Int(0),
            _ if dtype.is_integer() => Scalar::Int(self.random.i128(..) >> self.random.choice([0, 125]).unwrap()),
            _ if self.random.f64() < self.zeros => Scalar::Float(0.0),
            _ if self.coarse => Scalar::Float(f64::from(self.random.i8(-4..=4)) / 2.0),
            _ => Scalar::Float(self.random.f64() * 4.0 - 2.0),
        })
    }

    pub fn feed(&mut self, tensor: Tensor) -> Result<Value> {
        self.inputs.push(tensor.clone());
        self.builder.input(tensor.ty().clone())
    }

    pub fn input(&mut self, dtype: DType, shape: &[usize]) -> Result<Value> {
        let tensor = self.tensor(dtype, shape)?;
        self.feed(tensor)
    }

    pub fn constant(&mut self, dtype: DType, shape: &[usize]) -> Result<Value> {
        let tensor = self.tensor(dtype, shape)?;
        self.builder.tensor(tensor)
    }

    /// An input whose rows may have gaps between them.
    pub fn spaced(&mut self, dtype: DType, shape: &[usize]) -> Result<Value> {
        let (last, before, after) = (shape.len() - 1, self.pick(&[0, 0, 1, 4]), self.pick(&[0, 0, 3, 4]));
        let wide = self.input(dtype, &[&shape[..last], &[before + shape[last] + after]].concat())?;
        self.builder.narrow(wide, last, before, shape[last])
    }

    /// An input or a constant that is stored with its axes in a random order.
    pub fn shuffled(&mut self, dtype: DType, shape: &[usize], constant: bool) -> Result<Value> {
        let mut order: Vec<_> = (0..shape.len()).collect();
        if self.random.bool() {
            self.random.shuffle(&mut order);
        }
        let stored = megenginelite_graph::shape::permute(shape, &order);
        let stored = if constant { self.constant(dtype, &stored) } else { self.input(dtype, &stored) }?;
        self.builder.transpose(stored, &megenginelite_graph::shape::invert(&order))
    }

    /// `shape` with some axes at size 1.
    pub fn thinned(&mut self, shape: &[usize]) -> Vec<usize> {
        shape.iter().map(|&size| if self.one_in(3) { 1 } else { size }).collect()
    }

    /// Sometimes has `value` written with gaps between its rows.
    pub fn place(&mut self, value: Value) -> Result<Value> {
        if !self.one_in(3) {
            return Ok(value);
        }
        let mut shape = self.builder.pinned_shape(value);
        let axis = shape.len() - 1;
        shape[axis] = self.size(1..=5);
        let neighbour = self.input(self.builder.dtype(value), &shape)?;
        self.builder.push(Op::Concat { axis }, &[neighbour, value, neighbour])
    }

    pub fn finish(self, output: Value) -> (Graph, Vec<Tensor>) {
        (self.builder.finish(&[output]), self.inputs)
    }
}

/// Runs with NaNs in the workspace and the output, so that reading what was never written shows.
pub fn run(executable: &Executable, pool: &ThreadPool, inputs: &[Tensor], output: &TensorType) -> Result<Tensor> {
    let mut workspace = vec![0xff; executable.workspace_bytes(pool.threads())];
    let mut bytes = AlignedBytes::zeroed(output.bytes())?;
    bytes.fill(0xff);
    let inputs: Vec<_> = inputs.iter().map(Tensor::bytes).collect();
    executable.run(pool, &mut workspace, &inputs, &mut [&mut bytes], &mut Watch::default())?;
    Tensor::new(output.clone(), bytes)
}

/// Integers must be equal. A float may be off by `relative` of itself, and by `absolute` of the largest in the tensor.
#[derive(Clone, Copy)]
pub struct Tolerance {
    pub relative: f64,
    pub absolute: f64,
}

pub const EXACT: Tolerance = Tolerance { relative: 0.0, absolute: 0.0 };
pub const SUMS: Tolerance = Tolerance { relative: 1e-5, absolute: 1e-5 };

pub fn difference(got: &Tensor, want: &Tensor, tolerance: Tolerance) -> Option<String> {
    let finite = (0..want.count()).map(|at| want.get(at).to_f64().abs()).filter(|size| size.is_finite());
    let largest = finite.fold(1.0, f64::max);
    // The last place of a half float may be rounded the other way.
    let rounding = match want.dtype() {
        DType::F16 => 1e-3,
        DType::BF16 => 8e-3,
        _ => 0.0,
    };
    (0..want.count()).find_map(|at| {
        let close = match (got.get(at), want.get(at)) {
            (Scalar::Float(got), Scalar::Float(want)) if want.is_finite() => {
                (got - want).abs() <= (tolerance.relative + rounding) * want.abs() + tolerance.absolute * largest
            }
            (Scalar::Float(got), Scalar::Float(want)) => got == want || (got.is_nan() && want.is_nan()),
            (got, want) => got == want,
        };
        (!close).then(|| format!("element {at} is {}, not {}", got.get(at), want.get(at)))
    })
}

/// Checks `cases` graphs with `options` on each instruction set that takes them, and that each of `methods` came up.
pub fn check_with(
    options: &[Options],
    cases: u64,
    tolerance: Tolerance,
    methods: &[&str],
    build: impl Fn(&mut Case) -> Result<Value>,
) {
    let pools = [1, 2, 5].map(|threads| ThreadPool::new(threads, None).unwrap());
    let mut names = String::new();
    for seed in 0..cases {
        let mut case = Case::new(seed);
        let output = build(&mut case).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        let (planned_for, run_on) = (case.size(0..=2), case.size(0..=2));
        let (graph, inputs) = case.finish(output);
        let want = reference::run_graph(&graph, &inputs).unwrap().remove(0);
        for &options in options {
            let executable = Cpu::new(options).unwrap().compile(Schedule::new(&graph), &pools[planned_for], None);
            let executable = executable.unwrap_or_else(|error| panic!("seed {seed}: {error}\n{graph}"));
            names.extend(executable.kernel_names());
            let got = run(&executable, &pools[run_on], &inputs, want.ty()).unwrap();
            if let Some(difference) = difference(&got, &want, tolerance) {
                panic!("seed {seed}, {options:?}: {difference}\n{graph}{executable:?}");
            }
        }
    }
    for method in methods {
        assert!(names.contains(method), "no case used {method}");
    }
}

pub fn on_each_set(options: Options) -> Vec<Options> {
    InstructionSet::supported().into_iter().map(|set| Options { instruction_set: Some(set), ..options }).collect()
}

/// Each way to multiply bytes.
pub fn byte_options() -> Vec<Options> {
    [false, true]
        .into_iter()
        .flat_map(|widen_bytes| on_each_set(Options { widen_bytes, ..Options::default() }))
        .collect()
}

pub fn check(cases: u64, tolerance: Tolerance, methods: &[&str], build: impl Fn(&mut Case) -> Result<Value>) {
    check_with(&on_each_set(Options::default()), cases, tolerance, methods, build);
}
