//! The checks. Shapes are small and awkward: they leave tiles part filled and rows unaligned.

use megenginelite_graph::DType::{BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U32};
use megenginelite_graph::op::{Attention, Norm, PoolMode, ReduceMode, Unseen, Window};
use megenginelite_graph::{DType, Expr, Mode, Op, Scalar, Value};

use super::cases::{Case, Maker, case, edge_values, window};
use super::{bulk, decoding, indexing, random, recurrent};
use crate::target::Unit;
use crate::{Api, Result, Target};

type Build = fn(&mut Maker) -> Result<()>;

pub(super) fn all(target: &Target) -> Result<Vec<Case>> {
    let families: [(&str, Build, &[DType]); 26] = [
        ("modes", modes, &DType::ALL),
        ("casts", casts, &[Bool, U8, I64, F16, F32, F64]),
        ("layouts", layouts, &[U8, F16, F64]),
        ("reduce", reduce, &[F32, F16, I8]),
        ("cumulative", cumulative, &[F32, F16, I64]),
        ("argsort", indexing::argsort, &[F16, I8]),
        ("gather and scatter", indexing::gather_and_scatter, &[F32, I16]),
        ("sampling", indexing::sampling, &[F32, F16]),
        ("pool", pool, &[F32, F16, U8]),
        ("softmax and norm", softmax_and_norm, &[F32, F16, BF16, F64]),
        ("depthwise", depthwise, &[F32, F16, I8]),
        ("conv", conv, &[F32, F16]),
        ("matmul", matmul, &[F32, F16]),
        ("product", product, &[BF16, I8, U8, U32, F64]),
        ("attention", attention, &[F32, F16, BF16]),
        ("wide attention", wide_attention, &[F16]),
        ("few rows", decoding::few_rows, &[F32, F16]),
        ("packed weights", decoding::packed_weights, &[F32, F16]),
        ("few queries", decoding::few_queries, &[F32, F16]),
        ("recurrence", recurrent::cells, &[F32, F16]),
        ("denormals", denormals, &[F16]),
        ("random conv", random::conv, &[F32, F16]),
        ("random matmul", random::matmul, &[F32, F16]),
        ("random pool", random::pool, &[F32]),
        ("random attention", random::attention, &[F16]),
        ("random reduce", random::reduce, &[F32]),
    ];
    let mut cases = Vec::new();
    for (name, build, dtypes) in families {
        for &dtype in dtypes {
            cases.push(case(name, dtype, build)?);
        }
    }
    for dtype in [F32, F16, U8] {
        cases.push(Case { tries_every_tile: true, ..case("tiles", dtype, product)? });
    }
    if target.unit == Unit::Wgmma {
        cases.extend(bulk::all()?);
    }
    cases.push(Case {
        allows_tf32: true,
        tries_every_tile: target.api == Api::Cuda,
        ..case("rounding to tf32", F32, rounding)?
    });
    cases.push(Case { allows_tf32: true, ..case("tf32 from", F16, tf32)? });
    cases.push(Case { decodes: true, ..case("decoding step", F16, decoding::step)? });
    Ok(cases)
}

/// Every mode on every pair of edge values. One expression computes them all, and an input picks each row's.
fn modes(m: &mut Maker) -> Result<()> {
    let (dtype, values) = (m.dtype, edge_values(m.dtype));
    let modes: Vec<_> = Mode::ALL.iter().copied().filter(|mode| mode.domain().contains(dtype)).collect();
    let mut expr = Expr::default();
    let [a, b, row] = [expr.input(0, dtype), expr.input(1, dtype), expr.input(2, I32)];
    let mut result = a;
    for (number, &mode) in modes.iter().enumerate() {
        let below = expr.apply(Mode::Lt, &[b, a])?;
        let value = expr.apply(mode, &if mode == Mode::Select { [below, a, b] } else { [a, b, b] }[..mode.arity()])?;
        let (value, number) = (expr.cast(value, dtype), expr.literal(Scalar::Int(number as i128), I32));
        let picked = expr.apply(Mode::Eq, &[row, number])?;
        result = expr.apply(Mode::Select, &[picked, value, result])?;
    }
    let inputs = [
        m.given(dtype, &[values.len(), 1], |at| values[at])?,
        m.given(dtype, &[values.len()], |at| values[at])?,
        m.given(I32, &[modes.len(), 1, 1], |at| Scalar::Int(at as i128))?,
    ];
    m.output("all modes", |m| m.b.push(Op::Map(expr), &inputs))
}

