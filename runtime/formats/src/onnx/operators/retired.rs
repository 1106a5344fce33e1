//! The experimental operators that ONNX dropped in 1.5. Models of that time have them, and ONNX Runtime still runs them.

use megenginelite_graph::program::Action;
use megenginelite_graph::{Mode, Result, bail, ensure};

use super::elementwise::{activation, function};
use super::{Operator, as_standard, op};
use crate::lower::formula::formula;
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("Affine", 1, |site| activation(site, "Affine")),
    op("Crop", 1, crop),
    op("DynamicSlice", 4, |site| as_standard(site, "Slice", 10)),
    op("ImageScaler", 1, image_scaler),
    op("ParametricSoftplus", 1, parametric_softplus),
    op("Scale", 1, |site| site.float_or("scale", 1.0).and_then(|scale| function(move |x| x * scale))),
    op("ScaledTanh", 1, |site| activation(site, "ScaledTanh")),
];

fn parametric_softplus(site: &mut Site) -> Result<Action> {
    let (alpha, beta) = (site.float_or("alpha", 1.0)?, site.float_or("beta", 1.0)?);
    function(move |x| (x * beta).unary(Mode::Softplus) * alpha)
}

fn image_scaler(site: &mut Site) -> Result<Action> {
    let (scale, bias) = (site.float_or("scale", 1.0)?, site.floats("bias")?.filter(|bias| !bias.is_empty()));
    Ok(Action::lower(move |builder, args| {
        let (x, bias) = (args.get(0)?, builder.vector(bias.as_deref().unwrap_or(&[0.0]))?);
        builder.dims::<4>(x)?;
        let bias = builder.along_axis(bias, 1, 4)?;
        formula(builder, [x, bias], |[x, bias]| x * scale + bias.cast(x.dtype()))
    }))
}

fn crop(site: &mut Site) -> Result<Action> {
    let [left, top, right, bottom] = site.counts("border", 0)?[..] else {
        bail!(InvalidModel, "the border needs four sides");
    };
    let kept = site.counts("scale", 0)?;
    ensure!([0, 2].contains(&kept.len()), InvalidModel, "the scale needs a height and a width");
    Ok(Action::lower(move |builder, args| {
        let mut x = args.get(0)?;
        for (axis, before, after) in [(2, top, bottom), (3, left, right)] {
            let between = builder.size(x, axis)? - (before + after) as i64;
            ensure!(between >= 0, InvalidModel, "the border is wider than axis {axis}");
            x = builder.narrow(x, axis, before, kept.get(axis - 2).map_or(between, |&count| count.into()))?;
        }
        Ok(x)
    }))
}
