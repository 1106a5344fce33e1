//! `Attention`.

use megenginelite_graph::op::{Attention, Unseen};
use megenginelite_graph::schedule::{Operand, Step};
use megenginelite_graph::{DType, ensure, shape};

use super::arguments::Arguments;
use super::expression::type_name;
use super::pack::is_packed;
use super::{Call, Lowering, MOST_ELEMENTS};
use crate::compile::{Block, Configuration, Family, header};
use crate::plan::Local;
use crate::target::Unit;
use crate::tensor_map::{MapAxis, TensorMap};
use crate::{Api, Result};

macro_rules! flash {
    ($name:literal, $arguments:literal $(, $header:literal)*) => {
        Family {
            name: $name,
            arguments: $arguments,
            headers: &[
                header!("folds.h"), header!("tile.h"), header!("matrix_unit.h"), header!("wgmma.h"),
                header!("matrix_product.h"), header!("attention.h"), header!("tile_softmax.h"),
                header!("flash_attention.h"), $(header!($header),)*
            ],
            cost: 10,
        }
    };
}
static FLASH: Family = flash!("flash_attention", "AttentionArguments");
static BULK: Family = flash!("bulk_attention", "BulkAttentionArguments", "bulk_copy.h", "bulk_attention.h");
macro_rules! tiled {
    ($product:literal) => {
        Family {
            name: "tiled_attention",
            arguments: "AttentionArguments",
            headers: &[
                header!("folds.h"),
                header!("tile.h"),
                header!($product),
                header!("attention.h"),
                header!("tile_softmax.h"),
                header!("tiled_attention.h"),
            ],
            cost: 10,
        }
    };
}
static TILED_ON_UNIT: Family = tiled!("amd_matrix_product.h");
static TILED_WITH_DOTS: Family = tiled!("dot_product.h");
static PORTABLE: Family = Family {
    name: "portable_attention",
    arguments: "AttentionArguments",
    headers: &[header!("attention.h"), header!("portable_attention.h")],
    cost: 4,
};

static SPLIT: Family = Family {
    name: "split_attention",
    arguments: "SplitAttentionArguments",
    headers: &[header!("attention.h"), header!("splits.h"), header!("split_attention.h")],
    cost: 4,
};

/// With no more queries than this, the keys are what there is to share out.
const FEW_QUERIES: usize = 4;
const SPLIT_THREADS: usize = 512;
/// The queries, and the keys, that `bulk_attention` takes at a time.
const BULK_TILE: usize = 128;

/// One of the kernels, set up for a head size.
struct Form {
    family: &'static Family,
    queries: usize,
    block: Block,
    configuration: Configuration,
}

/// Of `[batch, position, head, depth]`, for a tile of one head's positions.
fn map_heads(Operand { dtype, layout, .. }: &Operand) -> TensorMap {
    let axis = |axis: usize, taken| MapAxis { size: layout.shape[axis], stride: layout.strides[axis], taken };
    TensorMap::rows(*dtype, layout.shape[3], &[axis(1, BULK_TILE), axis(2, 1), axis(0, 1)])
}

fn bulk_form(padded: usize) -> Form {
    const STAGES: usize = 5;
    Form {
        family: &BULK,
        queries: BULK_TILE,
        block: Block { shared_bytes: (2 + STAGES) * (BULK_TILE * padded * 2 + 16), ..Block::of(384) },
        configuration: Configuration::default()
            .number("KEYS", BULK_TILE)
            .number("PADDED", padded)
            .number("STAGES", STAGES),
    }
}

