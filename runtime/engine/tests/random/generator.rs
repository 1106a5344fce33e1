//! Seeded random graphs, rich in what the passes and the schedule rearrange.

use megenginelite_graph::builder::{Padding, Transposed};
use megenginelite_graph::op::{PoolMode, ReduceMode, Window};
use megenginelite_graph::{Builder, DType, Mode, Result, Tensor, TensorType, Value};

pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    /// Values within `-scale..scale`.
    pub fn tensor(&mut self, shape: &[usize], scale: f64) -> Tensor {
        let ty = TensorType::new(DType::F32, shape).unwrap();
        Tensor::from_fn(ty, |_| ((self.below(2001) as f64 / 1000.0 - 1.0) * scale).into()).unwrap()
    }

    /// Values from `choices`.
    pub fn drawn(&mut self, shape: &[usize], choices: &[f64]) -> Tensor {
        Tensor::from_fn(TensorType::new(DType::F32, shape).unwrap(), |_| self.pick(choices).into()).unwrap()
    }

    fn order(&mut self, rank: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..rank).collect();
        (1..rank).for_each(|last| order.swap(last, self.below(last + 1)));
        order
    }

    fn window(&mut self) -> Window {
        let size = self.pick(&[1, 1, 2, 3, 3]);
        let (stride, dilation) = (self.pick(&[1, 1, 2]), self.pick(&[1, 1, 1, 2]));
        Window { size, stride, dilation, pad_before: self.below(size), pad_after: self.below(size) }
    }

    fn divisor(&mut self, of: usize) -> usize {
        self.pick(&(1..=of).filter(|&divisor| of.is_multiple_of(divisor)).collect::<Vec<_>>())
    }
}

/// What a graph's inputs hold.
#[derive(Clone, Copy, PartialEq)]
pub enum Data {
    Real,
    /// Small whole numbers. So do the weights, and every operator gives whole numbers again.
    Whole,
    /// A few infinities among real numbers.
    Infinite,
}

/// Adds `steps` random operators after `inputs`, and returns a few of their results.
pub fn grow(builder: &mut Builder, inputs: Vec<Value>, seed: u64, steps: usize, data: Data) -> Vec<Value> {
    let mut grower = Grower { b: builder, random: Random(seed), values: inputs, data };
    let wanted = grower.values.len() + steps;
    while grower.values.len() < wanted {
        let recent = grower.random.pick(&[1, 1, 1, 1, 2, 3, 6]).min(grower.values.len());
        // Choices that do not fit the value are errors, and are drawn again.
        if let Ok(value) = grower.step(grower.values[grower.values.len() - recent])
            && (1..20_000).contains(&grower.b.ty(value).present_count())
            && (1..=6).contains(&grower.b.rank(value))
        {
            grower.values.push(value);
        }
    }
    let extra = grower.random.below(3);
    (0..extra).map(|_| grower.random.pick(&grower.values)).chain([grower.values[wanted - 1]]).collect()
}

struct Grower<'a> {
    b: &'a mut Builder,
    random: Random,
    values: Vec<Value>,
    data: Data,
}

