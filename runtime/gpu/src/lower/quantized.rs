//! Block-quantized weights as kernels take them, and their expansion for those that do not.

use megenginelite_graph::schedule::{Layout, Operand, Step};
use megenginelite_graph::{Op, Schedule};

use super::arguments::Arguments;
use super::expression::type_name;
use super::{Call, Lowering};
use crate::Result;
use crate::blocks::BlockLayout;
use crate::compile::{Configuration, Family, header};
use crate::plan::Local;

static DEQUANTIZE: Family = Family {
    name: "dequantize",
    arguments: "DequantizeArguments",
    headers: &[header!("blocks.h"), header!("dequantize.h")],
    cost: 1,
};

/// The weights of a product, or the table of a lookup, if they can stay packed.
pub(super) fn packed_weights(step: &Step, schedule: &Schedule) -> Option<BlockLayout> {
    let operand = match step.op {
        Op::MatMul(_) => &step.inputs[1],
        Op::Gather { axis: 0 } => &step.inputs[0],
        _ => return None,
    };
    let matrix = schedule.constant(operand).filter(|_| operand.dtype.size() <= 4)?.stacked_blocks()?;
    let is_usable = match (&step.op, operand.layout.shape.len()) {
        (Op::MatMul(_), _) => matrix.transposed && operand.layout.shape.ends_with(&[matrix.depth, matrix.outputs]),
        (_, rank) => rank == 3 || (rank == 2 && !matrix.transposed),
    };
    is_usable.then(|| BlockLayout::of(&matrix))
}

/// The members that `blocks.h` needs.
pub(super) fn describe(configuration: Configuration, blocks: &BlockLayout) -> Configuration {
    configuration
        .number("BITS", blocks.format.bits)
        .alias("Scale", type_name(blocks.scales))
        .alias("Zero", blocks.zero_points.map_or("void", type_name))
        .flag("CODEBOOK", blocks.format.codebook.is_some())
}

impl Lowering<'_> {
    /// Appends the `WeightRows` of `constant`.
    pub(super) fn bind_blocks(&mut self, arguments: Arguments, constant: &Operand, blocks: &BlockLayout) -> Arguments {
        let slot = self.add_slot(Local::Blocks { source: constant.buffer });
        arguments
            .slot(slot, 0)
            .word(blocks.row_bytes() as u64)
            .slot(slot, blocks.scales_offset())
            .slot(slot, blocks.zero_points_offset())
            .divisors(&[blocks.format.block])
            .ints(&[blocks.blocks()])
    }

    /// The right operand of a product as floats, dense along its depth.
    pub(super) fn dequantized(&mut self, constant: &Operand, blocks: &BlockLayout) -> Result<Operand> {
        let floats = self.temporary(constant.dtype, &[blocks.rows, 1, blocks.depth])?;
        self.dequantize(constant, blocks, None, &floats);
        let (mut layout, rank) = (constant.layout.clone(), constant.layout.shape.len());
        layout.strides[rank - 2..].copy_from_slice(&[1, blocks.depth]);
        Ok(Operand { layout, ..floats })
    }

    pub(super) fn gather_packed(&mut self, step: &Step, blocks: &BlockLayout) {
        let (table, indices) = (&step.inputs[0], &step.inputs[1]);
        let rows = blocks.rows / table.layout.shape[0];
        let mut layout = Layout::contiguous(&[indices.layout.count(), rows, blocks.depth]);
        layout.offset = step.output.layout.offset;
        if blocks.transposed {
            layout.strides[1..].copy_from_slice(&[1, rows]);
        }
        self.dequantize(table, blocks, Some(indices), &Operand { layout, ..step.output });
    }

    /// `output` is `[picks, rows of each, depth]`.
    fn dequantize(&mut self, constant: &Operand, blocks: &BlockLayout, indices: Option<&Operand>, output: &Operand) {
        let layout = &output.layout;
        let is_aligned = layout.strides[2] == 1 && blocks.depth.is_multiple_of(8) && layout.offset.is_multiple_of(8);
        let width = if is_aligned { 8 } else { 1 };
        let configuration = describe(Configuration::default(), blocks)
            .alias("T", type_name(output.dtype))
            .alias("Index", indices.map_or("void", |indices| type_name(indices.dtype)))
            .number("V", width);
        let arguments = Arguments::default().view(output, &layout.strides);
        let arguments = self.bind_blocks(arguments, constant, blocks).pointer(indices);
        let arguments =
            if indices.is_some() { arguments.slot(self.add_slot(Local::Fault), 0) } else { arguments.word(0) };
        let (count, rows) = (layout.count() / width, layout.shape[1]);
        let arguments = arguments.divisors(&[blocks.depth / width, rows]).ints(&[blocks.rows / rows, count]);
        self.launch(Call::flat(&DEQUANTIZE, output.dtype, count, configuration, arguments));
    }
}
