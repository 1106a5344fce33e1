//! `MatMul`, and the `gemm` launch that convolutions share with it.

use megenginelite_graph::schedule::{Operand, Step};
use megenginelite_graph::{DType, Expr, op, shape};

use super::expression::{Expression, type_name};
use super::fields::{Divisor, Pointer, Rows, View, Window, kernel_arguments};
use super::tiling::{Problem, Tiling};
use super::walk::Walk;
use super::{Call, Lowering, bulk_product};
use crate::compile::{Block, Configuration, Family, header};
use crate::plan::Local;
use crate::{Api, Result, Target};

kernel_arguments! {
    struct GemmArguments<'a> {
        /// The "rows" of these two views are batches or groups, and their "columns" our rows.
        a: View<'a> => "View<K::BATCH_RANK>",
        b: View<'a> => "View<K::BATCH_RANK>",
        partial_sums: Pointer => "char*",
        counters: Pointer => "u32*",
        epilogue: &'a Expression<'a> => "Bindings<typename K::Epilogue>",
        batches: Rows<'a> => "Rows<K::BATCH_RANK>",
        column_tiles: Divisor => "Divisor",
        row_tiles: Divisor => "Divisor",
        m: usize => "i32",
        n: usize => "i32",
        k: usize => "i32",
        steps_per_split: usize => "i32",
        /// These two say how far a batch moves the output.
        rows_per_batch: usize => "i32",
        columns_per_batch: usize => "i32",
        window: Option<Window<'a>> => "Window",
        channels: Option<Divisor> => "Divisor",
        taps_across: Option<Divisor> => "Divisor",
    }
}

macro_rules! gemm {
    ($($header:literal),*) => {
        Family {
            name: "gemm",
            arguments: "GemmArguments",
            headers: &[
                header!("tile.h"), $(header!($header),)* header!("conditioning.h"), header!("splits.h"),
                GemmArguments::HEADER, header!("gemm.h"),
            ],
            cost: 6,
        }
    };
}
static DOT_GEMM: Family = gemm!("dot_product.h");
static MATRIX_GEMM: Family = gemm!("matrix_unit.h", "wgmma.h", "matrix_product.h");
static AMD_MATRIX_GEMM: Family = gemm!("amd_matrix_product.h");

/// A batch of products of [packed](Lowering::packed) operands.
pub(super) struct Product<'a> {
    pub a: &'a Operand,
    pub b: &'a Operand,
    pub batches: Vec<usize>,
    /// For `a` and `b`: the strides of the batch axes, and then of the rows.
    pub strides: [Vec<usize>; 2],
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// Whether the batches lie side by side in the output, as groups do, rather than one after another.
    pub side_by_side: bool,
    /// If `a` is an image `[n, h, w, groups, channels]`: the window, and the output's height and width.
    pub window: Option<([op::Window; 2], [usize; 2])>,
}

