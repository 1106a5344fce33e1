//! What is timed: for each family, a size that fills a GPU.

use megenginelite_graph::DType::{BF16, F16, F32, I8};
use megenginelite_graph::op::{Attention, Norm, Pool, PoolMode, ReduceMode};
use megenginelite_graph::{DType, Expr, Mode, Op, Scalar, Value};

use super::cases::{Case, Maker, case, window};
use crate::Result;

/// The first is a plain copy. Unless `full`, the sizes suit a device that is simulated.
pub(super) fn all(full: bool) -> Result<Vec<Case>> {
    let pick = |large: usize, small: usize| if full { large } else { small };
    let mut cases = Vec::new();
    let mut add = |name: String, dtype: DType, build: &dyn Fn(&mut Maker) -> Result<Value>| {
        case(&name, dtype, |m| m.output("workload", build)).map(|case| cases.push(case))
    };

    let elements = pick(1 << 27, 1 << 20);
    add(format!("copy {elements}"), F16, &|m| m.input(&[elements]))?;
    add(format!("silu(x * scale + y) {elements}"), F16, &|m| {
        let inputs =
            [m.input(&[elements / 1024, 1024])?, m.constant(F16, &[1024], 1.0)?, m.input(&[elements / 1024, 1024])?];
        let mut expr = Expr::of_mode(Mode::Mul, &[F16, F16])?;
        let terms = [expr.terms().len() - 1, expr.input(2, F16)];
        expr.apply(Mode::Add, &terms).and_then(|sum| expr.apply(Mode::Silu, &[sum]))?;
        m.b.push(Op::Map(expr), &inputs)
    })?;
    let rows = |m: &mut Maker, width: usize| m.input(&[elements / 2 / width, width]);
    for width in [384, 768, 4096] {
        add(format!("layer norm of width {width}"), F16, &|m| {
            let inputs = [rows(m, width)?, m.constant(F16, &[width], 1.0)?, m.constant(F16, &[width], 1.0)?];
            m.b.push(Op::Norm(Norm { centre: true, epsilon: Scalar::Float(1e-5) }), &inputs)
        })?;
    }
    add("softmax of width 1024".into(), F16, &|m| {
        rows(m, 1024).and_then(|x| m.b.push(Op::Softmax { log: false }, &[x]))
    })?;
    add("sum of width 4096".into(), F32, &|m| rows(m, 4096).and_then(|x| m.b.reduce(ReduceMode::Sum, x, &[1])))?;

    let (batch, side) = (pick(32, 1), pick(112, 28));
    add(format!("max pool 3x3/2 {batch}x{side}x{side}x64"), F16, &|m| {
        let x = m.input(&[batch, side, side, 64])?;
        m.b.push(
            Op::Pool(Pool { window: [window(3, 2, 1); 2], output: [side / 2; 2], mode: PoolMode::Max }).sized(),
            &[x],
        )
    })?;
    add(format!("depthwise 3x3 {batch}x{side}x{side}x96"), F16, &|m| {
        m.input(&[batch, side, side, 96]).and_then(|x| m.layer(x, 96, [window(3, 1, 1); 2], 96))
    })?;
    let (side, order) = (side / 4, pick(4096, 128));
    for dtype in [F32, F16, BF16, I8] {
        add(format!("conv 3x3 {batch}x{side}x{side}x256"), dtype, &|m| {
            m.input(&[batch, side, side, 256]).and_then(|x| m.layer(x, 256, [window(3, 1, 1); 2], 1))
        })?;
        add(format!("matmul {order}x{order}x{order}"), dtype, &|m| {
            let (a, b) = (m.input(&[order, order])?, m.weights(&[order, order], order, false)?);
            m.b.transpose_matrix(b).and_then(|b| m.matmul(a, b, false))
        })?;
    }

    let (short, long) =
        if full { ([32, 12, 512, 64], [4, 16, 4096, 128]) } else { ([1, 2, 128, 64], [1, 1, 128, 128]) };
    for (dtype, [batch, heads, length, depth]) in [(F16, short), (F16, long), (F32, short)] {
        add(format!("attention {batch}x{heads}x{length}x{depth}"), dtype, &|m| {
            let shape = [batch, length, heads, depth];
            let inputs = [m.input(&shape)?, m.input(&shape)?, m.input(&shape)?];
            m.b.push(
                Op::Attention(Attention {
                    scale: Scalar::Float((depth as f64).powf(-0.5)),
                    causal: None,
                    unseen: megenginelite_graph::op::Unseen::Zero,
                }),
                &inputs,
            )
        })?;
    }
    let in_tf32 = |case: &Case| {
        let name = case.name.strip_suffix(" f32").filter(|name| !name.starts_with("sum"))?;
        Some(Case { name: format!("{name} tf32"), allows_tf32: true, ..case.clone() })
    };
    cases.extend(cases.iter().filter_map(in_tf32).collect::<Vec<_>>());
    Ok(cases)
}

/// Products that are limited by arithmetic, by memory, and by latency, with and without windows.
pub(super) fn products(full: bool) -> Result<Vec<Case>> {
    // The batch, the image's side, the channels before and after, and the window's size.
    let layers: &[[usize; 5]] = if full {
        &[
            [1, 64, 4096, 4096, 1],
            [32, 56, 64, 256, 1],
            [1, 8, 3072, 768, 1],
            [32, 14, 256, 256, 3],
            [1, 7, 512, 512, 3],
        ]
    } else {
        &[[1, 4, 64, 32, 3]]
    };
    let mut cases = Vec::new();
    for dtype in [F32, F16, I8] {
        for &[batch, side, before, after, size] in layers {
            cases.push(case(
                &format!("tilings of {size}x{size} {batch}x{side}x{side}x{before} to {after}"),
                dtype,
                |m| {
                    let x = m.input(&[batch, side, side, before])?;
                    m.output("workload", |m| {
                        let weights = m.weights(&[after, size, size, before], size * size * before, false)?;
                        m.conv(x, weights, [window(size, 1, size / 2); 2], 1, false)
                    })
                },
            )?);
        }
    }
    Ok(cases)
}
