//! Checks of the operators that sort, or that read and write where another input says.

use megenginelite_graph::DType::{F32, I32, I64};
use megenginelite_graph::op::{Border, Combine, Filter, RoiAlign, Sample};
use megenginelite_graph::{Op, Scalar};

use super::cases::{Maker, edge_values};
use crate::Result;

pub(super) fn argsort(m: &mut Maker) -> Result<()> {
    let values = edge_values(m.dtype);
    let (ties, long) = (m.given(m.dtype, &[2, 150], |at| values[at * 7 % values.len()])?, m.input(&[3, 700])?);
    for count in [150, 5] {
        m.output(format!("{count} ties"), |m| m.b.argsort(ties, 1, true, count.into()))?;
    }
    for count in [700, 100, 1] {
        m.output(format!("{count} of long rows"), |m| m.b.argsort(long, 1, false, count.into()))?;
    }
    Ok(())
}

pub(super) fn gather_and_scatter(m: &mut Maker) -> Result<()> {
    let (x, updates) = (m.input(&[7, 7, 8])?, m.input(&[90, 7, 8])?);
    for (axis, dtype) in [(0, I64), (1, I32), (2, I64)] {
        let indices = m.given(dtype, &[2, 9], |at| Scalar::Int((at * 5 % 14) as i128 - 7))?;
        m.output(format!("gather along {axis}"), |m| m.b.push(Op::Gather { axis }, &[x, indices]))?;
    }
    let indices = m.given(I32, &[90], |at| Scalar::Int((at * 2 % 5) as i128 - 2))?;
    for combine in [Combine::Replace, Combine::Add, Combine::Mul, Combine::Min, Combine::Max] {
        m.output(format!("scatter {combine:?}"), |m| m.b.push(Op::Scatter(combine), &[x, indices, updates]))?;
    }
    let rows = m.given(I32, &[3, 1], |at| Scalar::Int(at as i128 * 4 - 2))?;
    m.output("rows at pairs", |m| m.b.push(Op::GatherNd, &[x, rows, indices]))?;
    let (places, updates) =
        (m.given(I64, &[6, 9, 5], |at| Scalar::Int((at * 3 % 11) as i128 - 5))?, m.input(&[6, 9, 5])?);
    m.output("gather elements", |m| m.b.gather_elements(x, places, 1))?;
    m.output("scatter elements", |m| m.b.scatter_elements(x, places, updates, 1, Combine::Replace))
}

pub(super) fn sampling(m: &mut Maker) -> Result<()> {
    let images = m.input(&[2, 5, 6, 8])?;
    let starts = m.given(I64, &[9], |at| Scalar::Int(at as i128 - 2))?;
    let weights = m.given(F32, &[9, 3], |at| Scalar::Float((at % 4) as f64 / 4.0))?;
    for (axis, step) in [(1, 1), (3, -2)] {
        let op = Op::Resample { axis, step: step.into() };
        m.output(format!("resample axis {axis}"), |m| m.b.push(op, &[images, starts, weights]))?;
    }

    let numbers = m.given(I64, &[3, 1], |at| Scalar::Int(at as i128 - 1))?;
    let odd = [f64::NAN, 1e20, f64::NEG_INFINITY, 2.5, 3.5, -0.5, 4.0];
    let (rows, columns) = (m.given(F32, &[28], |at| odd[at % 7].into())?, m.input_of(F32, &[3, 28], 14.0)?);
    let random_rows = m.input_of(F32, &[28], 9.0)?;
    let samples = [
        (Filter::Nearest, Border::Wrap, rows),
        (Filter::Linear, Border::Constant(0.25.into()), rows),
        (Filter::Linear, Border::Edge, random_rows),
        (Filter::Cubic, Border::Reflect, random_rows),
        (Filter::Lanczos, Border::Symmetric, random_rows),
    ];
    for (filter, border, rows) in samples {
        let op = Op::Sample(Sample { filter, border });
        m.output(format!("{filter:?} with {border:?}"), |m| m.b.push(op, &[images, numbers, rows, columns]))?;
    }

    // Inside, overhanging, far larger than the image, and empty.
    let grids = [0.3, 0.6, 1.7, 1.2, -2.2, 3.1, 2.3, 2.6, -61.3, -40.4, 60.7, 41.9, 2.0, 2.0, 0.0, -1.0];
    let (grids, numbers) =
        (m.given(F32, &[4, 4], |at| grids[at].into())?, m.given(I32, &[4], |at| Scalar::Int(at as i128 % 2))?);
    for (average, samples) in [(true, None), (true, Some(2)), (false, None)] {
        let op = RoiAlign { bins: [2, 3], samples, average };
        m.output(format!("{op:?}"), |m| m.b.push(Op::RoiAlign(op), &[images, numbers, grids]))?;
    }
    Ok(())
}
