//! Random numbers. Each operator has its own stream, the one that MegEngine's CPU kernels draw from the same seed,
//! and each run goes on where the last one stopped.

use std::f32::consts::TAU;
use std::sync::{Mutex, PoisonError};

use megenginelite_graph::op::Op;
use megenginelite_graph::program::{Action, Arguments, Outputs};
use megenginelite_graph::{Builder, DType, Limits, Result, Scalar, Tensor, TensorType, Value, bail, ensure, reference};

use super::common::{known_shape, to_count};
use crate::lower::types::{Types, certain, like_input};
use crate::mge::dtype;
use crate::mge::node::Node;
use crate::mge::spec::{Spec, op};

pub(super) const OPERATORS: &[Spec] = &[
    op("UniformRNGV1", 32, (1, 1), uniform).on_host(),
    op("GaussianRNGV1", 33, (1, 1), gaussian).on_host(),
    op("GammaRNG", 77, (2, 2), |node| each(node, |stream, [shape, scale]| stream.gamma(shape) * scale)).on_host(),
    op("BetaRNG", 80, (2, 2), |node| each(node, |stream, [a, b]| stream.beta(a, b))).on_host(),
    op("PoissonRNG", 78, (1, 1), |node| each(node, |stream, [mean]| stream.poisson(mean))).on_host(),
    op("ExponentialRNG", 98, (1, 1), |node| each(node, |stream, [rate]| -stream.uniform().ln() / rate)).on_host(),
    op("PermutationRNG", 79, (1, 1), permutation).on_host(),
    op("ShuffleRNG", 83, (1, 1), shuffle).outputs(2).on_host(),
    op("Dropout", 86, (1, 1), dropout).outputs(2).on_host(),
];

/// xoroshiro128+, seeded by SplitMix64.
struct Stream([u64; 2]);

impl Stream {
    fn new(seed: u64) -> Self {
        Self([1, 2].map(|step| {
            let z = seed.wrapping_add(0x9e37_79b9_7f4a_7c15_u64.wrapping_mul(step));
            let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            z ^ z >> 31
        }))
    }

    fn bits(&mut self) -> u64 {
        let [a, b] = self.0;
        let mixed = a ^ b;
        self.0 = [a.rotate_left(55) ^ mixed ^ mixed << 14, mixed.rotate_left(36)];
        a.wrapping_add(b)
    }

    /// Above 0, up to 1.
    fn uniform(&mut self) -> f32 {
        1.0 - (self.bits() >> 41) as f32 / (1 << 23) as f32
    }

    /// Box and Muller's two independent values.
    fn normal_pair(&mut self) -> [f32; 2] {
        let (radius, angle) = ((-2.0 * self.uniform().ln()).sqrt(), TAU * self.uniform());
        [radius * angle.cos(), radius * angle.sin()]
    }

    /// Marsaglia and Tsang's method.
    fn gamma(&mut self, shape: f32) -> f32 {
        if shape <= 0.0 || !shape.is_finite() {
            return shape.max(0.0);
        }
        let centre = shape + if shape < 1.0 { 2.0 / 3.0 } else { -1.0 / 3.0 };
        loop {
            let [x, _] = self.normal_pair();
            let cube = (1.0 + x / (9.0 * centre).sqrt()).powi(3);
            if cube <= 0.0 {
                continue;
            }
            let u = self.uniform();
            if u < 1.0 - 0.0331 * x.powi(4) || u.ln() < 0.5 * x * x + centre * (1.0 - cube + cube.ln()) {
                return centre * cube * if shape < 1.0 { self.uniform().powf(shape.recip()) } else { 1.0 };
            }
        }
    }

    fn beta(&mut self, a: f32, b: f32) -> f32 {
        if ![a, b].iter().all(|shape| (1e-30..1.0).contains(shape)) {
            let (x, y) = (self.gamma(a), self.gamma(b));
            return x / (x + y);
        }
        // Jöhnk's method, on logarithms because the powers underflow.
        loop {
            let (x, y) = (self.uniform().ln() / a, self.uniform().ln() / b);
            if x.exp() + y.exp() < 1.0 {
                return 1.0 / (1.0 + (y - x).exp());
            }
        }
    }

    /// Knuth's product for small means, and Hörmann's transformed rejection for the rest.
    fn poisson(&mut self, mean: f32) -> f32 {
        if mean <= 0.0 || !mean.is_finite() {
            return mean.max(0.0);
        }
        if mean < 10.0 {
            let products = std::iter::successors(Some(self.uniform()), |product| {
                (*product > (-mean).exp()).then(|| product * self.uniform())
            });
            return (products.count() - 1) as f32;
        }
        let mean = f64::from(mean);
        let b = 0.931 + 2.53 * mean.sqrt();
        let a = 0.02483 * b - 0.059;
        loop {
            let (u, v) = (f64::from(self.uniform()) - 0.5, f64::from(self.uniform()));
            let margin = 0.5 - u.abs();
            let count = ((2.0 * a / margin + b) * u + mean + 0.43).floor();
            let height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b);
            let plausible = count >= 0.0 && (margin >= 0.013 || v <= margin);
            let accepted = || height.ln() <= count * mean.ln() - mean - libm::lgamma(count + 1.0);
            if (margin >= 0.07 && v < 0.9277 - 3.6224 / (b - 2.0)) || (plausible && accepted()) {
                return count as f32;
            }
        }
    }

    fn permutation(&mut self, count: usize, limits: &Limits) -> Result<Tensor> {
        let ty = TensorType::new(DType::I32, [to_count(count as i64)?])?;
        limits.check_memory(ty.bytes())?;
        Tensor::build(ty, |order: &mut [i32]| {
            order.iter_mut().zip(0..).for_each(|(slot, position)| *slot = position);
            for last in (1..count).rev() {
                order.swap(last, ((self.bits() & u64::MAX >> 1) % (last as u64 + 1)) as usize);
            }
            Ok(())
        })
    }
}

