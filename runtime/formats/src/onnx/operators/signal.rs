//! Fourier transforms, windows and mel filters.

use std::f64::consts::TAU;

use megenginelite_graph::op::Window;
use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Mode, Result, Value, ensure, error, sizes};

use super::reduction::real;
use super::slicing::fit_length;
use super::{Operator, known, op};
use crate::lower::formula::formulas;
use crate::lower::patches::unfold;
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("BlackmanWindow", 1, |site| window(site, [0.42, 0.5, 0.08])),
    op("DFT", 3, dft),
    op("HammingWindow", 1, hamming),
    op("HannWindow", 1, |site| window(site, [0.5, 0.5, 0.0])),
    op("MelWeightMatrix", 5, mel_weights),
    op("STFT", 4, stft),
];

/// A transform up to this long is one matrix product; a longer one is factored.
const LONGEST_DIRECT: usize = 512;

fn hamming(site: &mut Site) -> Result<Action> {
    let weights = if site.opset < 29 {
        [25.0 / 46.0, 21.0 / 46.0, 0.0]
    } else {
        [site.float_or("alpha", 0.54)?, site.float_or("beta", 0.46)?, 0.0]
    };
    window(site, weights)
}

fn window(site: &mut Site, [constant, first, second]: [f64; 3]) -> Result<Action> {
    let (periodic, dtype) = (site.int_or("periodic", 1)? != 0, site.dtype("output_datatype")?.unwrap_or(DType::F32));
    Ok(Action::lower(move |builder, args| {
        let size = known::size(builder, args.get(0)?)?;
        builder.table(dtype, &[size], [size], move |at, [size]| {
            let step = TAU / (size as f64 - if periodic { 0.0 } else { 1.0 });
            (constant - first * (step * at as f64).cos() + second * (2.0 * step * at as f64).cos()).into()
        })
    }))
}

fn mel_weights(site: &mut Site) -> Result<Action> {
    let dtype = site.dtype("output_datatype")?.unwrap_or(DType::F32);
    Ok(Action::lower(move |builder, args| {
        let [bands, length, rate, low, high] = args.first()?;
        let (bands, length, rate) = (
            known::pinned_size(builder, bands)?,
            known::pinned_size(builder, length)?,
            builder.known_item::<f64>(rate)?,
        );
        let [low, high] =
            [builder.known_item::<f64>(low)?, builder.known_item(high)?].map(|hertz| (hertz / 700.0).ln_1p());
        // The corners of the triangles are evenly spaced in mel, and rounded down to a bin.
        let corner = |number: usize| {
            let hertz = 700.0 * (low + (high - low) * number as f64 / (bands + 2) as f64).exp_m1();
            ((length + 1) as f64 * hertz / rate).floor()
        };
        builder.check_size(DType::F64, &[bands])?;
        let corners: Vec<_> = (0..bands + 2).map(corner).collect();
        builder.generate(dtype, &[length / 2 + 1, bands], |at| {
            let (bin, [left, peak, right]) =
                ((at / bands) as f64, [0, 1, 2].map(|offset| corners[at % bands + offset]));
            let foot = if bin < peak { left } else { right };
            (if bin == peak { 1.0 } else { 1.0 - ((bin - peak) / (foot - peak)).abs() }).max(0.0).into()
        })
    }))
}

/// The cosine and sine of `sign * 2 pi * row * column / length`.
fn phase(sign: f64, row: usize, column: usize, length: usize) -> (f64, f64) {
    let (sine, cosine) =
        (sign * TAU * (row as u128 * column as u128 % length as u128) as f64 / length as f64).sin_cos();
    (cosine, sine)
}