fn casts(m: &mut Maker) -> Result<()> {
    let values = edge_values(m.dtype);
    let x = m.given(m.dtype, &[values.len()], |at| values[at])?;
    DType::ALL.into_iter().try_for_each(|dtype| m.output(format!("to {dtype}"), |m| m.b.cast(x, dtype)))
}

fn layouts(m: &mut Maker) -> Result<()> {
    let (x, y, column) = (m.input(&[3, 5, 141, 32])?, m.input(&[32])?, m.input(&[5, 1, 1])?);
    m.output("transpose", |m| m.b.transpose(x, &[3, 1, 0, 2]))?;
    m.output("broadcast", |m| m.b.add(x, y).and_then(|sum| m.b.map(Mode::Max, &[sum, column])))?;
    m.output("unaligned concat", |m| {
        let parts = [m.b.narrow(x, 3, 1, 16)?, m.b.slice(x, 3, 2, 3, 5)?, m.b.mul(x, x)?];
        m.b.concat(&parts, 3)
    })
}

fn reduce(m: &mut Maker) -> Result<()> {
    use ReduceMode::{ArgMax, ArgMin, Max, Mean, Min, Product, Sum};
    let total = if m.dtype.is_float() { Mean } else { Sum };
    let shapes: [(ReduceMode, &[usize], usize); 8] = [
        (total, &[3, 49, 40], 1),
        (total, &[2, 65_544], 1),
        (Sum, &[9, 37], 1),
        (Product, &[3, 11], 0),
        (Max, &[5, 1000], 1),
        (Min, &[40_000, 3], 0),
        (ArgMax, &[5, 1000], 1),
        (ArgMin, &[2, 3001, 8], 1),
    ];
    for (mode, shape, axis) in shapes {
        let x = m.input(shape)?;
        m.output(format!("{mode:?} of {shape:?}"), |m| m.b.push(Op::Reduce { mode, axis }, &[x]))?;
    }
    let (x, y) = (m.input(&[3, 4, 9, 8])?, m.input(&[4, 1, 8])?);
    for axis in [1, 3] {
        m.output("a map and its reduction", |m| {
            let chosen = m.b.map(if axis == 1 { Mode::Max } else { Mode::Min }, &[x, y])?;
            m.b.push(Op::Reduce { mode: Sum, axis }, &[chosen])
        })?;
    }
    Ok(())
}

fn cumulative(m: &mut Maker) -> Result<()> {
    for (product, shape, axis) in [(false, [2, 3, 301], 2), (false, [2, 70, 5], 1), (true, [6, 3, 2], 0)] {
        let x = m.input(&shape)?;
        m.output(format!("{shape:?}"), |m| m.b.push(Op::Cumulative { product, axis }, &[x]))?;
    }
    Ok(())
}

fn pool(m: &mut Maker) -> Result<()> {
    let modes = [PoolMode::Max, PoolMode::Average, PoolMode::AverageWithPadding];
    let windows = [window(3, 2, 1), Window { dilation: 2, pad_after: 0, ..window(4, 3, 2) }];
    for (mode, channels) in modes.into_iter().zip([16, 16, 5]).take(if m.dtype.is_float() { 3 } else { 1 }) {
        let x = m.input(&[2, 10, 11, channels])?;
        let pool = megenginelite_graph::op::Pool { window: windows, output: [6, 4], mode };
        m.output(format!("{mode:?}"), |m| m.b.push(Op::Pool(pool).sized(), &[x]))?;
    }
    Ok(())
}

fn softmax_and_norm(m: &mut Maker) -> Result<()> {
    for (rows, width, plain) in [(21, 384, true), (9, 37, false), (2, 4096, false), (2, 5001, true)] {
        let x = m.input(&[rows, width])?;
        m.output(format!("softmax of {width}"), |m| m.b.push(Op::Softmax { log: !plain }, &[x]))?;
        m.output(format!("norm of {width}"), |m| {
            let parameter = if plain { m.dtype } else { F32 };
            let mut inputs = vec![x, m.constant(parameter, &[width], 1.0)?, m.constant(parameter, &[width], 1.0)?];
            if plain {
                // Far from 0, where a variance taken as a difference of squares would be lost.
                inputs.push(m.given(m.dtype, &[rows, width], |_| Scalar::Int(30))?);
            }
            m.b.push(Op::Norm(Norm { centre: plain, epsilon: Scalar::Float(1e-5) }), &inputs)
        })?;
    }
    Ok(())
}

