//! BERT's embeddings, summed and normalised.

use megenginelite_graph::op::ReduceMode;
use megenginelite_graph::program::{Action, Arguments};
use megenginelite_graph::{Builder, DType, Result, Value, sizes};

use crate::onnx::operators::matrix::add_bias;
use crate::onnx::operators::quantization::Quantized;
use crate::onnx::operators::{Operator, op};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("EmbedLayerNormalization", 9, |site| embed(site, false)),
    op("QEmbedLayerNormalization", 18, |site| embed(site, true)),
];

/// Input `index`, which is a table or a weight of the norm, as floats: its rows at `ids`, or all of it.
fn weights(
    builder: &mut Builder,
    args: Arguments<Value>,
    is_quantized: bool,
    index: usize,
    ids: Option<Value>,
) -> Result<Value> {
    let stored = args.get(index)?;
    let values = ids.map_or(Ok(stored), |ids| builder.gather(stored, ids, 0))?;
    if !is_quantized {
        return Ok(values);
    }
    Quantized { values, scale: args.get(index + 6)?, zero: args.optional(index + 11)? }.real(builder)
}

fn embed(site: &mut Site, is_quantized: bool) -> Result<Action> {
    // This only says whether the second output is wanted.
    site.without_effect(&["mask_index_type"]);
    let epsilon = site.float_or("epsilon", 1e-12)?;
    Ok(Action::lower(move |builder, args| {
        let [batch, length] = builder.dims(args.get(0)?)?;
        let places =
            args.optional(8)?.filter(|_| !is_quantized).map_or_else(|| builder.iota(DType::I64, length), Ok)?;
        let mut read = |index, ids| weights(builder, args, is_quantized, index, ids);
        let (words, places) = (read(2, Some(args.get(0)?))?, read(3, Some(places))?);
        let segments = args.optional(1)?.map(|ids| read(4, Some(ids))).transpose()?;
        let affine = [Some(read(5, None)?), Some(read(6, None)?)];
        let sum = builder.add(words, places)?;
        let sum = add_bias(builder, sum, segments)?;
        let mask = args.optional(7)?.map_or_else(|| builder.full(0, DType::I32, &sizes![batch, 1]), Ok)?;
        let lengths = builder.reduce(ReduceMode::Sum, mask, &[1])?;
        Ok([builder.norm(sum, 2, affine, epsilon, true)?, builder.squeeze(lengths, 1)?, sum])
    }))
}