/// The first `kept` frequencies of `x [.., length, 1 or 2]`, as `[.., kept, 2]`. `sign` is that of the exponent.
fn transform(builder: &mut Builder, x: Value, kept: usize, sign: f64) -> Result<Value> {
    let (axis, dtype) = (builder.axis(x, -2)?, builder.dtype(x));
    let (length, parts) = (builder.pinned_size(x, axis)?, builder.pinned_size(x, axis + 1)?);
    ensure!(
        length > 0 && (parts == 1 || parts == 2),
        InvalidModel,
        "{} is not a real or complex signal",
        builder.ty(x)
    );
    let factor = (2..=length.isqrt()).rev().find(|factor| length % factor == 0);
    let Some(rows) = factor.filter(|_| length > LONGEST_DIRECT) else {
        let matrix = builder.generate(dtype, &[length * parts, kept * 2], |at| {
            let (row, column) = (at / (kept * 2), at % (kept * 2));
            let (cosine, sine) = phase(sign, row / parts, column / 2, length);
            [[cosine, sine], [-sine, cosine]][row % parts][column % 2].into()
        })?;
        let flat = builder.flatten(x, axis..axis + 2)?;
        let product = builder.matmul(flat, matrix)?;
        return builder.reshape_axes(product, axis..axis + 1, &[kept, 2]);
    };
    // Cooley and Tukey: transform the columns, turn each element, then transform the rows.
    let columns = length / rows;
    let signals = builder.flatten(x, 0..axis)?;
    let grid = builder.reshape_axes(signals, 1..2, &[rows, columns])?;
    let grid = builder.move_axis(grid, 1, 2)?;
    let grid = transform(builder, grid, rows, sign)?;
    let grid = builder.split(grid, 3, &[1, 1])?;
    let cosines =
        builder.generate(dtype, &[columns, rows, 1], |at| phase(sign, at / rows, at % rows, length).0.into())?;
    let sines =
        builder.generate(dtype, &[columns, rows, 1], |at| phase(sign, at / rows, at % rows, length).1.into())?;
    let turned = formulas(builder, [grid[0], grid[1], cosines, sines], |[re, im, cos, sin]| {
        [re * cos - im * sin, re * sin + im * cos]
    })?;
    let grid = builder.concat(&turned, 3)?;
    let grid = builder.move_axis(grid, 1, 2)?;
    let grid = transform(builder, grid, columns, sign)?;
    let grid = builder.move_axis(grid, 1, 2)?;
    let all = builder.reshape(grid, &[&builder.shape(x)[..axis], &sizes![length, 2]].concat())?;
    builder.narrow(all, axis, 0, kept)
}

fn frequencies(length: usize, one_sided: bool) -> usize {
    if one_sided { length / 2 + 1 } else { length }
}

fn dft(site: &mut Site) -> Result<Action> {
    let (inverse, one_sided) = (site.flag("inverse")?, site.flag("onesided")?);
    let default_axis = if site.opset < 20 { site.int_or("axis", 1)? } else { -2 };
    Ok(Action::lower(move |builder, args| {
        let x = args.get(0)?;
        let axis = args.optional(2)?.map_or(Ok(default_axis), |axis| builder.known_item(axis))?;
        let (axis, last) = (builder.axis(x, axis)?, builder.axis(x, -2)?);
        ensure!(axis <= last, InvalidModel, "the last axis holds the real and imaginary parts");
        let size = builder.size(x, axis)?;
        let usual = if inverse && one_sided { size.saturating_sub(1) * 2 } else { size };
        let length = args.optional(1)?.map_or(Ok(usual), |length| known::size(builder, length))?.pin_count();
        let signal = real(builder, x)?;
        let signal = builder.move_axis(signal, axis, last)?;
        let mut signal = fit_length(builder, signal, last, length, 0.0)?;
        let result = if inverse {
            // Each frequency of a one-sided spectrum also stands for its mirror image, whose real part adds the same.
            let share = |at: usize| match (2 * at).cmp(&length) {
                std::cmp::Ordering::Less if one_sided && at > 0 => 2.0,
                std::cmp::Ordering::Greater if one_sided => 0.0,
                _ => 1.0,
            };
            let shares =
                builder.generate(builder.dtype(signal), &[length, 1], |at| (share(at) / length as f64).into())?;
            signal = builder.map(Mode::Mul, &[signal, shares])?;
            let result = transform(builder, signal, length, 1.0)?;
            builder.narrow(result, last + 1, 0, if one_sided { 1 } else { 2 })?
        } else {
            transform(builder, signal, frequencies(length, one_sided), -1.0)?
        };
        let result = builder.move_axis(result, last, axis)?;
        builder.cast(result, builder.dtype(x))
    }))
}

fn stft(site: &mut Site) -> Result<Action> {
    let one_sided = site.int_or("onesided", 1)? != 0;
    Ok(Action::lower(move |builder, args| {
        let ([x, step], window) = (args.first()?, args.optional(2)?);
        let stated = args.optional(3)?.map(|length| known::pinned_size(builder, length)).transpose()?;
        let length = stated.or(window.map(|window| builder.ty(window).count().pin_count()));
        let length = length.ok_or_else(|| error!(InvalidModel, "neither a window nor a frame length is given"))?;
        let frame = Window { stride: known::pinned_size(builder, step)?, ..Window::dense(length) };
        // PyTorch leaves out the last axis of a real signal.
        let signal = if builder.rank(x) == 2 { builder.unsqueeze(x, 2)? } else { x };
        let signal = real(builder, signal)?;
        let signal = builder.move_axis(signal, 2, 1)?;
        let mut frames = unfold(builder, signal, &[frame])?;
        if let Some(window) = window {
            let window = real(builder, window)?;
            let window = builder.reshape(window, &[length])?;
            frames = builder.mul(frames, window)?;
        }
        let frames = builder.move_axis(frames, 1, 3)?;
        let spectra = transform(builder, frames, frequencies(length, one_sided), -1.0)?;
        builder.cast(spectra, builder.dtype(x))
    }))
}