fn depthwise(m: &mut Maker) -> Result<()> {
    let (x, odd) = (m.input(&[2, 9, 10, 24])?, m.input(&[1, 9, 12, 3])?);
    let wide = m.input(&[2, 9, 21, 24])?;
    m.output("3x3/2", |m| m.layer(x, 24, [window(3, 2, 1); 2], 24))?;
    m.output("5x7", |m| m.layer(wide, 24, [window(5, 1, 2), window(7, 1, 3)], 24))?;
    m.output("3x3/2 of wide rows", |m| m.layer(wide, 24, [window(3, 2, 1); 2], 24))?;
    m.output("multiplier", |m| {
        let weights = m.weights(&[6, 2, 9, 1], 18, false)?;
        m.conv(odd, weights, [Window { dilation: 3, ..window(2, 1, 2) }, window(9, 1, 1)], 3, true)
    })
}

fn conv(m: &mut Maker) -> Result<()> {
    let (planes, x) = (m.input(&[2, 3, 19, 21])?, m.input(&[2, 9, 7, 48])?);
    m.output("stem", |m| {
        let image = m.b.transpose(planes, &[0, 2, 3, 1])?;
        m.layer(image, 16, [window(7, 2, 3); 2], 1)
    })?;
    m.output("1x1/2", |m| m.layer(x, 16, [window(1, 2, 0); 2], 1))?;
    m.output("dilated", |m| {
        m.layer(x, 16, [Window { dilation: 2, pad_before: 3, ..window(3, 1, 0) }, window(2, 2, 1)], 1)
    })?;
    m.output("groups", |m| m.layer(x, 32, [window(3, 1, 1); 2], 2))?;
    m.output("unaligned groups", |m| m.layer(x, 12, [window(1, 1, 0); 2], 4))?;
    m.output("slices in and out", |m| {
        let (part, weights) = (m.b.narrow(x, 3, 8, 16)?, m.weights(&[5, 3, 3, 16], 144, false)?);
        let made = m.conv(part, weights, [window(3, 1, 1); 2], 1, true)?;
        m.b.concat(&[x, made], 3)
    })
}

fn matmul(m: &mut Maker) -> Result<()> {
    let shapes: [(&[usize], &[usize], bool); 4] = [
        (&[2, 35, 72], &[1, 72, 40], true),
        (&[1, 130], &[130, 7], true),
        (&[2, 3, 17, 24], &[2, 1, 24, 33], false),
        (&[1, 5, 1], &[3, 1, 8], false),
    ];
    for (left, right, constant) in shapes {
        let (a, b) = (m.input(left)?, m.weights(right, left[left.len() - 1], constant)?);
        m.output(format!("{left:?} by {right:?}"), |m| m.matmul(a, b, !constant))?;
    }
    let (a, b) = (m.input(&[20, 3, 16])?, m.weights(&[3, 24, 16], 16, false)?);
    m.output("transposed", |m| {
        let (a, b) = (m.b.transpose(a, &[1, 0, 2])?, m.b.transpose_matrix(b)?);
        m.matmul(a, b, false)
    })
}

fn product(m: &mut Maker) -> Result<()> {
    let (x, weights) = (m.input(&[2, 13, 11, 48])?, m.weights(&[136, 3, 3, 48], 432, true)?);
    m.output("3x3", |m| m.conv(x, weights, [window(3, 1, 1); 2], 1, true))
}

fn attention(m: &mut Maker) -> Result<()> {
    let attend = |m: &mut Maker, inputs: &[Value], scale: f64, causal| {
        m.b.push(
            Op::Attention(Attention {
                scale: Scalar::Float(scale),
                causal,
                unseen: megenginelite_graph::op::Unseen::Zero,
            }),
            inputs,
        )
    };
    m.output("padding mask, merged q, k and v", |m| {
        let merged = m.input(&[2, 70, 6, 32])?;
        let mut inputs = m.b.split(merged, 2, &[2, 2, 2])?;
        let hidden = |at: usize| if at % 70 > 50 || at % 70 < 3 { f32::MIN } else { 0.0 };
        inputs.push(m.given(F32, &[2, 1, 1, 70], |at| hidden(at).into())?);
        attend(m, &inputs, 0.2, None)
    })?;
    m.output("causal, grouped heads", |m| {
        let inputs = [m.input(&[1, 150, 2, 64])?, m.input(&[1, 145, 1, 64])?, m.input(&[1, 145, 1, 64])?];
        attend(m, &inputs, 0.125, Some((-5).into()))
    })?;
    m.output("full mask, odd sizes", |m| {
        let hidden = |at: usize| if at / 90 == 4 || at % 90 < 66 { f64::NEG_INFINITY } else { (at % 5) as f64 };
        let mask = m.given(m.dtype, &[9, 90], |at| Scalar::Float(hidden(at)))?;
        let inputs = [m.input(&[1, 9, 1, 120])?, m.input(&[1, 90, 1, 120])?, m.input(&[1, 90, 1, 104])?, mask];
        attend(m, &inputs, 0.1, None)
    })?;
    m.output("scores past the range of f16", |m| {
        let q = m.given(m.dtype, &[1, 5, 1, 64], |_| Scalar::Int(64))?;
        let k = m.given(m.dtype, &[1, 80, 1, 64], |at| Scalar::Int(if at / 64 % 9 == 7 { 256 } else { 128 }))?;
        let inputs = [q, k, m.input(&[1, 80, 1, 64])?];
        attend(m, &inputs, 0.125, Some(80.into()))
    })?;
    m.output("unaligned", |m| {
        let inputs = [m.input(&[2, 5, 3, 7])?, m.input(&[2, 34, 3, 7])?, m.input(&[2, 34, 3, 3])?];
        attend(m, &inputs, -0.5, None)
    })
}

