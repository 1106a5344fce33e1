//! The checks of the kernels that a step of decoding takes.

use megenginelite_graph::DType::{F32, I64, U8};
use megenginelite_graph::op::{Attention, Norm, ReduceMode, Unseen};
use megenginelite_graph::{BlockData, BlockFormat, Codebook, Constant, DType, Mode, Op, Scalar, Value, error};

use super::cases::Maker;
use crate::Result;

pub(super) fn few_rows(m: &mut Maker) -> Result<()> {
    for (rows, depth, columns) in [(1, 2056, 5), (3, 36, 700)] {
        let (x, weights) = (m.input(&[1, rows, depth])?, m.weights(&[1, depth, columns], depth, true)?);
        m.output(format!("{rows} by {depth}x{columns}"), |m| m.matmul(x, weights, true))?;
    }
    for (rows, depth, centre) in [(1, 2400, false), (2, 72, true)] {
        m.output(format!("a norm of {depth}, and its product"), |m| {
            let parameter = if centre { m.dtype } else { F32 };
            let x = m.input(&[rows, depth])?;
            let inputs = [x, m.constant(parameter, &[depth], 1.0)?, m.constant(parameter, &[depth], 1.0)?];
            let normal = m.b.push(Op::Norm(Norm { centre, epsilon: Scalar::Float(1e-5) }), &inputs)?;
            m.weights(&[depth, 37], depth, true).and_then(|weights| m.matmul(normal, weights, false))
        })?;
    }
    m.output("a norm whose scale has just been computed", |m| {
        let (x, terms) = (m.input(&[1, 64])?, m.input(&[2000, 64])?);
        let scale = m.b.reduce(ReduceMode::Max, terms, &[0]).and_then(|scale| m.b.reshape(scale, &[64]))?;
        let normal = m.b.push(Op::Norm(Norm { centre: false, epsilon: Scalar::Float(1e-5) }), &[x, scale, scale])?;
        m.weights(&[64, 8], 64, true).and_then(|weights| m.matmul(normal, weights, false))
    })?;
    m.output("a gate, and its product", |m| {
        let (both, weights) = (m.input(&[1, 400])?, m.weights(&[200, 21], 200, true)?);
        let halves = m.b.split(both, 1, &[200, 200])?;
        m.b.mul(halves[0], halves[1]).and_then(|gated| m.matmul(gated, weights, true))
    })
}

/// `[rows, depth]`, with zero points of this dtype.
pub(super) fn quantized(
    m: &mut Maker,
    shape: [usize; 2],
    format: BlockFormat,
    zero_points: Option<DType>,
) -> Result<Value> {
    let blocks = shape[0] * shape[1].div_ceil(format.block);
    let spread = 1.7 / (shape[1] as f64).sqrt() / if format.codebook.is_some() { 1.0 } else { format.middle().into() };
    let (codes, scales) =
        (m.constant(U8, &[blocks * format.block_bytes()], 1.0)?, m.constant(m.dtype, &[blocks], spread)?);
    let zero_point = |dtype: DType| {
        let fraction = if dtype.is_float() { 0.3 } else { 0.0 };
        m.b.generate(dtype, &[blocks], |at| Scalar::Float((at * 7 % (1 << format.bits)) as f64 + fraction))
    };
    let zero_points = zero_points.map(zero_point).transpose()?;
    let constant = |value| m.b.as_constant(value).cloned().ok_or_else(|| error!(Internal, "a weight is not constant"));
    let data = BlockData {
        codes: constant(codes)?,
        scales: constant(scales)?,
        zero_points: zero_points.map(constant).transpose()?,
    };
    m.b.constant(Constant::from_blocks(m.dtype, shape, format, data)?)
}

pub(super) fn format(bits: usize, block: usize) -> BlockFormat {
    BlockFormat { bits, block, has_zero_points: false, codebook: None, allows_int8: false }
}