impl Grower<'_> {
    fn weights(&mut self, shape: &[usize], terms: usize) -> Result<Value> {
        if self.data == Data::Whole {
            return self.b.tensor(self.random.drawn(shape, &[-1.0, 0.0, 0.0, 1.0, 1.0]));
        }
        self.b.tensor(self.random.tensor(shape, 1.5 / (terms as f64).sqrt()))
    }

    /// An earlier value whose shape `fits`, or else `x`.
    fn partner(&mut self, x: Value, fits: impl Fn(&[usize]) -> bool) -> Value {
        let found: Vec<_> = self.values.iter().copied().filter(|&y| y != x && fits(&self.b.pinned_shape(y))).collect();
        if found.is_empty() { x } else { self.random.pick(&found) }
    }

    fn step(&mut self, x: Value) -> Result<Value> {
        let choice = self.random.below(24);
        if self.data != Data::Whole {
            return self.apply(choice, x);
        }
        // Rounding down shows a quotient that is a last digit short. The remainder keeps sums exact in f32.
        let result = match choice {
            11 | 22 | 23 => {
                let (product, divisor) = (self.random.pick(&[0, 4]), self.random.pick(&[3, 7, 41]));
                self.apply(product, x).and_then(|sums| self.b.map_scalar(Mode::Div, sums, divisor))?
            }
            _ => self.apply(choice, x)?,
        };
        let rounded = if matches!(choice, 3 | 11 | 20 | 22 | 23) { self.b.unary(Mode::Floor, result)? } else { result };
        if matches!(choice, 0..=2 | 4 | 5 | 11 | 22 | 23) {
            self.b.map_scalar(Mode::Rem, rounded, 64)
        } else {
            Ok(rounded)
        }
    }

    fn apply(&mut self, choice: usize, x: Value) -> Result<Value> {
        let (shape, rank) = (self.b.pinned_shape(x), self.b.rank(x));
        let axis = self.random.below(rank);
        match choice {
            0..=2 => self.conv(x),
            3 => {
                let windows: Vec<_> = (2..rank).map(|_| Window { dilation: 1, ..self.random.window() }).collect();
                let sizes = windows.iter().zip(shape.iter().skip(2)).map(|(window, &size)| window.output(size));
                let mode = self.random.pick(&[PoolMode::Max, PoolMode::Average, PoolMode::AverageWithPadding]);
                self.b.pool(x, &windows, &sizes.collect::<Result<Vec<_>>>()?, mode)
            }
            4 | 5 => {
                let columns = self.random.pick(&[1, 4, 7, 16, 20]);
                let weights = self.weights(&[shape[rank - 1], columns], shape[rank - 1])?;
                self.b.matmul(x, weights)
            }
            6..=8 => {
                let constant = self.weights(&[shape[axis]], 1)?;
                let constant = self.b.along_axis(constant, axis, rank)?;
                self.b.map(self.random.pick(&[Mode::Add, Mode::Sub, Mode::Mul, Mode::Max]), &[x, constant])
            }
            9 | 10 => {
                let y = self.partner(x, |other| megenginelite_graph::shape::broadcasts_to(other, &shape));
                self.b.map(self.random.pick(&[Mode::Add, Mode::Add, Mode::Sub, Mode::Min]), &[y, x])
            }
            11 => {
                self.b.unary(self.random.pick(&[Mode::Tanh, Mode::Sigmoid, Mode::Gelu, Mode::HardSwish, Mode::Neg]), x)
            }
            12 => self.b.relu(x),
            13 | 14 => self.b.transpose(x, &self.random.order(rank)),
            15 => {
                let outer = self.random.divisor(shape[axis]);
                self.b.reshape_axes(x, axis..axis + 1, &[outer, shape[axis] / outer])
            }
            16 => self.b.flatten(x, axis..axis + 2),
            17 => {
                let (start, step) = (self.random.below(shape[axis]), self.random.pick(&[1, 1, 2, -1]));
                self.b.slice(x, axis, start, step, 1 + self.random.below(shape[axis]))
            }
            18 | 19 => {
                let fits =
                    |other: &[usize]| other.len() == rank && (0..rank).all(|at| at == axis || other[at] == shape[at]);
                let parts = [self.partner(x, fits), x, self.partner(x, fits)];
                self.b.concat(&parts[..2 + self.random.below(2)], axis)
            }
            20 => {
                let axes = [axis, self.random.below(rank)];
                self.b.reduce(self.random.pick(&[ReduceMode::Mean, ReduceMode::Max, ReduceMode::Min]), x, &axes)
            }
            21 => {
                let zero = Padding::Constant(self.b.scalar(0, DType::F32)?);
                let padding = self.random.pick(&[zero, zero, Padding::Reflect, Padding::Edge]);
                self.b.pad(x, axis, self.random.below(3), self.random.below(3), padding)
            }
            22 => match self.random.below(3) {
                0 => self.b.softmax(x, axis, false),
                1 => self.b.norm(x, axis, [None, None], 0.1, self.random.below(2) == 0),
                _ => self.b.repeat_each(x, axis, 2),
            },
            _ => self.decomposed_attention(x),
        }
    }

    fn conv(&mut self, x: Value) -> Result<Value> {
        let (channels, spatial) = (self.b.pinned_size(x, 1)?, self.b.rank(x).min(5) - 2);
        let windows: Vec<_> = (0..spatial).map(|_| self.random.window()).collect();
        let groups = if self.random.below(2) == 0 { 1 } else { self.random.divisor(channels) };
        let (filters, kernel) = (self.random.pick(&[1, 2, 5, 16]), windows.iter().map(|window| window.size));
        let terms = channels / groups * kernel.clone().product::<usize>();
        if self.random.below(5) > 0 {
            let weights = self
                .weights(&[filters * groups, channels / groups].into_iter().chain(kernel).collect::<Vec<_>>(), terms)?;
            return self.b.conv(x, weights, &windows, groups);
        }
        let weights = self.weights(&[channels, filters].into_iter().chain(kernel).collect::<Vec<_>>(), terms)?;
        let axis = |(window, size): (&Window, usize)| Transposed {
            stride: window.stride,
            dilation: window.dilation,
            crop: window.pad_before.into(),
            output: (size * window.stride).into(),
        };
        let axes: Vec<_> = windows.iter().zip(self.b.pinned_shape(x).into_iter().skip(2)).map(axis).collect();
        self.b.conv_transposed(x, weights, &axes, groups)
    }

    fn decomposed_attention(&mut self, x: Value) -> Result<Value> {
        let (shape, length) = (self.b.pinned_shape(x), self.b.pinned_size(x, self.b.axis(x, -2)?)?);
        let [keys, values] = [(); 2].map(|()| self.partner(x, |other| other == shape));
        let keys = self.b.transpose_matrix(keys)?;
        let scores = self.b.matmul(x, keys)?;
        let mut scores = self.b.map_scalar(Mode::Div, scores, (shape[shape.len() - 1] as f64).sqrt())?;
        if self.random.below(2) == 0 {
            let mask = self.weights(&[length], 1)?;
            scores = self.b.add(mask, scores)?;
        }
        if self.random.below(2) == 0 {
            let hidden = self.b.generate(DType::Bool, &[length, length], |_| self.random.pick(&[0, 1]).into())?;
            let fill = self.b.scalar(self.random.pick(&[f32::MIN, -1e9, -30.0]), DType::F32)?;
            scores = self.b.select(hidden, fill, scores)?;
        }
        let weights = self.b.softmax(scores, shape.len() - 1, false)?;
        self.b.matmul(weights, values)
    }
}
