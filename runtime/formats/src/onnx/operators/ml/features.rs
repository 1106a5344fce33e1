//! Preparing features, which lie along the last axis, and looking up results.

use std::borrow::Cow;

use megenginelite_graph::op::ReduceMode;
use megenginelite_graph::program::Action;
use megenginelite_graph::{
    Builder, DType, Mode, Result, Scalar, Tensor, TensorType, Value, bail, ensure, with_element,
};

use crate::lower::formula::formula;
use crate::onnx::operators::reduction::lp_norm;
use crate::onnx::operators::slicing::fit_length;
use crate::onnx::operators::{MANY, Operator, host, op};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("ArrayFeatureExtractor", 2, extract),
    op("Binarizer", 1, binarize),
    op("FeatureVectorizer", MANY, vectorize),
    op("Imputer", 1, impute),
    host("LabelEncoder", 1, encode_labels),
    op("Normalizer", 1, normalize),
    host("OneHotEncoder", 1, one_hot),
    op("Scaler", 1, scale),
    op("ZipMap", 1, zip_map),
];

/// A vector becomes one row.
pub(super) fn as_rows(builder: &mut Builder, x: Value) -> Result<Value> {
    if builder.rank(x) == 1 { builder.unsqueeze(x, 0) } else { Ok(x) }
}

fn extract(_: &mut Site) -> Result<Action> {
    Ok(Action::lower(|builder, args| {
        let [x, indices] = args.first()?;
        let (x, indices) = (as_rows(builder, x)?, builder.flatten(indices, 0..builder.rank(indices))?);
        builder.gather(x, indices, builder.axis(x, -1)?)
    }))
}

fn binarize(site: &mut Site) -> Result<Action> {
    let threshold = site.float_or("threshold", 0.0)?;
    Ok(Action::lower(move |builder, args| {
        formula(builder, args.first()?, |[x]| {
            let real = if x.dtype().is_float() { x } else { x.cast(DType::F64) };
            real.gt(threshold).cast(x.dtype())
        })
    }))
}

fn vectorize(site: &mut Site) -> Result<Action> {
    let widths = site.counts("inputdimensions", 0)?;
    ensure!(widths.len() == site.inputs.len(), InvalidModel, "inputdimensions needs an entry for each input");
    Ok(Action::lower(move |builder, args| {
        let mut parts = args.all()?;
        for (part, &width) in parts.iter_mut().zip(&widths) {
            let rows = as_rows(builder, *part)?;
            let rows = builder.flatten(rows, 1..builder.rank(rows))?;
            let rows = builder.cast(rows, DType::F32)?;
            *part = fit_length(builder, rows, 1, width, 0.0)?;
        }
        builder.concat(&parts, 1)
    }))
}

/// A constant with a value for each feature, or one for all.
fn per_feature(builder: &mut Builder, values: &[Scalar], dtype: DType) -> Result<Value> {
    let shape = if values.len() == 1 { Vec::new() } else { vec![values.len()] };
    builder.generate(dtype, &shape, |at| values[at])
}

fn floats(site: &mut Site, name: &str) -> Result<Vec<Scalar>> {
    Ok(site.floats(name)?.into_iter().flatten().map(Scalar::of).collect())
}

fn integers(site: &mut Site, name: &str) -> Result<Vec<Scalar>> {
    Ok(site.ints(name)?.into_iter().flatten().map(Scalar::of).collect())
}

fn impute(site: &mut Site) -> Result<Action> {
    let real = (floats(site, "imputed_value_floats")?, Scalar::from(site.float_or("replaced_value_float", 0.0)?));
    let whole = (integers(site, "imputed_value_int64s")?, Scalar::of(site.int_or("replaced_value_int64", 0)?));
    let (values, replaced) = if real.0.is_empty() { whole } else { real };
    ensure!(!values.is_empty(), InvalidModel, "it has no values to put in");
    Ok(Action::lower(move |builder, args| {
        let x = args.get(0)?;
        let is_missing = match replaced.to_f64().is_nan() {
            true => builder.unary(Mode::IsNan, x)?,
            false => builder.map_scalar(Mode::Eq, x, replaced)?,
        };
        let values = per_feature(builder, &values, builder.dtype(x))?;
        builder.select(is_missing, values, x)
    }))
}

fn scale(site: &mut Site) -> Result<Action> {
    let mut or = |name: &str, neutral: f64| {
        floats(site, name).map(|given| if given.is_empty() { vec![neutral.into()] } else { given })
    };
    let (offsets, factors) = (or("offset", 0.0)?, or("scale", 1.0)?);
    Ok(Action::lower(move |builder, args| {
        let x = args.get(0)?;
        let dtype = if builder.dtype(x) == DType::F64 { DType::F64 } else { DType::F32 };
        let inputs = [x, per_feature(builder, &offsets, dtype)?, per_feature(builder, &factors, dtype)?];
        formula(builder, inputs, |[x, offset, factor]| ((x.cast(dtype) - offset) * factor).cast(DType::F32))
    }))
}