pub(super) fn packed_weights(m: &mut Maker) -> Result<()> {
    let levels = Codebook::new(std::array::from_fn(|code| (code as f32 / 8.0 - 1.0).powi(3)));
    let cases = [
        (format(4, 32), None, [1, 1120, 45]),
        (format(4, 16), Some(U8), [6, 75, 9]),
        (format(8, 48), Some(U8), [1, 200, 9]),
        (format(2, 32), Some(F32), [1, 96, 9]),
        (BlockFormat { codebook: Some(levels), ..format(4, 64) }, None, [1, 128, 9]),
    ];
    for (format, zero_points, [rows, depth, columns]) in cases {
        let format = BlockFormat { has_zero_points: zero_points.is_some(), ..format };
        let (table, name) = (quantized(m, [columns, depth], format, zero_points)?, format!("{format:?}"));
        let (x, weights) = (m.input(&[rows, depth])?, m.b.transpose_matrix(table)?);
        m.output(format!("{rows} rows by {name}"), |m| m.matmul(x, weights, false))?;
        let indices = m.given(I64, &[2, 3], |at| Scalar::Int(at as i128 * 3 - 7))?;
        m.output(format!("rows of {name}"), |m| m.b.push(Op::Gather { axis: 0 }, &[table, indices]))?;
    }
    let rows = quantized(m, [3 * 8, 64], format(4, 32), None)?;
    let experts = m.b.reshape(rows, &[3, 8, 64]).and_then(|stacked| m.b.transpose_matrix(stacked))?;
    let (x, indices) = (m.input(&[3, 20, 64])?, m.given(I64, &[4], |at| Scalar::Int(at as i128 % 3))?);
    m.output("many rows by a stack", |m| m.matmul(x, experts, false))?;
    m.output("matrices of a stack", |m| m.b.push(Op::Gather { axis: 0 }, &[experts, indices]))
}

pub(super) fn few_queries(m: &mut Maker) -> Result<()> {
    // The batch, queries, heads, key heads, keys, and the sizes of a key and a value.
    let shapes = [
        ([1, 1, 2, 1, 70, 64, 64], None),
        ([2, 2, 6, 2, 1100, 40, 56], Some(1098)),
        ([1, 1, 3, 1, 600, 256, 256], None),
    ];
    for (shape @ [batch, queries, heads, key_heads, keys, depth, width], causal) in shapes {
        m.output(format!("{shape:?}"), |m| {
            // The second head sees no key, and the others none of the first ones.
            let hides = |at: usize| at / keys == 1 || at % keys < keys / 3;
            let mask = |at: usize| Scalar::Float(if hides(at) { f64::NEG_INFINITY } else { (at % 5) as f64 });
            let inputs = [
                m.input(&[batch, queries, heads, depth])?,
                m.input(&[batch, keys, key_heads, depth])?,
                m.input(&[batch, keys, key_heads, width])?,
                m.given(F32, &[1, heads, 1, keys], mask)?,
            ];
            let (scale, causal) = (Scalar::Float((depth as f64).powf(-0.5)), causal.map(Into::into));
            m.b.push(Op::Attention(Attention { scale, causal, unseen: Unseen::Zero }), &inputs)
        })?;
    }
    Ok(())
}

/// Two layers' worth of small kernels, for a plan that [decodes](crate::plan::Plan::decodes).
pub(super) fn step(m: &mut Maker) -> Result<()> {
    let (x, weights, cache) = (m.input(&[1, 64])?, m.weights(&[64, 96], 64, true)?, m.input(&[1, 33, 1, 32])?);
    let heads = m.matmul(x, weights, false).and_then(|merged| m.b.reshape(merged, &[1, 1, 3, 32]))?;
    let parts = m.b.split(heads, 2, &[2, 1])?;
    let (queries, key) = (m.b.unary(Mode::Neg, parts[0])?, m.b.unary(Mode::Abs, parts[1])?);
    let keys = m.b.concat(&[cache, key], 1)?;
    m.output("a map of a map", |m| m.b.unary(Mode::Neg, keys))?;
    m.output("attention", |m| {
        let attention = Attention { scale: Scalar::Float(0.2), causal: None, unseen: Unseen::Zero };
        m.b.push(Op::Attention(attention), &[queries, keys, keys])
    })
}
