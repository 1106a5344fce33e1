//! Pictures read at coordinates that a matrix or a map gives.

use megenginelite_graph::op::{Border, Filter};
use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Mode, Result, Value, ensure, error, sizes};

use super::common::known_sizes;
use super::resize::FILTERS;
use crate::lower::formula::{formula, formulas};
use crate::lower::sample::{positions, sample};
use crate::mge::dtype::{Kind, Quantized};
use crate::mge::layout::{Format, NHWC};
use crate::mge::node::Node;
use crate::mge::quantize::{dequantize, round_to};
use crate::mge::spec::{ANY, Spec, op};

pub(super) const OPERATORS: &[Spec] = &[
    op("WarpPerspectiveV2", 13, (3, ANY), perspective).quantized(),
    op("WarpAffineV2", 38, (3, 3), affine).quantized(),
    op("RemapV1", 68, (2, 2), remap).quantized(),
];

/// The schema's border modes that MegEngine implements.
pub(super) const BORDERS: [Border; 5] = [Border::Edge, Border::Symmetric, Border::Reflect, Border::Wrap, Border::ZEROS];

/// OpenCV rounds coordinates to this many steps in a pixel.
const STEPS: f64 = 32.0;

#[derive(Clone, Copy)]
struct Warp {
    filter: Filter,
    border: Border,
    format: Format,
}

impl Warp {
    /// The fill value comes after the format, or else before it.
    fn read(node: &mut Node, default_format: u32, fill_is_last: bool) -> Result<Self> {
        let filter =
            node.choice("interpolation", &FILTERS, 1)?.ok_or_else(|| error!(Unsupported, "area interpolation"))?;
        let border = node.choice("border mode", &BORDERS, 0)?;
        let early_fill = if fill_is_last { None } else { Some(node.float(0.0)?) };
        let format = Format::read(node, default_format)?;
        let fill = early_fill.map_or_else(|| node.float(0.0), Ok)?;
        Ok(Self { filter, border: if border == BORDERS[4] { Border::Constant(fill.into()) } else { border }, format })
    }

    /// The pictures with channels last.
    fn pictures(self, builder: &mut Builder, x: Value) -> Result<Value> {
        let x = self.format.data.unpack(builder, x)?;
        builder.move_axis(x, 1, 3)
    }

    /// Whether MegEngine takes OpenCV's way with these pictures, which rounds coordinates.
    fn like_opencv(self, builder: &Builder, pictures: Value) -> bool {
        let has_kernel = matches!(builder.dtype(pictures), DType::F32 | DType::U8) && builder.shape(pictures)[3] <= 3;
        has_kernel && self.format.data == NHWC && self.format.result == NHWC
    }

    /// Reads the pictures that `picture [n]` names at rows and columns `[n, height, width]`, giving NCHW.
    fn sample(
        self,
        builder: &mut Builder,
        pictures: Value,
        picture: Option<Value>,
        at: [Value; 2],
        casts_fill: bool,
    ) -> Result<Value> {
        let count = builder.size(at[0], 0)?;
        let given = picture.map_or(builder.size(pictures, 0)?, |picture| builder.ty(picture).count());
        ensure!(given == count, InvalidModel, "there are {count} transforms for {given} pictures");
        let picture = picture.map_or_else(|| builder.iota(DType::I32, count), Ok)?;
        let picture = builder.along_axis(picture, 0, 3)?;
        let border = match self.border {
            Border::Constant(fill) if casts_fill => Border::Constant(fill.cast(builder.dtype(pictures))),
            border => border,
        };
        let values = sample(builder, pictures, picture, &at, self.filter, border)?;
        builder.move_axis(values, 3, 1)
    }

    fn finish(self, builder: &mut Builder, values: Value, dtype: DType) -> Result<Value> {
        let y = round_to(builder, values, dtype)?;
        self.format.result.pack(builder, y)
    }
}

/// The rows of `matrices [n, rows, 3]`, each as its three entries followed by the output's column and row numbers,
/// all ready to broadcast to `[n, height, width]`.
fn matrix_rows<const ROWS: usize>(
    builder: &mut Builder,
    matrices: Value,
    size: Value,
    dtype: DType,
) -> Result<[[Value; 5]; ROWS]> {
    let ([count, rows, columns], [height, width]) = (builder.dims(matrices)?, known_sizes(builder, size)?);
    ensure!([rows, columns] == sizes![ROWS, 3], InvalidModel, "the matrices must be {ROWS}x3");
    builder.check_size(dtype, &[count, height, width])?;
    let entries = builder.cast(matrices, dtype)?;
    let entries = builder.reshape(entries, &sizes![count, ROWS * 3, 1])?;
    let entries = builder.split(entries, 1, &vec![1; ROWS * 3])?;
    let (x, y) = (positions(builder, dtype, width, 2, 3)?, positions(builder, dtype, height, 1, 3)?);
    Ok(std::array::from_fn(|row| [entries[3 * row], entries[3 * row + 1], entries[3 * row + 2], x, y]))
}