fn drawing<O: Outputs<Tensor>>(
    seed: u64,
    draw: impl Fn(&mut Stream, Arguments<Tensor>) -> Result<O> + Send + Sync + 'static,
) -> Action {
    let stream = Mutex::new(Stream::new(seed));
    Action::host(move |inputs| draw(&mut stream.lock().unwrap_or_else(PoisonError::into_inner), inputs)).impure()
}

/// The type of a result whose shape is the first input.
fn requested(inputs: Arguments<Tensor>, dtype: DType, limits: &Limits) -> Result<TensorType> {
    let shape = inputs.get(0)?;
    limits.check_rank(shape.count())?;
    let ty = TensorType::new(dtype, shape.to_vec()?.into_iter().map(to_count).collect::<Result<Vec<_>>>()?)?;
    limits.check_memory(ty.bytes())?;
    Ok(ty)
}

/// Says beforehand what [`requested`] gives.
fn as_requested(dtype: DType) -> impl Fn(&mut Builder, Arguments<Value>, Option<usize>) -> Types {
    move |builder, inputs, _| Ok(vec![certain(dtype, &known_shape(builder, inputs.get(0)?)?)?])
}

fn uniform(node: &mut Node) -> Result<Action> {
    let (seed, dtype, limits) = (node.next(0)?, dtype::plain(node.next(0)?)?, node.limits);
    let action = drawing(seed, move |stream, inputs| {
        Tensor::from_fn(requested(inputs, dtype, &limits)?, |_| stream.uniform().into())
    });
    Ok(action.with_types(as_requested(dtype)))
}

fn gaussian(node: &mut Node) -> Result<Action> {
    let (seed, mean, deviation) = (node.next(0)?, node.next(0.0_f32)?, node.next(1.0_f32)?);
    let (dtype, limits) = (dtype::plain(node.next(0)?)?, node.limits);
    let action = drawing(seed, move |stream, inputs| {
        let mut pair = [0.0; 2];
        Tensor::from_fn(requested(inputs, dtype, &limits)?, |position| {
            if position % 2 == 0 {
                pair = stream.normal_pair();
            }
            (pair[position % 2] * deviation + mean).into()
        })
    });
    Ok(action.with_types(as_requested(dtype)))
}

/// One draw for each element of the inputs, which are the distribution's parameters.
fn each<const N: usize>(node: &mut Node, draw: fn(&mut Stream, [f32; N]) -> f32) -> Result<Action> {
    let action = drawing(node.next(0)?, move |stream, inputs| {
        let parameters = inputs.first::<N>()?;
        let ty = parameters[0].ty();
        ensure!(parameters.iter().all(|other| other.ty() == ty), InvalidModel, "its inputs differ in shape or dtype");
        Tensor::from_fn(ty.clone(), |at| draw(stream, parameters.each_ref().map(|x| x.get(at).to_element())).into())
    });
    Ok(action.with_types(like_input(None)))
}

fn permutation(node: &mut Node) -> Result<Action> {
    let (seed, dtype, limits) = (node.next(0)?, dtype::plain(node.next(4)?)?, node.limits);
    let action = drawing(seed, move |stream, inputs| {
        let ty = requested(inputs, dtype, &limits)?;
        let order = stream.permutation(ty.count(), &limits)?;
        Tensor::from_fn(ty, |at| order.get(at))
    });
    Ok(action.with_types(as_requested(dtype)))
}

/// Reorders the first axis, and also gives the order.
fn shuffle(node: &mut Node) -> Result<Action> {
    let limits = node.limits;
    let action = drawing(node.next(0)?, move |stream, inputs| {
        let x = inputs.get(0)?;
        let Some(&rows) = x.shape().first() else { bail!(InvalidModel, "a scalar cannot be shuffled") };
        let order = stream.permutation(rows, &limits)?;
        Ok([reference::evaluate(&Op::Gather { axis: 0 }, &[x, order.clone()])?, order])
    });
    Ok(action.with_types(|builder, inputs, _| {
        let x = inputs.get(0)?;
        Ok(vec![Some(builder.ty(x).clone()), certain(DType::I32, &[builder.size(x, 0)?])?])
    }))
}

/// Also gives a byte for each element, which is 1 where it was kept.
fn dropout(node: &mut Node) -> Result<Action> {
    let share = node.next(0.0_f32)?;
    if share == 0.0 {
        return Ok(Action::lower(|builder, inputs| {
            let x = inputs.get(0)?;
            Ok([x, builder.full(1, DType::U8, &[builder.ty(x).count()])?])
        }));
    }
    let action = drawing(node.next(0)?, move |stream, inputs| {
        let x = inputs.get(0)?;
        let mask = TensorType::new(DType::U8, [x.count()])?;
        let kept = Tensor::from_fn(mask, |_| Scalar::Int((stream.uniform() >= share).into()))?;
        let scaled = |at: usize| if kept.bytes()[at] == 1 { x.get(at).to_f64() / f64::from(1.0 - share) } else { 0.0 };
        Ok([Tensor::from_fn(x.ty().clone(), |at| scaled(at).into())?, kept.clone()])
    });
    Ok(action.with_types(|builder, inputs, _| {
        let x = builder.ty(inputs.get(0)?);
        Ok(vec![Some(x.clone()), certain(DType::U8, &[x.count()])?])
    }))
}
