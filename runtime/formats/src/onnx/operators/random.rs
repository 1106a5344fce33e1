//! Random numbers. A seed makes a loaded model's sequence of results repeatable; no other runtime gives the same one.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};

use megenginelite_graph::program::Action;
use megenginelite_graph::{DType, GraphType, Result, Tensor, TensorType, bail, sizes};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Operator, host, known};
use crate::lower::types::{certain, like_input};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    host("Bernoulli", 1, bernoulli),
    host("Multinomial", 1, multinomial),
    host("RandomNormal", 0, normal),
    host("RandomNormalLike", 1, normal),
    host("RandomUniform", 0, uniform),
    host("RandomUniformLike", 1, uniform),
];

/// Hashes a counter, so that runs on several threads share it without a lock.
struct Generator {
    seed: u64,
    counter: AtomicU64,
}

impl Generator {
    fn read(site: &mut Site) -> Result<Self> {
        let seed = site.float("seed")?.map_or_else(|| RandomState::new().hash_one(()), |seed| seed.to_bits().into());
        Ok(Self { seed, counter: AtomicU64::new(0) })
    }

    /// Takes the next `count` numbers for one run. Each is from 0 up to, but not including, 1.
    fn take(&self, count: usize) -> impl Fn(usize) -> f64 {
        let (first, seed) = (self.counter.fetch_add(count as u64, Ordering::Relaxed), self.seed);
        move |at| {
            let bits = xxh3_64_with_seed(&first.wrapping_add(at as u64).to_le_bytes(), seed);
            (bits >> 11) as i64 as f64 / (1_u64 << 53) as f64
        }
    }
}

/// Fills a tensor like the input, or of the stated shape if there is no input. `shape` turns uniform numbers into its
/// elements, two at a time.
fn fill(site: &mut Site, shape: impl Fn([f64; 2]) -> [f64; 2] + Send + Sync + 'static) -> Result<Action> {
    let (generator, dtype, limits) = (Generator::read(site)?, site.dtype("dtype")?, site.limits());
    let sizes = if site.has_input(0) { Vec::new() } else { site.required("shape", Site::ints)? };
    limits.check_rank(sizes.len())?;
    let stated = TensorType::new(DType::F32, sizes.into_iter().map(known::count).collect::<Result<Vec<_>>>()?)?;
    let stated_type = GraphType::from(stated.with_dtype(dtype.unwrap_or(DType::F32)));
    let action = Action::host(move |args| {
        let like = args.optional(0)?.map_or_else(|| stated.clone(), |like| like.ty().clone());
        let ty = like.with_dtype(dtype.unwrap_or(like.dtype()));
        limits.check_memory(ty.bytes())?;
        let (draw, mut pair) = (generator.take(ty.count().next_multiple_of(2)), [0.0; 2]);
        Tensor::from_fn(ty, |at| {
            if at % 2 == 0 {
                pair = shape([draw(at), draw(at + 1)]);
            }
            pair[at % 2].into()
        })
    });
    Ok(match site.has_input(0) {
        true => action.impure().with_types(like_input(dtype)),
        false => action.impure().with_types(move |_, _, _| Ok(vec![Some(stated_type.clone())])),
    })
}

fn normal(site: &mut Site) -> Result<Action> {
    let (mean, deviation) = (site.float_or("mean", 0.0)?, site.float_or("scale", 1.0)?);
    // The Box-Muller transform.
    fill(site, move |[first, second]| {
        let radius = (-2.0 * (1.0 - first).ln()).sqrt();
        let (sine, cosine) = (std::f32::consts::TAU * second as f32).sin_cos();
        [cosine, sine].map(|side| mean + deviation * radius * f64::from(side))
    })
}

fn uniform(site: &mut Site) -> Result<Action> {
    let (low, high) = (site.float_or("low", 0.0)?, site.float_or("high", 1.0)?);
    fill(site, move |pair| pair.map(|share| low + (high - low) * share))
}

fn bernoulli(site: &mut Site) -> Result<Action> {
    let (generator, dtype) = (Generator::read(site)?, site.dtype("dtype")?);
    let action = Action::host(move |args| {
        let chances = args.get(0)?;
        let ty = chances.ty().with_dtype(dtype.unwrap_or(chances.dtype()));
        let (draw, chances) = (generator.take(ty.count()), chances.to_vec::<f64>()?);
        Tensor::from_fn(ty, |at| f64::from(u8::from(draw(at) < chances[at])).into())
    });
    Ok(action.impure().with_types(like_input(dtype)))
}

fn multinomial(site: &mut Site) -> Result<Action> {
    let (generator, dtype, limits) =
        (Generator::read(site)?, site.dtype("dtype")?.unwrap_or(DType::I32), site.limits());
    let samples = site.count("sample_size")?.unwrap_or(1);
    let action = Action::host(move |args| {
        let logits = args.get(0)?;
        let &[batch, classes @ (1..)] = logits.shape() else {
            bail!(InvalidModel, "expected a matrix with a column for each class")
        };
        let mut totals = logits.to_vec::<f64>()?;
        for row in totals.chunks_mut(classes) {
            let (greatest, mut total) = (row.iter().copied().fold(f64::MIN, f64::max), 0.0);
            for value in row {
                total += (*value - greatest).exp();
                *value = total;
            }
        }
        let ty = TensorType::new(dtype, [batch, samples])?;
        limits.check_memory(ty.bytes())?;
        let draw = generator.take(ty.count());
        Tensor::from_fn(ty, |at| {
            let row = &totals[at / samples * classes..][..classes];
            let target = draw(at) * row[classes - 1];
            (row.partition_point(|&total| total <= target).min(classes - 1) as u64).into()
        })
    });
    Ok(action.impure().with_types(move |builder, args, _| {
        let [batch, _] = builder.dims(args.get(0)?)?;
        Ok(vec![certain(dtype, &sizes![batch, samples])?])
    }))
}
