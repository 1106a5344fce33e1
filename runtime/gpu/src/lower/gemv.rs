//! `MatMul` of a few rows with constant weights, whose time is that of reading the weights.

use megenginelite_graph::schedule::{Operand, Step};
use megenginelite_graph::{DType, Expr, Op};

use super::arguments::Arguments;
use super::expression::{Expression, type_name};
use super::walk::Walk;
use super::{Call, Lowering, THREADS, chunk_of, quantized};
use crate::blocks::BlockLayout;
use crate::compile::{Block, Configuration, Family, header};
use crate::target::Unit;
use crate::{Result, Target};

static GEMV: Family =
    Family { name: "gemv", arguments: "GemvArguments", headers: &[header!("blocks.h"), header!("gemv.h")], cost: 4 };

const BLOCKS_PER_UNIT: usize = 2;
/// The chunks that a thread has in flight.
const LOADS: usize = 8;
/// That one block multiplies.
const BLOCK_ROWS: usize = 4;
/// Up to here, reading quantized weights once for each block of rows takes less time than expanding them.
pub(super) const MOST_ROWS: usize = 16;
/// Each block evaluates the map that feeds it for itself, so it must not have much to read.
const MOST_PROLOGUE_BYTES: usize = 48 << 10;

/// A product that `gemv` can do.
#[derive(Clone, Copy)]
pub(super) struct FewRows {
    m: usize,
    n: usize,
    k: usize,
    /// Of a column's weights.
    chunks: usize,
    rows_per_block: usize,
    shared_bytes: usize,
}

/// How a block's threads share its columns.
#[derive(Clone, Copy)]
struct Teams {
    lanes: usize,
    wave_lanes: usize,
    columns: usize,
    depth: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Multiplier {
    Dense,
    Quantized,
    /// NVIDIA's matrix unit, on quantized weights.
    Unit,
}

impl FewRows {
    pub fn of(step: &Step, has_constant_weights: bool, blocks: Option<&BlockLayout>, target: &Target) -> Option<Self> {
        let (Op::MatMul(_), [a, b, ..]) = (&step.op, &step.inputs[..]) else { return None };
        let [k, n] = *b.layout.shape.last_chunk()?;
        let (m, batch_axes) = (a.layout.count() / k, b.layout.shape.len() - 2);
        let is_one_matrix = (0..batch_axes).all(|axis| b.layout.shape[axis] == 1 || b.layout.strides[axis] == 0);
        let is_float = a.dtype == b.dtype && a.dtype.accumulator() == DType::F32;
        let most_rows = if blocks.is_some() { MOST_ROWS } else { BLOCK_ROWS };
        if !(has_constant_weights && is_one_matrix && is_float) || m > most_rows {
            return None;
        }
        let weights_in_chunk = blocks.map_or(chunk_of(a.dtype), |blocks| 128 / blocks.format.bits);
        let chunks = k.div_ceil(weights_in_chunk);
        // Few sizes make few kernels, and an odd one spreads the writes over the banks.
        let row_bytes = (chunks.next_multiple_of(128) + 1) * weights_in_chunk * a.dtype.size();
        let room = (target.shared_bytes - (8 << 10)).min(96 << 10);
        let rows_per_block = m.next_power_of_two().min(BLOCK_ROWS).min(1 << (room / row_bytes).checked_ilog2()?);
        let shared_bytes = rows_per_block * row_bytes;
        (blocks.is_some() || m <= rows_per_block).then_some(Self { m, n, k, chunks, rows_per_block, shared_bytes })
    }

    /// Whether it is worth computing `feed` as the rows are read.
    pub fn can_absorb(&self, feed: &Step) -> bool {
        let element_bytes: usize = feed.inputs.iter().map(|input| input.dtype.size()).sum();
        match &feed.op {
            Op::Map(_) => self.m * self.k * element_bytes <= MOST_PROLOGUE_BYTES,
            Op::Norm(_) => {
                let [data, scale, bias] = &feed.inputs[..] else { return false };
                let is_aligned = [self.k, scale.layout.offset, bias.layout.offset].map(|n| n % chunk_of(data.dtype));
                self.m <= BLOCK_ROWS && data.layout.shape.last() == Some(&self.k) && is_aligned == [0; 3]
            }
            _ => false,
        }
    }

