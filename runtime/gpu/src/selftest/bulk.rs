//! The checks of the kernels that use Hopper's bulk copy engine.

use megenginelite_graph::DType::{BF16, F16, F32, U8};
use megenginelite_graph::op::{Attention, Unseen, Window};
use megenginelite_graph::{Op, Scalar};

use super::cases::{Case, Maker, case, window};
use crate::Result;

pub(super) fn all() -> Result<Vec<Case>> {
    let with_every_tile = |case| Case { tries_every_tile: true, ..case };
    Ok(vec![
        with_every_tile(case("bulk windows", F16, deep_windows)?),
        with_every_tile(case("bulk narrow", F16, narrow)?),
        with_every_tile(case("bulk batches", F16, batches)?),
        with_every_tile(case("bulk batches", U8, batches)?),
        case("bulk attention", F16, attention)?,
        case("bulk attention", BF16, attention)?,
    ])
}

/// Whole steps of channels, which the engine needs.
fn deep_windows(m: &mut Maker) -> Result<()> {
    let x = m.input(&[3, 23, 17, 128])?;
    let windows = [Window { dilation: 2, pad_before: 3, ..window(3, 1, 0) }, window(2, 2, 1)];
    m.output("3x2", |m| m.layer(x, 136, windows, 1))
}

/// Too few columns for a run.
fn narrow(m: &mut Maker) -> Result<()> {
    let x = m.input(&[1, 19, 17, 64])?;
    m.output("3x3", |m| m.layer(x, 11, [window(3, 1, 1); 2], 1))
}

/// With more rows of tiles than one band has.
fn batches(m: &mut Maker) -> Result<()> {
    let (a, b) = (m.input(&[2, 1100, 80])?, m.weights(&[2, 80, 264], 80, false)?);
    m.output("batches", |m| m.matmul(a, b, true))
}

fn attention(m: &mut Maker) -> Result<()> {
    let attend = |causal| Op::Attention(Attention { scale: Scalar::Float(0.1), causal, unseen: Unseen::Zero });
    m.output("with a mask", |m| {
        let mask = m.given(F32, &[260], |at| if at % 9 == 0 { f32::MIN } else { 0.0 }.into())?;
        let inputs = [m.input(&[1, 130, 2, 128])?, m.input(&[1, 260, 2, 128])?, m.input(&[1, 260, 2, 120])?, mask];
        m.b.push(attend(None), &inputs)
    })?;
    // The first tile of queries sees no key.
    m.output("causal, grouped heads", |m| {
        let inputs = [m.input(&[2, 530, 4, 64])?, m.input(&[2, 400, 2, 64])?, m.input(&[2, 400, 2, 64])?];
        m.b.push(attend(Some((-130).into())), &inputs)
    })
}