impl Lowering<'_> {
    pub(super) fn attention(&mut self, attention: &Attention, step: &Step) -> Result<()> {
        let (q, k, v, mask) = (&step.inputs[0], &step.inputs[1], &step.inputs[2], step.inputs.get(3));
        let [batch, queries, heads, depth] = [0, 1, 2, 3].map(|axis| q.layout.shape[axis]);
        let (keys, key_heads, width) = (k.layout.shape[1], k.layout.shape[2], v.layout.shape[3]);
        let (scale, size, tensors) = (attention.scale.to_f64(), depth.max(width), [&step.output, q, k, v]);
        let takes_dtype = match self.target.api {
            Api::Hip => q.dtype != DType::F64,
            Api::Cuda => {
                self.target.multiplies_on_unit(q.dtype) || (q.dtype == DType::F32 && self.target.cuda_arch >= 80)
            }
        };
        let are_packed = tensors.into_iter().all(is_packed);
        let is_split =
            queries <= FEW_QUERIES && are_packed && size <= 256 && (depth | width) % 8 == 0 && q.dtype != DType::F64;
        // With WMMA, the queries and sums of a wider head do not fit a lane's 256 registers.
        let has_room = !matches!(self.target.unit, Unit::Wmma11 | Unit::Wmma12);
        let widest = if has_room && q.dtype.is_half() && self.target.multiplies_on_unit(q.dtype) { 256 } else { 128 };
        let tiled = !is_split && takes_dtype && size <= widest && scale > 0.0 && are_packed;
        let padded = size.next_multiple_of(if size > 128 { 64 } else { 32 });
        let plenty = queries > 64 && batch * heads * queries.div_ceil(128) >= self.target.compute_units;
        let in_bulk = tiled && [64, 128].contains(&padded) && self.suits_bulk_attention([q, k, v]);
        let form = match self.target.api {
            _ if is_split => Form {
                family: &SPLIT,
                queries: 1,
                block: Block::of(SPLIT_THREADS),
                configuration: Configuration::default()
                    .number("LANES", (size / 8).next_power_of_two())
                    .flag("PAIRED", self.multiplies_pairs(q.dtype)),
            },
            _ if !tiled => self.portable_form(size, q)?,
            _ if in_bulk => bulk_form(padded),
            Api::Cuda if self.target.multiplies_on_unit(q.dtype) => self.flash_form(padded, q.dtype, plenty),
            _ => self.tiled_form(padded, q.dtype, plenty),
        };

        let configuration = form
            .configuration
            .alias("T", type_name(q.dtype))
            .alias("Mask", type_name(mask.unwrap_or(q).dtype))
            .number("QUERIES", form.queries)
            .flag("MASKED", mask.is_some())
            .flag("NAN_IF_UNSEEN", attention.unseen == Unseen::Nan)
            .flag("MASK_VARIES", tiled && mask.is_some_and(|mask| mask.layout.strides[2] != 0));
        let by_head = |arguments: Arguments, tensor: &Operand| {
            arguments.view(tensor, &shape::permute(&tensor.layout.strides, &[0, 2, 1, 3]))
        };
        let (tiles, most) = (queries.div_ceil(form.queries), MOST_ELEMENTS as i64);
        let lookahead = attention.causal.unwrap_or(most).clamp(-most, most);
        let mapped = if in_bulk { &tensors[1..] } else { &[] };
        let maps = mapped.iter().fold(Arguments::default(), |maps, tensor| maps.tensor_map(tensor, map_heads(tensor)));
        let arguments = tensors
            .into_iter()
            .fold(maps, by_head)
            .view(mask, mask.map_or(&[0; 4], |mask| &mask.layout.strides))
            .word(scale.to_bits())
            .divisors(&[tiles, heads, heads / key_heads])
            .ints(&[queries, keys, depth, width, lookahead as usize]);
        let (label, grid) = (type_name(q.dtype).into(), [tiles * heads * batch, 1]);
        let mut call = Call { family: form.family, label, block: form.block, configuration, arguments, grid };
        if is_split {
            call = self.split_over_keys(call, queries * heads / key_heads, keys, size.next_power_of_two())?;
        } else if in_bulk {
            call.arguments = call.arguments.align().ints(&[grid[0]]);
            call.grid[0] = grid[0].min(self.target.compute_units);
        }
        self.launch(call);
        Ok(())
    }

    /// Its large tiles pay only for long sequences, and if they keep half of the GPU busy.
    fn suits_bulk_attention(&self, tensors @ [q, k, _]: [&Operand; 3]) -> bool {
        let [batch, queries, heads] = [0, 1, 2].map(|axis| q.layout.shape[axis]);
        let is_long = queries > BULK_TILE / 2 && k.layout.shape[1] > 2 * BULK_TILE;
        let is_plenty = 2 * batch * heads * queries.div_ceil(BULK_TILE) > self.target.compute_units;
        let broadcasts = |Operand { layout, .. }: &Operand| {
            layout.shape.iter().zip(&layout.strides).any(|(&size, &stride)| size > 1 && stride == 0)
        };
        self.has_bulk_copy() && q.dtype.is_half() && is_long && is_plenty && !tensors.into_iter().any(broadcasts)
    }

    /// Completes a call that has a block for each row so far. Runs of `group` rows have the same keys.
    fn split_over_keys(&mut self, call: Call, group: usize, keys: usize, padded: usize) -> Result<Call> {
        /// Of the keys that one wave reads, up to which reading them again for each row takes less than joining blocks.
        const WAVE_ELEMENTS: usize = 2048;
        const MOST_SPLITS: usize = 64;
        let (rows, waves, units) = (call.grid[0], SPLIT_THREADS / self.target.wave, self.target.compute_units);
        // The grid changes only when the keys double, so that a graph serves many lengths.
        let waves_for_row = (keys.next_power_of_two() * padded).div_ceil(WAVE_ELEMENTS);
        let is_small = waves_for_row <= 2 * waves && rows <= units;
        let rows_per_block = if is_small { 1 } else { group.div_ceil(group.div_ceil(waves)) };
        let (blocks, row_waves) = (rows.div_ceil(rows_per_block), waves / rows_per_block);
        let useful = waves_for_row.div_ceil(row_waves).min(MOST_SPLITS);
        let splits = if is_small { 1 } else { (2 * units / blocks).clamp(1, useful) };

        let arguments = if splits > 1 {
            let partial_sums = self.temporary(DType::F32, &[rows, splits, padded + 2])?;
            call.arguments.pointer(&partial_sums).slot(self.add_slot(Local::Counters { count: blocks }), 0)
        } else {
            call.arguments.pointer(None).pointer(None)
        };
        let arguments = arguments.divisors(&[row_waves]).ints(&[rows, rows_per_block, keys.div_ceil(splits)]);
        Ok(Call { arguments, grid: [blocks, splits], ..call })
    }

    /// With `plenty`, blocks of 128 queries fill the GPU.
    fn tiled_form(&self, padded: usize, dtype: DType, plenty: bool) -> Form {
        let (target, row_bytes, is_wide) = (self.target, padded * dtype.size(), padded > 128);
        let threads = if is_wide { 4 * target.wave } else { 256 };
        let (on_unit, waves) = (target.multiplies_on_unit(dtype), threads / target.wave);
        // Each is the most that leaves registers and shared memory for a second block.
        let (queries, keys) = match target.unit {
            _ if target.api == Api::Cuda && row_bytes <= 256 => (if plenty { 128 } else { 64 }, 64),
            _ if !on_unit => (64, if row_bytes > 128 { 32 } else { 64 }),
            Unit::Mfma if plenty && !is_wide && dtype.is_half() && target.chip() != "908" => (128, 64),
            Unit::Mfma => (64, if row_bytes > 256 { 32 } else { 64 }),
            _ => (16 * waves, if row_bytes > 128 { 32 } else { 64 }),
        };
        let (query_bytes, key_bytes) = (queries * row_bytes, keys * row_bytes);
        let shared_bytes = if on_unit {
            query_bytes.max(2 * key_bytes)
        } else {
            query_bytes + key_bytes + key_bytes.max(queries * keys * dtype.size())
        };
        let product = |columns: usize| match on_unit {
            true => format!("AmdMatrixProduct<{}, f32, {queries}, {columns}, {waves}, 1>", type_name(dtype)),
            false => format!("DotProduct<{0}, {0}, f32, {queries}, {columns}, {threads}>", type_name(dtype)),
        };
        Form {
            family: if on_unit { &TILED_ON_UNIT } else { &TILED_WITH_DOTS },
            queries,
            block: Block {
                shared_bytes,
                resident: if is_wide { 1 } else { (target.shared_bytes / shared_bytes).min(2) },
                ..Block::of(threads)
            },
            configuration: Configuration::default()
                .number("KEYS", keys)
                .number("PADDED", padded)
                .alias("Scores", product(keys))
                .alias("Output", product(padded)),
        }
    }

    fn flash_form(&self, padded: usize, dtype: DType, plenty: bool) -> Form {
        let target = self.target;
        let grouped = target.unit == Unit::Wgmma && dtype.is_half() && [64, 128].contains(&padded);
        let (waves, queries, keys, resident) = match padded {
            129.. => (4, 64, 32, 1),
            ..=64 if !dtype.is_half() && plenty => (4, 128, 32, 2),
            _ if !dtype.is_half() => (4, 64, 32, 2),
            _ if !plenty => (4, 64, 64, 2),
            _ if grouped => (8, 128, 64, 2),
            ..=64 => (4, 128, 64, 2),
            _ => (4, 128, 32, 2),
        };
        Form {
            family: &FLASH,
            queries,
            block: Block {
                shared_bytes: (queries + 4 * keys) * padded * dtype.size(),
                resident,
                ..Block::of(waves * target.wave)
            },
            configuration: Configuration::default()
                .number("KEYS", keys)
                .number("PADDED", padded)
                .flag("GROUPED", grouped),
        }
    }

    fn portable_form(&self, size: usize, q: &Operand) -> Result<Form> {
        const THREADS: usize = 128;
        const TILE_BYTES: usize = 32 << 10;
        let lanes = size.div_ceil(16).next_power_of_two().clamp(4, 32);
        let runs = size.div_ceil(4 * lanes);
        let key_bytes = 2 * 4 * lanes * runs * q.dtype.size().max(4);
        ensure!(key_bytes <= TILE_BYTES, Unsupported, "attention heads of {size} {} are too wide for a GPU", q.dtype);
        let keys = 1 << (TILE_BYTES / key_bytes).min(32).ilog2();
        Ok(Form {
            family: &PORTABLE,
            queries: THREADS / lanes,
            block: Block { shared_bytes: keys * key_bytes, ..Block::of(THREADS) },
            configuration: Configuration::default().number("KEYS", keys).number("LANES", lanes).number("RUNS", runs),
        })
    }
}