fn normalize(site: &mut Site) -> Result<Action> {
    let power = site.choice("norm", &[("MAX", None), ("L1", Some(1)), ("L2", Some(2))])?;
    Ok(Action::lower(move |builder, args| {
        let x = builder.cast(args.get(0)?, DType::F32)?;
        let last = [builder.axis(x, -1)?];
        let norm = match power {
            Some(power) => lp_norm(builder, x, &last, power)?,
            None => builder.reduce(ReduceMode::Max, x, &last)?,
        };
        formula(builder, [x, norm], |[x, norm]| norm.eq(0.0).select(x, x / norm))
    }))
}

/// The probabilities stay a tensor, with a column for each class.
fn zip_map(site: &mut Site) -> Result<Action> {
    site.without_effect(&["classlabels_int64s", "classlabels_strings"]);
    Ok(Action::lower(|builder, args| as_rows(builder, args.get(0)?)))
}

/// Pairs in the order of their keys. It is quicker than a hash table that a file could not make slow.
struct Dictionary(Vec<(i64, usize)>);

impl Dictionary {
    /// The first of two equal keys counts.
    fn new(mut pairs: Vec<(i64, usize)>) -> Self {
        pairs.sort_by_key(|&(key, _)| key);
        pairs.dedup_by_key(|&mut (key, _)| key);
        Self(pairs)
    }

    fn get(&self, key: i64) -> Option<usize> {
        // Keys are most often consecutive.
        let guess = self.0.get(key.wrapping_sub(self.0.first()?.0) as usize);
        if let Some(&(_, value)) = guess.filter(|(guessed, _)| *guessed == key) {
            return Some(value);
        }
        self.0.binary_search_by_key(&key, |&(key, _)| key).ok().map(|at| self.0[at].1)
    }
}

fn one_hot(site: &mut Site) -> Result<Action> {
    ensure!(site.texts("cats_strings")?.is_none_or(|names| names.is_empty()), Unsupported, "strings");
    let (categories, allows_unknown) = (site.required("cats_int64s", Site::ints)?, site.int_or("zeros", 1)? != 0);
    let (count, limits) = (categories.len(), site.limits());
    let columns = Dictionary::new(categories.into_iter().zip(0..count).rev().collect());
    Ok(Action::host(move |args| {
        let x = args.get(0)?;
        let ty = TensorType::new(DType::F32, [x.shape(), &[count]].concat())?;
        limits.check_memory(ty.bytes())?;
        Tensor::build(ty, |rows: &mut [f32]| {
            for (row, value) in x.to_vec::<i64>()?.into_iter().enumerate() {
                match columns.get(value) {
                    Some(column) => rows[row * count + column] = 1.0,
                    None if allows_unknown => {}
                    None => bail!(InvalidArgument, "{value} is none of the categories"),
                }
            }
            Ok(())
        })
    }))
}

/// The keys or the values of a `LabelEncoder`, from whichever attribute holds them.
fn label_column(site: &mut Site, side: &str) -> Result<Tensor> {
    if let Some(tensor) = site.tensor(&format!("{side}_tensor"))? {
        Ok(tensor)
    } else if let Some(list) = site.ints(&format!("{side}_int64s"))? {
        Tensor::from_slice(&[list.len()], &list)
    } else if let Some(list) = site.floats(&format!("{side}_floats"))? {
        Tensor::from_slice(&[list.len()], &list)
    } else {
        bail!(Unsupported, "strings")
    }
}

/// Equal numbers of one dtype have one key, and so have all NaNs.
fn label_keys(tensor: &Tensor) -> Result<Cow<'_, [i64]>> {
    let key = |real: f64| if real.is_nan() { -1 } else { (real + 0.0).to_bits() as i64 };
    Ok(match tensor.dtype() {
        DType::I64 => tensor.as_slice()?.into(),
        dtype if dtype.is_float() => tensor.to_vec()?.into_iter().map(key).collect(),
        _ => tensor.to_vec()?.into(),
    })
}

fn encode_labels(site: &mut Site) -> Result<Action> {
    site.without_effect(&["default_string"]);
    let (keys, values) = (label_column(site, "keys")?, label_column(site, "values")?);
    ensure!(
        keys.count() == values.count(),
        InvalidModel,
        "it has {} keys, but {} values",
        keys.count(),
        values.count()
    );
    let (real, whole) = (site.float_or("default_float", -0.0)?, site.int_or("default_int64", -1)?);
    let default = match site.tensor("default_tensor")? {
        Some(tensor) => tensor.item()?,
        None if values.dtype().is_float() => real.into(),
        None => Scalar::of(whole),
    };
    let (count, positions) = (keys.count(), Dictionary::new(label_keys(&keys)?.iter().copied().zip(0..).collect()));
    let with_default = TensorType::new(values.dtype(), [count + 1])?;
    let values = Tensor::from_fn(with_default, |at| if at < count { values.get(at) } else { default })?;
    Ok(Action::host(move |args| {
        let x = args.get(0)?;
        let (expected, given) = (keys.dtype(), x.dtype());
        ensure!(expected.is_float() == given.is_float(), InvalidModel, "its keys are {expected}, not {given}");
        let keys = label_keys(&x)?;
        let found = keys.iter().map(|&key| positions.get(key).unwrap_or(count));
        with_element!(values.dtype(), T => Tensor::build(x.ty().with_dtype(values.dtype()), |labels: &mut [T]| {
            let values: &[T] = bytemuck::cast_slice(values.bytes());
            labels.iter_mut().zip(found).for_each(|(label, position)| *label = values[position]);
            Ok(())
        }))
    }))
}