impl Lowering<'_> {
    pub(super) fn matmul(&mut self, epilogue: &Expr, step: &Step) -> Result<()> {
        let (a, rows) = (&step.inputs[0], step.inputs[0].layout.shape.len() - 2);
        let b = match self.blocks {
            Some(blocks) => self.dequantized(&step.inputs[1], &blocks)?,
            None => step.inputs[1].clone(),
        };
        let (a, b) = (&self.packed(a, a.dtype)?, &self.packed_columns(&b)?);
        let (mut m, n, k) = (a.layout.shape[rows], b.layout.shape[rows], a.layout.shape[rows + 1]);
        let mut batches = a.layout.shape[..rows].to_vec();
        let mut strides = [a, b].map(|operand| operand.layout.strides[..=rows].to_vec());

        let (kept, [all_rows, stride]) = shape::fold_batches(&batches, &strides[0], &strides[1], [m, strides[0][rows]]);
        if kept == 0 {
            (m, batches, strides) = (all_rows, Vec::new(), [vec![stride], vec![strides[1][rows]]]);
        }
        self.gemm(Product { a, b, batches, strides, m, n, k, side_by_side: false, window: None }, epilogue, step)
    }

    pub(super) fn gemm(&mut self, product: Product<'_>, epilogue: &Expr, step: &Step) -> Result<()> {
        let Product { a, b, ref batches, ref strides, m, n, k, side_by_side, window } = product;
        let walk = Walk::new(vec![a, b], &[&batches[..], &[m]].concat(), strides.iter().collect());
        let epilogue = Expression::epilogue(epilogue, &step.inputs, &step.output, n);
        let full_size = (0..epilogue.walk.operands.len()).filter(|&operand| epilogue.walk.varying(operand) != 0);
        let problem = Problem {
            dtype: a.dtype,
            right_is_unsigned: b.dtype == DType::U8,
            batches: walk.row_count(),
            m,
            n,
            k,
            taps: window.map_or(1, |(window, _)| window[0].size * window[1].size),
            epilogue_bytes: full_size.map(|operand| epilogue.walk.operands[operand].dtype.size()).sum(),
            epilogue_instructions: epilogue.instructions(),
            suits_bulk_copy: self.has_bulk_copy() && bulk_product::suits(&product, &walk, &epilogue),
        };
        let tiling = (self.choose)(&problem);
        let tile = tiling.tile;
        self.problem = Some(problem.clone());
        if let Some(schedule) = tile.bulk {
            self.bulk_gemm(&product, &walk, &epilogue, tile, schedule);
            return Ok(());
        }
        let (row_tiles, column_tiles) = (m.div_ceil(tile.rows), n.div_ceil(tile.columns));
        let tiles = problem.batches * row_tiles * column_tiles;
        let sum = a.dtype.accumulator();

        let (mut partial_sums, mut counters) = (None, None);
        if tiling.splits > 1 {
            partial_sums = Some(self.temporary(sum, &[tiles, tiling.splits, tile.rows, tile.columns])?.buffer);
            counters = Some(self.add_slot(Local::Counters { count: tiles }));
        }
        let arguments = GemmArguments {
            a: View(a, &walk.strides[0]),
            b: View(b, &walk.strides[1]),
            partial_sums: Pointer(partial_sums),
            counters: Pointer(counters),
            epilogue: &epilogue,
            batches: Rows(&walk.rows),
            column_tiles: Divisor(column_tiles),
            row_tiles: Divisor(row_tiles),
            m,
            n,
            k,
            steps_per_split: problem.steps(tile).div_ceil(tiling.splits),
            rows_per_batch: if side_by_side { 0 } else { m },
            columns_per_batch: if side_by_side { n } else { 0 },
            window: window.map(|(window, output)| Window(window, a, output)),
            channels: window.map(|_| Divisor(a.layout.shape[4])),
            taps_across: window.map(|(window, _)| Divisor(window[1].size)),
        };

        let threads = tile.threads(self.target);
        let (spill_rows, shared_bytes) = problem.shared_memory(tile, self.target);
        let on_unit = problem.uses_matrix_unit(self.target);
        let runs_per_thread = tile.rows * tile.columns / epilogue.width / threads;
        let configuration = Configuration::default()
            .alias("A", type_name(a.dtype))
            .alias("B", type_name(b.dtype))
            .alias("Offset", if is_within_4_gib(a) && is_within_4_gib(b) { "u32" } else { "u64" })
            .alias("Product", product_type(&problem, tiling, self.target))
            .nested("Epilogue", epilogue.members())
            .number("ROWS", tile.rows)
            .number("COLUMNS", tile.columns)
            .number("CHUNKS", tile.chunks)
            .number("STAGES", tile.stages)
            .number("SPILL_ROWS", spill_rows)
            .number("BATCH_RANK", walk.rank())
            .flag("ROUNDS_TO_TF32", self.target.api == Api::Hip && problem.is_tf32(self.target))
            .flag("IS_ALONE", tile.resident == 1)
            .flag("WINDOWED", window.is_some())
            .flag("B_IS_CONSTANT", self.is_constant(b))
            .flag("READS_EARLY", on_unit && runs_per_thread <= 4);
        self.launch(Call {
            family: match self.target.api {
                _ if !on_unit => &DOT_GEMM,
                Api::Hip => &AMD_MATRIX_GEMM,
                Api::Cuda => &MATRIX_GEMM,
            },
            label: format!("{}_{}x{}", type_name(a.dtype), tile.rows, tile.columns),
            block: Block { shared_bytes, resident: tile.resident, ..Block::of(threads) },
            configuration,
            arguments: arguments.write(),
            grid: [tiles, tiling.splits],
        });
        Ok(())
    }
}

fn is_within_4_gib(Operand { dtype, layout, .. }: &Operand) -> bool {
    u32::try_from(layout.end().saturating_sub(layout.offset) * dtype.size()).is_ok()
}

fn product_type(problem: &Problem, Tiling { tile, .. }: Tiling, target: &Target) -> String {
    let (rows, columns, [down, across]) = (tile.rows, tile.columns, tile.waves);
    let (left, sum) = ("Multiplied<A, B>::Type", type_name(problem.dtype.accumulator()));
    match target.api {
        _ if !problem.uses_matrix_unit(target) => {
            format!("DotProduct<{left}, B, {sum}, {rows}, {columns}, {}>", tile.threads(target))
        }
        Api::Hip if problem.is_tf32(target) => {
            format!("AmdMatrixProduct<tf32, f32, {rows}, {columns}, {down}, {across}>")
        }
        Api::Hip => format!("AmdMatrixProduct<{left}, {sum}, {rows}, {columns}, {down}, {across}>"),
        Api::Cuda => format!("MatrixProduct<A, {rows}, {columns}, {down}, {across}, {}>", tile.grouped),
    }
}