    /// The arrangement that takes a block the least time over `columns`.
    fn teams(&self, columns: usize, multiplier: Multiplier, wave: usize) -> Teams {
        // A chunk of quantized weights goes with several of a row, which more columns must then share.
        let (widths, chunk_time, most_wave_lanes): (&[usize], _, _) = match multiplier {
            Multiplier::Dense => (&[2, 4, 1], 1, wave),
            Multiplier::Quantized => (&[4, 2], 4, wave),
            Multiplier::Unit => (&[2], 2, 4),
        };
        let lanes = (3..).map(|power| 1 << power).take_while(|&lanes| lanes <= THREADS / wave * most_wave_lanes);
        let candidates = lanes.flat_map(|lanes| {
            let teams = move |&columns| Teams {
                lanes,
                wave_lanes: most_wave_lanes.min(lanes),
                columns,
                depth: LOADS / columns,
            };
            widths.iter().map(teams).filter(|teams| teams.columns * self.rows_per_block <= teams.lanes)
        });
        let time = |teams: &Teams| {
            let rounds = columns.div_ceil(THREADS / teams.lanes * teams.columns);
            let steps = self.chunks.div_ceil(teams.lanes * teams.depth);
            let chunks = if multiplier == Multiplier::Unit {
                steps * teams.depth
            } else {
                self.chunks.div_ceil(teams.wave_lanes).min(steps * teams.depth)
            };
            let waiting = 16 * steps + if teams.lanes > teams.wave_lanes { 6 } else { 0 };
            rounds * (waiting + chunks * (teams.columns + 1) * chunk_time + teams.columns)
        };
        candidates.min_by_key(time).expect("a block has a lane for each result")
    }
}

impl Lowering<'_> {
    /// `feed` is the `Map` or `Norm` that makes the rows, if it is merged into this step.
    pub(super) fn gemv(&mut self, product: FewRows, epilogue: &Expr, step: &Step, feed: Option<&Step>) -> Result<()> {
        let FewRows { m, n, k, chunks, rows_per_block, shared_bytes } = product;
        let (a, b, blocks) = (&step.inputs[0], &step.inputs[1], self.blocks);
        let copy = Expr::identity(a.dtype);
        let (expr, inputs, norm) = match feed {
            Some(Step { op: Op::Map(expr), inputs, .. }) => (expr, &inputs[..], None),
            Some(Step { op: Op::Norm(norm), inputs, .. }) => {
                (&copy, &inputs[..1], Some((norm, &inputs[1], &inputs[2])))
            }
            _ => (&copy, &step.inputs[..1], None),
        };
        let walk = Walk::along_last([a].into_iter().chain(inputs).collect());
        let prologue = Expression { expr, width: walk.best_width(k, chunk_of(a.dtype)), walk, is_epilogue: false };
        let epilogue = Expression::epilogue(epilogue, &step.inputs, &step.output, 1);

        let row_blocks = m.div_ceil(rows_per_block);
        let codes_pair_up = |blocks: BlockLayout| {
            blocks.format.bits >= 4 && blocks.format.codebook.is_none() && blocks.zero_points != Some(DType::F32)
        };
        let multiplier = match blocks {
            None => Multiplier::Dense,
            Some(blocks) if a.dtype == DType::F16 && self.target.cuda_arch >= 80 && codes_pair_up(blocks) => {
                Multiplier::Unit
            }
            Some(_) => Multiplier::Quantized,
        };
        let is_paired =
            multiplier == Multiplier::Unit || (self.multiplies_pairs(a.dtype) && blocks.is_none_or(codes_pair_up));
        let columns_per_block = n.div_ceil((BLOCKS_PER_UNIT * self.target.compute_units).div_ceil(row_blocks));
        let columns_per_block = columns_per_block.next_multiple_of(if multiplier == Multiplier::Unit { 16 } else { 1 });
        let Teams { lanes, wave_lanes, columns, depth } =
            product.teams(columns_per_block, multiplier, self.target.wave);

        let (configuration, arguments) = match &blocks {
            Some(blocks) => {
                let group = (128 / blocks.format.bits).min(1 << blocks.format.block.trailing_zeros());
                let configuration = quantized::describe(Configuration::default(), blocks).number("GROUP", group);
                (configuration, self.bind_blocks(Arguments::default(), b, blocks))
            }
            None => self.dense_weights(b)?,
        };
        let configuration = configuration
            .alias("T", type_name(a.dtype))
            .alias("Parameter", type_name(norm.map_or(a.dtype, |(_, scale, _)| scale.dtype)))
            .nested("Prologue", prologue.members())
            .nested("Epilogue", epilogue.members())
            .number("ROWS", rows_per_block)
            .number("LANES", lanes)
            .number("WAVE_LANES", wave_lanes)
            .number("COLUMNS", columns)
            .number("DEPTH", depth)
            .number("PREFETCHES", if blocks.is_some() { 0 } else { 24 })
            .flag("NORMALISES", norm.is_some())
            .flag(
                "AFFINE_IS_CONSTANT",
                norm.is_some_and(|(_, scale, bias)| self.is_constant(scale) && self.is_constant(bias)),
            )
            .flag("CENTRE", norm.is_some_and(|(norm, ..)| norm.centre))
            .flag("PAIRED", is_paired);
        let epsilon = norm.map_or(0.0, |(norm, ..)| norm.epsilon.to_f64() as f32);
        let arguments = epilogue
            .bind(prologue.bind(arguments))
            .pointer(norm.map(|(_, scale, _)| scale))
            .pointer(norm.map(|(.., bias)| bias))
            .ints(&[epsilon.to_bits() as usize, m, n, k, chunks, columns_per_block]);
        let label = blocks.map_or(String::new(), |blocks| format!("q{}_", blocks.format.bits)) + type_name(a.dtype);
        // Room for a third block lets the next kernel start on its weights early.
        let resident = BLOCKS_PER_UNIT + usize::from(rows_per_block == 1 && blocks.is_none());
        let (block, grid) =
            (Block { shared_bytes, resident, ..Block::of(THREADS) }, [n.div_ceil(columns_per_block), row_blocks]);
        self.launch(Call { family: &GEMV, label, block, configuration, arguments, grid });
        Ok(())
    }

    /// In the form that `gemm` has them too, so that a prompt and its answer share one copy.
    fn dense_weights(&mut self, weights: &Operand) -> Result<(Configuration, Arguments)> {
        let columns = self.packed_columns(weights)?;
        let row_bytes = columns.layout.strides[columns.layout.shape.len() - 2] * columns.dtype.size();
        let configuration = Configuration::default()
            .number("BITS", 0)
            .number("GROUP", 0)
            .alias("Scale", "f32")
            .alias("Zero", "void")
            .flag("CODEBOOK", false);
        Ok((configuration, Arguments::default().pointer(&columns).word(row_bytes as u64).ints(&[0; 8])))
    }

    /// Whether to use AMD's dot product of two f16. On CDNA 2 it takes denormals as zero.
    pub(super) fn multiplies_pairs(&self, dtype: DType) -> bool {
        dtype == DType::F16 && self.target.dot2 && self.target.unit != Unit::Mfma
    }
}