fn apply_row(builder: &mut Builder, row: [Value; 5]) -> Result<Value> {
    formula(builder, row, |[a, b, c, x, y]| a * x + b * y + c)
}

/// The inputs are one or more batches of pictures, the matrices, optionally each matrix's picture, and the size.
fn perspective(node: &mut Node) -> Result<Action> {
    let (warp, source) = (Warp::read(node, Format::NCHW, true)?, node.inputs[0]);
    let result = node.output_dtype()?;
    node.outputs[0] = result.map_or(source, Kind::quantized);
    Ok(Action::lower(move |builder, inputs| {
        let mut inputs = inputs.all()?;
        let size = inputs.remove(inputs.len() - 1);
        let has_numbers = inputs.len() > 2 && builder.rank(inputs[inputs.len() - 1]) != 3;
        let picture = inputs.pop_if(|_| has_numbers);
        let matrices = inputs.remove(inputs.len() - 1);
        let pictures = inputs.iter().map(|&x| warp.pictures(builder, x)).collect::<Result<Vec<_>>>()?;
        let pictures = builder.concat(&pictures, 0)?;
        let like_opencv = warp.like_opencv(builder, pictures) && source.is_none() && inputs.len() == 1;

        let rows = matrix_rows::<3>(builder, matrices, size, if like_opencv { DType::F64 } else { DType::F32 })?;
        let projective = [apply_row(builder, rows[0])?, apply_row(builder, rows[1])?, apply_row(builder, rows[2])?];
        let steps = if warp.filter == Filter::Nearest { 1.0 } else { STEPS };
        let at = formulas(builder, projective, |[x, y, w]| {
            [y, x].map(|along| match like_opencv {
                true => w.eq(0.0).select(0.0, (along * (steps / w)).unary(Mode::RoundEven) / steps).cast(DType::F32),
                false => along / w,
            })
        })?;
        let values = warp.sample(builder, pictures, picture, at, like_opencv)?;
        let values = match result {
            Some(result) if result.storage() != builder.dtype(pictures) => {
                change_dtype(builder, values, source, result)?
            }
            _ => values,
        };
        warp.finish(builder, values, result.map_or(builder.dtype(pictures), Kind::storage))
    }))
}

/// A warp of u8 may also do a network's first conversion: to f32, or to i8 by taking off the zero point.
fn change_dtype(builder: &mut Builder, values: Value, source: Option<Quantized>, result: Kind) -> Result<Value> {
    match result {
        Kind::Plain(_) => dequantize(builder, values, source),
        Kind::Quantized(_) => builder.map_scalar(Mode::Sub, values, source.map_or(128, |source| source.zero_point)),
    }
}

fn affine(node: &mut Node) -> Result<Action> {
    let (warp, source) = (Warp::read(node, Format::NHWC, false)?, node.inputs[0]);
    Ok(Action::lower(move |builder, inputs| {
        let [x, matrices, size] = inputs.first()?;
        let pictures = warp.pictures(builder, x)?;
        let like_opencv = warp.like_opencv(builder, pictures) && source.is_none();
        let [column, row] =
            matrix_rows::<2>(builder, matrices, size, if like_opencv { DType::F64 } else { DType::F32 })?;
        let steps = if warp.filter == Filter::Nearest { 1.0 } else { STEPS };
        let mut coordinate = |row: [Value; 5]| {
            if !like_opencv {
                return apply_row(builder, row);
            }
            // The parts along the row and the column are each rounded to ten binary places first.
            formula(builder, row, |[a, b, c, x, y]| {
                let [across, down] = [a * x, b * y + c].map(|part| (part * 1024.0).unary(Mode::RoundEven));
                (((across + down) * (steps / 1024.0) + 0.5).floor() / steps).cast(DType::F32)
            })
        };
        let at = [coordinate(row)?, coordinate(column)?];
        let values = warp.sample(builder, pictures, None, at, like_opencv)?;
        warp.finish(builder, values, builder.dtype(x))
    }))
}

/// The map `[n, height, width, 2]` holds a column, then a row.
fn remap(node: &mut Node) -> Result<Action> {
    let warp = Warp::read(node, Format::NHWC, true)?;
    Ok(Action::lower(move |builder, inputs| {
        let [x, map] = inputs.first()?;
        let (pictures, parts) = (warp.pictures(builder, x)?, builder.split(map, 3, &[1, 1])?);
        builder.dims::<4>(map)?;
        let at = [builder.squeeze(parts[1], 3)?, builder.squeeze(parts[0], 3)?];
        let values = warp.sample(builder, pictures, None, at, true)?;
        warp.finish(builder, values, builder.dtype(x))
    }))
}
