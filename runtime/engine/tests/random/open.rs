//! Seeded random graphs that fit any input shape, so that one trace can serve many.
//!
//! No random draw depends on a size, but through a comparison, which records a guard. A choice that does not fit the
//! shape is left out, so the guards of what fails are tested too.

use megenginelite_graph::builder::{Padding, Transposed};
use megenginelite_graph::op::{PoolMode, ReduceMode, Window};
use megenginelite_graph::{Builder, DType, Mode, Op, Result, Size, Value, error, shape, sizes};

use crate::generator::Random;

/// The lengths that have weights along them.
pub const CHANNELS: [usize; 2] = [6, 24];
const MOST_ELEMENTS: usize = 40_000;

/// Adds `steps` random operators after `inputs`, and returns the last result and an earlier one.
pub fn grow(builder: &mut Builder, inputs: Vec<Value>, seed: u64, steps: usize) -> [Value; 2] {
    let (mut seeds, mut values) = (Random(seed), inputs);
    for _ in 0..steps {
        let mut random = Random(seeds.below(1 << 30) as u64);
        let x = values[values.len() - random.pick(&[1, 1, 1, 1, 2, 3]).min(values.len())];
        let made = Grower { b: builder, random, values: &values }.step(x);
        let fits = |&value: &Value| builder.ty(value).count() < MOST_ELEMENTS && (2..=5).contains(&builder.rank(value));
        values.push(made.ok().filter(fits).unwrap_or(x));
    }
    [values[values.len() - 1], seeds.pick(&values)]
}

struct Grower<'a> {
    b: &'a mut Builder,
    random: Random,
    values: &'a [Value],
}

