//! Matrix products and determinants.

use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, Extent, Mode, Result, Tensor, TensorType, Value, bail, ensure, shape};

use super::elementwise::Activation;
use super::quantization::Quantized;
use super::{Operator, host, op};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] =
    &[host("Det", 1, determinant), op("Gemm", 3, |site| gemm(site, None)), op("MatMul", 2, matmul)];

fn matmul(site: &mut Site) -> Result<Action> {
    let axes = site.dequantized_axes;
    Ok(Action::lower(move |builder, args| {
        let [left, right] = args.first()?;
        let is_matrix_product = builder.rank(left).min(builder.rank(right)) >= 2;
        match Quantized::behind(builder, args, axes.filter(|_| is_matrix_product), -1)? {
            Some([data, weights]) => {
                let product = data.matmul(builder, weights, None)?;
                builder.cast(product, builder.dtype(left))
            }
            None => builder.matmul(left, right),
        }
    }))
}

/// The attributes of `Gemm`.
#[derive(Clone, Copy)]
pub struct Gemm {
    pub transposed: [bool; 2],
    pub alpha: f64,
}

impl Gemm {
    pub fn read(site: &mut Site) -> Result<Self> {
        Ok(Self { transposed: [site.flag("transA")?, site.flag("transB")?], alpha: site.float_or("alpha", 1.0)? })
    }

    pub fn orient(self, builder: &mut Builder, [left, right]: [Value; 2]) -> Result<[Value; 2]> {
        let mut orient =
            |x, transposed| if transposed && builder.rank(x) > 1 { builder.transpose_matrix(x) } else { Ok(x) };
        Ok([orient(left, self.transposed[0])?, orient(right, self.transposed[1])?])
    }

    /// In f32. The weights' scale is one number, or one for each column of the result.
    pub fn quantized(
        self,
        builder: &mut Builder,
        [mut data, mut weights]: [Quantized; 2],
        bias: Option<Value>,
    ) -> Result<Value> {
        [data.values, weights.values] = self.orient(builder, [data.values, weights.values])?;
        data.matmul(builder, weights, bias)
    }
}

pub fn scaled(builder: &mut Builder, x: Value, factor: f64) -> Result<Value> {
    ensure!(builder.dtype(x).is_float() || factor.fract() == 0.0, Unsupported, "a factor of {factor} for integers");
    if factor == 1.0 { Ok(x) } else { builder.map_scalar(Mode::Mul, x, factor) }
}

/// Adds an optional input, which must not make the result larger.
pub fn add_bias(builder: &mut Builder, x: Value, bias: Option<Value>) -> Result<Value> {
    let Some(bias) = bias else { return Ok(x) };
    ensure!(
        shape::broadcasts_to(&builder.shape(bias), &builder.shape(x)),
        InvalidModel,
        "{} cannot be added to {}",
        builder.ty(bias),
        builder.ty(x)
    );
    builder.add(x, bias)
}

pub fn gemm(site: &mut Site, activation: Option<Activation>) -> Result<Action> {
    let (gemm, beta, axes) = (Gemm::read(site)?, site.float_or("beta", 1.0)?, site.dequantized_axes);
    Ok(Action::lower(move |builder, args| {
        let operands = args.first()?;
        builder.dims::<2>(operands[1])?;
        let product = match Quantized::behind(builder, args, axes, if gemm.transposed[1] { 0 } else { 1 })? {
            Some(quantized) => {
                let product = gemm.quantized(builder, quantized, None)?;
                builder.cast(product, builder.dtype(operands[0]))?
            }
            None => {
                let [left, right] = gemm.orient(builder, operands)?;
                builder.matmul(left, right)?
            }
        };
        let bias = args.optional(2)?.filter(|_| beta != 0.0).map(|bias| scaled(builder, bias, beta)).transpose()?;
        let product = scaled(builder, product, gemm.alpha)?;
        let sum = add_bias(builder, product, bias)?;
        activation.map_or(Ok(sum), |activation| activation.apply(builder, sum))
    }))
}

fn determinant(_: &mut Site) -> Result<Action> {
    let action = Action::host(|args| {
        let x = args.get(0)?;
        let (ty, size) = determinant_type(x.ty())?;
        let mut values = x.to_vec::<f64>()?;
        Tensor::from_fn(ty, |at| eliminate(&mut values[at * size * size..][..size * size], size).into())
    });
    Ok(action.with_types(|builder, args, _| Ok(vec![Some(determinant_type(builder.ty(args.get(0)?))?.0)])))
}

/// Also the side of each matrix.
fn determinant_type<S: Extent>(matrices: &TensorType<S>) -> Result<(TensorType<S>, S)> {
    match matrices.shape() {
        [batch @ .., rows, columns] if rows == columns && *rows > S::ZERO => {
            Ok((TensorType::of(matrices.dtype(), batch)?, *rows))
        }
        _ => bail!(InvalidModel, "expected square matrices"),
    }
}

/// The determinant, by Gaussian elimination with partial pivoting.
fn eliminate(matrix: &mut [f64], size: usize) -> f64 {
    let mut determinant = 1.0;
    for step in 0..size {
        let magnitude = |row: &usize| matrix[row * size + step].abs();
        let best = (step..size).max_by(|one, other| magnitude(one).total_cmp(&magnitude(other))).unwrap_or(step);
        if best != step {
            (step..size).for_each(|column| matrix.swap(step * size + column, best * size + column));
            determinant = -determinant;
        }
        let (pivot_row, below) = matrix[step * size..].split_at_mut(size);
        if pivot_row[step] == 0.0 {
            return 0.0;
        }
        determinant *= pivot_row[step];
        for row in below.chunks_mut(size) {
            let factor = row[step] / pivot_row[step];
            row.iter_mut().zip(&*pivot_row).skip(step).for_each(|(value, pivot)| *value -= factor * pivot);
        }
    }
    determinant
}