/// The operands and the results are f16, which has as many bits.
fn tf32(m: &mut Maker) -> Result<()> {
    let wide = |m: &mut Maker, shape: &[usize]| m.input(shape).and_then(|half| m.b.cast(half, F32));
    m.output("product", |m| {
        let (a, b) = (wide(m, &[150, 76])?, wide(m, &[76, 136])?);
        m.b.matmul(a, b).and_then(|sums| m.b.cast(sums, F16))
    })?;
    m.output("attention", |m| {
        let inputs = [wide(m, &[1, 70, 2, 64])?, wide(m, &[1, 75, 2, 64])?, wide(m, &[1, 75, 2, 60])?];
        let attention = Attention { scale: Scalar::Float(0.12), causal: Some(5.into()), unseen: Unseen::Zero };
        m.b.push(Op::Attention(attention), &inputs).and_then(|mixed| m.b.cast(mixed, F16))
    })
}

/// Each operand is just under a number that tf32 has, and so is far off if its last bits are cut.
fn rounding(m: &mut Maker) -> Result<()> {
    let nearly = |at: usize| Scalar::Float((1.0 + (at % 13) as f64 / 16.0) * (1.0 - 2e-7));
    let (a, b) = (m.given(F32, &[70, 64], nearly)?, m.given(F32, &[64, 136], nearly)?);
    m.output("product", |m| m.b.matmul(a, b))
}

fn wide_attention(m: &mut Maker) -> Result<()> {
    let inputs = [m.input(&[1, 70, 1, 256])?, m.input(&[1, 75, 1, 256])?, m.input(&[1, 75, 1, 200])?];
    let attention = Attention { scale: Scalar::Float(0.06), causal: Some(5.into()), unseen: Unseen::Zero };
    m.output("heads of 256", |m| m.b.push(Op::Attention(attention), &inputs))
}

/// gfx90a's matrix unit takes f16 denormals as zero.
fn denormals(m: &mut Maker) -> Result<()> {
    const KEYS: usize = 2049;
    m.output("one key 10 logits above 2048 others", |m| {
        let q = m.given(F16, &[1, 5, 1, 64], |_| Scalar::Float(1.25))?;
        let k = m.given(F16, &[1, KEYS, 1, 64], |at| Scalar::Int((at < 64).into()))?;
        let v = m.given(F16, &[1, KEYS, 1, 64], |at| Scalar::Int(if at < 64 { -1 } else { 3 }))?;
        m.b.push(
            Op::Attention(Attention { scale: Scalar::Float(0.125), causal: None, unseen: Unseen::Zero }),
            &[q, k, v],
        )
    })?;
    // Part of the way through, the large side passes 64.
    let tiny = |at: usize| Scalar::Float((at % 7 + 3) as f64 * 6e-6);
    let large = |at: usize| Scalar::Int(if at % 192 > 100 { 64 + at % 900 } else { 63 - at % 9 } as i128);
    for (name, left, right) in
        [("left", tiny as fn(usize) -> Scalar, large as fn(usize) -> Scalar), ("right", large, tiny)]
    {
        m.output(format!("denormals on the {name}"), |m| {
            let (a, b) = (m.given(F16, &[5, 192], left)?, m.given(F16, &[8, 192], right)?);
            m.b.transpose_matrix(b).and_then(|b| m.matmul(a, b, false))
        })?;
    }
    Ok(())
}