impl Grower<'_> {
    fn weights(&mut self, shape: &[usize]) -> Result<Value> {
        self.b.tensor(self.random.tensor(shape, 0.3))
    }

    fn channels(&self, x: Value, axis: usize) -> Result<usize> {
        let size = self.b.size(x, axis)?;
        CHANNELS.into_iter().find(|&channels| size == channels).ok_or_else(|| error!(InvalidModel, "no channels"))
    }

    /// The latest other value whose shape `fits`, or else `x`.
    fn partner(&self, x: Value, fits: impl Fn(&[Size]) -> bool) -> Value {
        // Values are told apart by position: whether two are one node depends on what was folded.
        self.values.iter().rev().skip(1).copied().find(|&other| fits(self.b.ty(other).shape())).unwrap_or(x)
    }

    fn step(&mut self, x: Value) -> Result<Value> {
        let (shape, rank) = (self.b.shape(x), self.b.rank(x));
        let axis = self.random.below(rank);
        let size = shape[axis];
        match self.random.below(22) {
            0..=2 => self.windowed(x),
            3 | 4 => {
                let along = (0..rank).find(|&axis| self.channels(x, axis).is_ok()).unwrap_or(0);
                let (depth, columns) = (self.channels(x, along)?, self.random.pick(&CHANNELS));
                let (rows, weights) = (self.b.move_axis(x, along, rank - 1)?, self.weights(&[depth, columns])?);
                let (product, bias) = (self.b.matmul(rows, weights)?, self.weights(&[columns])?);
                self.b.add(product, bias)
            }
            5 | 6 => {
                let other = self.partner(x, |other| shape::broadcasts_to(other, &shape));
                self.b.map(self.random.pick(&[Mode::Add, Mode::Sub, Mode::Min]), &[other, x])
            }
            7 => self.b.unary(self.random.pick(&[Mode::Tanh, Mode::Sigmoid, Mode::Gelu]), x),
            8 => self.b.move_axis(x, axis, self.random.below(rank)),
            9 => self.b.flatten(x, axis..axis + 2),
            10 => {
                let part = self.random.pick(&[2, 3, 4]);
                self.b.reshape_axes(x, axis..axis + 1, &sizes![size / part, part])
            }
            11 | 12 => match self.random.below(5) {
                0 => self.b.narrow(x, axis, size / 2, size - size / 2),
                1 => self.b.narrow(x, axis, 1, size - 2),
                2 => self.b.narrow(x, axis, 0, size.min(16)),
                3 => self.b.slice(x, axis, 0, 2, size.div_ceil(2)),
                _ => self.b.flip(x, axis),
            },
            13 => {
                let fits =
                    |other: &[Size]| other.len() == rank && (0..rank).all(|at| at == axis || other[at] == shape[at]);
                self.b.concat(&[self.partner(x, fits), x], axis)
            }
            14 => self.along(x, axis),
            15 => {
                let zero = Padding::Constant(self.b.scalar(0, DType::F32)?);
                let (padding, before) =
                    (self.random.pick(&[zero, zero, Padding::Reflect, Padding::Edge]), self.random.below(2));
                self.b.pad(x, axis, before, size.next_multiple_of(self.random.pick(&[1, 4])) - size, padding)
            }
            16 | 17 => self.with_sizes(x, axis),
            18 => self.recurrence(x),
            19 => self.b.repeat_each(x, axis, 2),
            _ => self.attention(x),
        }
    }

    fn windowed(&mut self, x: Value) -> Result<Value> {
        let (channels, spatial) = (self.channels(x, 1)?, self.b.shape(x).split_off(2));
        let (size, stride, is_same) =
            (self.random.pick(&[1, 2, 3, 3]), self.random.pick(&[1, 1, 2]), self.random.below(2) == 0);
        let window = |&length: &Size| {
            let total =
                if is_same { ((length.div_ceil(stride) - 1) * stride + size - length).max(0) } else { Size::ZERO };
            Window { stride, ..Window::dense(size) }.padded(total / 2, total - total / 2)
        };
        let windows: Vec<_> = spatial.iter().map(window).collect();
        let kernel = |first: usize, second: usize| [vec![first, second], vec![size; spatial.len()]].concat();
        let filters = self.random.pick(&CHANNELS);
        match self.random.below(5) {
            0 => {
                let output = windows.iter().zip(&spatial).map(|(window, &length)| window.output(length));
                let output = output.collect::<Result<Vec<_>>>()?;
                self.b.pool(x, &windows, &output, self.random.pick(&[PoolMode::Max, PoolMode::Average]))
            }
            1 => {
                let axis = |&length: &Size| Transposed {
                    stride,
                    dilation: 1,
                    crop: (size / 2).into(),
                    output: length * stride,
                };
                let weights = self.weights(&kernel(channels, filters))?;
                self.b.conv_transposed(x, weights, &spatial.iter().map(axis).collect::<Vec<_>>(), 1)
            }
            2 => self.weights(&kernel(channels, 1)).and_then(|weights| self.b.conv(x, weights, &windows, channels)),
            _ => self.weights(&kernel(filters, channels)).and_then(|weights| self.b.conv(x, weights, &windows, 1)),
        }
    }

    fn along(&mut self, x: Value, axis: usize) -> Result<Value> {
        match self.random.below(6) {
            0 => self.b.softmax(x, axis, false),
            1 => self.b.norm(x, axis, [None, None], 0.1, true),
            2 => self
                .b
                .push(Op::Cumulative { product: false, axis }, &[x])
                .and_then(|sums| self.b.unary(Mode::Tanh, sums)),
            3 => Ok(self.b.top_k(x, axis, self.b.size(x, axis)?.min(3), true)?[0]),
            4 => self.b.reduce(ReduceMode::Sum, x, &[axis]).and_then(|sum| self.b.map_scalar(Mode::Div, sum, 8)),
            _ => self
                .b
                .reduce(ReduceMode::Sum, x, &[axis])
                .and_then(|sum| self.b.map_size(Mode::Div, sum, self.b.size(x, axis)? + 1)),
        }
    }

    /// Uses the length of `axis` as a value.
    fn with_sizes(&mut self, x: Value, axis: usize) -> Result<Value> {
        let (size, rank) = (self.b.size(x, axis)?, self.b.rank(x));
        let row = match self.random.below(4) {
            0 => self.b.iota(DType::F32, size).and_then(|positions| self.b.unary(Mode::Sin, positions))?,
            1 => {
                let (table, positions) = (self.weights(&[40])?, self.b.arange(DType::I64, 3, 1, size.min(37))?);
                self.b.gather(table, positions, 0)?
            }
            2 => self.b.size_scalar(size, DType::F32).and_then(|length| self.b.unary(Mode::Sqrt, length))?,
            _ => {
                let length = self.b.size_scalar(size, DType::F32)?;
                let scaled = self.b.map_scalar(Mode::Mul, length, 0.7)?;
                let count = self.b.known_size(scaled)?;
                return self.b.narrow(x, axis, 0, count);
            }
        };
        let row = self.b.along_axis(row, axis, rank)?;
        self.b.add(x, row)
    }

    fn recurrence(&mut self, x: Value) -> Result<Value> {
        let along = (1..self.b.rank(x)).find(|&axis| self.channels(x, axis).is_ok()).unwrap_or(1);
        let (channels, x) = (self.channels(x, along)?, self.b.move_axis(x, along, self.b.rank(x) - 1)?);
        let sequence = self.b.move_axis(x, self.random.below(self.b.rank(x) - 1), 0)?;
        let (weights, total) = (self.weights(&[channels, channels])?, self.b.reduce(ReduceMode::Sum, sequence, &[0])?);
        let (total, reversed) = (self.b.squeeze(total, 0)?, self.random.below(2) == 0);
        let (total, zeros) = (self.b.unary(Mode::Tanh, total)?, self.b.full(0, DType::F32, &self.b.shape(total))?);
        let mut states = [zeros, total];
        let collected = self.b.scan(&[sequence], &mut states, reversed, &mut |b, rows, states| {
            let sums = b.matmul(states[0], weights).and_then(|product| b.add(product, rows[0]))?;
            states[1] = b.add(states[1], sums).and_then(|cell| b.map_scalar(Mode::Mul, cell, 0.5))?;
            states[0] = b.unary(Mode::Tanh, states[1])?;
            Ok(vec![states[0], b.mul(states[0], total)?])
        })?;
        self.b.add(self.random.pick(&collected), self.random.pick(&states))
    }

    fn attention(&mut self, x: Value) -> Result<Value> {
        let (shape, last) = (self.b.shape(x), self.b.rank(x) - 1);
        let fits =
            |other: &[Size]| other.len() == last + 1 && (0..=last).all(|at| at == last - 1 || other[at] == shape[at]);
        let keys = self.partner(x, fits);
        let (queries, count) = (shape[last - 1], self.b.size(keys, last - 1)?);
        let transposed = self.b.transpose_matrix(keys)?;
        let mut scores = self.b.matmul(x, transposed).and_then(|scores| self.b.map_scalar(Mode::Div, scores, 8))?;
        if self.random.below(2) == 0 {
            let (rows, columns) =
                (self.b.arange(DType::I64, (count - queries).max(0), 1, queries)?, self.b.iota(DType::I64, count)?);
            let rows = self.b.along_axis(rows, 0, 2)?;
            let (hidden, fill) = (self.b.map(Mode::Lt, &[rows, columns])?, self.b.scalar(f32::MIN, DType::F32)?);
            scores = self.b.select(hidden, fill, scores)?;
        }
        let weights = self.b.softmax(scores, last, false)?;
        self.b.matmul(weights, keys)
    }
}
