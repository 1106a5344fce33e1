//! `GroupedMatMul`: each row times the matrices that it selects.

use megenginelite_graph::program::Action;
use megenginelite_graph::{DType, Result};

use super::matrix::add_bias;
use super::{Operator, op};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[op("GroupedMatMul", 4, grouped_matmul)];

fn grouped_matmul(site: &mut Site) -> Result<Action> {
    let is_transposed = site.flag("transB")?;
    Ok(Action::lower(move |builder, args| {
        let [x, weights, groups] = args.first()?;
        let ([rows, selections], [group_count, _, _]) = (builder.dims(groups)?, builder.dims(weights)?);
        let weights = if is_transposed { builder.transpose_matrix(weights)? } else { weights };
        // Few rows take a copy of their matrices. Many meet every matrix, and keep the results that they selected.
        let products = if rows * selections < group_count {
            let (chosen, x) = (builder.gather(weights, groups, 0)?, builder.reshape_axes(x, 1..1, &[1, 1])?);
            let products = builder.matmul(x, chosen)?;
            builder.squeeze(products, 2)?
        } else {
            let (all, row) = (builder.matmul(x, weights)?, builder.iota(DType::I64, rows)?);
            let positions = [builder.cast(groups, DType::I64)?, builder.unsqueeze(row, 1)?];
            builder.gather_nd(all, &positions, 0)?
        };
        let bias = args.optional(3)?.map(|bias| builder.gather(bias, groups, 0)).transpose()?;
        add_bias(builder, products, bias)
    }))
}
