//! The `bulk_gemm` launch, which large products and convolutions take on Hopper.

use megenginelite_graph::schedule::Operand;

use super::expression::{Expression, type_name};
use super::fields::{Divisor, Window, kernel_arguments};
use super::product::Product;
use super::tiling::{BulkSchedule, Tile};
use super::walk::Walk;
use super::{Call, Lowering};
use crate::compile::{Block, Configuration, Family, header};
use crate::tensor_map::{MapAxis, ROW_BYTES, TensorMap};

kernel_arguments! {
    struct BulkGemmArguments<'a> {
        a: (&'a Operand, TensorMap) => "TensorMap",
        b: (&'a Operand, TensorMap) => "TensorMap",
        epilogue: &'a Expression<'a> => "Bindings<typename K::Epilogue>",
        /// Here a tile is that of a whole cluster.
        tiles: usize => "u32",
        row_tiles: usize => "u32",
        tiles_per_batch: Divisor => "Divisor",
        tiles_per_band: Divisor => "Divisor",
        m: usize => "i32",
        n: usize => "i32",
        steps: usize => "i32",
        /// 0 for an operand that all batches share.
        last_a_batch: usize => "i32",
        last_b_batch: usize => "i32",
        /// These two say how far a batch moves the output.
        rows_per_batch: usize => "i32",
        columns_per_batch: usize => "i32",
        window: Option<Window<'a>> => "Window",
        steps_per_tap: Option<Divisor> => "Divisor",
        taps_across: Option<Divisor> => "Divisor",
    }
}

static BULK_GEMM: Family = Family {
    name: "bulk_gemm",
    arguments: "BulkGemmArguments",
    headers: &[
        header!("tile.h"),
        header!("matrix_unit.h"),
        header!("wgmma.h"),
        header!("matrix_product.h"),
        header!("bulk_copy.h"),
        BulkGemmArguments::HEADER,
        header!("bulk_gemm.h"),
    ],
    cost: 8,
};

/// The rows of tiles in a band.
const BAND: usize = 8;
/// The epilogue is written out for each of a thread's sums, so a longer one would take long to compile.
const MOST_INSTRUCTIONS: usize = 48;

/// Whether the copy engine can read the operands, whose batches are the rows of `walk`, and the epilogue suits too.
pub(super) fn suits(product: &Product<'_>, walk: &Walk<'_>, epilogue: &Expression<'_>) -> bool {
    let Product { a, window, .. } = *product;
    let can_read_a = match window {
        None => walk.column_stride(0) > 0,
        Some((window, output)) => {
            walk.row_count() == 1
                && (a.layout.shape[4] * a.dtype.size()).is_multiple_of(ROW_BYTES)
                && TensorMap::windows(a, window, output, 1).is_some()
        }
    };
    let is_plain = walk.rank() == 1 && (product.n == 1 || walk.column_stride(1) > 0) && product.k > 0;
    // Results that are stored singly are far apart, so they must be few.
    let stores_well = epilogue.width >= 4 || (epilogue.width == 1 && product.n <= 32);
    can_read_a && is_plain && stores_well && epilogue.instructions() <= MOST_INSTRUCTIONS
}

impl Lowering<'_> {
    /// For a product that [`suits`].
    pub(super) fn bulk_gemm(
        &mut self,
        product: &Product<'_>,
        walk: &Walk<'_>,
        epilogue: &Expression<'_>,
        tile: Tile,
        schedule: BulkSchedule,
    ) {
        let Product { a, b, m, n, k, side_by_side, window, .. } = *product;
        let (run, depth, batches) = (epilogue.width, ROW_BYTES / a.dtype.size(), walk.row_count());
        let [a_batches, b_batches] = [0, 1].map(|operand| {
            let stride = walk.strides[operand][0];
            MapAxis { size: if stride == 0 { 1 } else { batches }, stride, taken: 1 }
        });
        let (last_a_batch, last_b_batch) = (a_batches.size - 1, b_batches.size - 1);
        let a_map = window.and_then(|(window, output)| TensorMap::windows(a, window, output, tile.rows));
        let a_map = a_map.unwrap_or_else(|| {
            TensorMap::rows(
                a.dtype,
                k,
                &[MapAxis { size: m, stride: walk.column_stride(0), taken: tile.rows }, a_batches],
            )
        });
        // A lane has two neighbouring sums of every eight, so the first pair of every run comes first, and so on.
        let (row, pair) = (walk.column_stride(1), run.min(2));
        let b_axes = [
            MapAxis { size: pair, stride: row, taken: pair },
            MapAxis { size: n / run, stride: run * row, taken: tile.columns / run },
            MapAxis { size: run / pair, stride: pair * row, taken: run / pair / schedule.cluster },
            b_batches,
        ];

        let (row_tiles, column_tiles) = (m.div_ceil(tile.rows * schedule.cluster), n.div_ceil(tile.columns));
        let tiles = batches * row_tiles * column_tiles;
        let arguments = BulkGemmArguments {
            a: (a, a_map),
            b: (b, TensorMap::rows(b.dtype, k, &b_axes)),
            epilogue,
            tiles,
            row_tiles,
            tiles_per_batch: Divisor(row_tiles * column_tiles),
            tiles_per_band: Divisor(BAND * column_tiles),
            m,
            n,
            steps: k.div_ceil(depth),
            last_a_batch,
            last_b_batch,
            rows_per_batch: if side_by_side { 0 } else { m },
            columns_per_batch: if side_by_side { n } else { 0 },
            window: window.map(|(window, output)| Window(window, a, output)),
            steps_per_tap: window.map(|_| Divisor(a.layout.shape[4] / depth)),
            taps_across: window.map(|(window, _)| Divisor(window[1].size)),
        };

        let (threads, (rows, columns, waves)) = (tile.threads(self.target), (tile.rows, tile.columns, tile.waves[0]));
        let configuration = Configuration::default()
            .alias("A", type_name(a.dtype))
            .alias("Product", format!("MatrixProduct<A, {rows}, {columns}, {waves}, 1, true>"))
            .nested("Epilogue", epilogue.members())
            .number("ROWS", rows)
            .number("COLUMNS", columns)
            .number("STAGES", tile.stages)
            .number("GROUPS", waves / 4 * schedule.teams)
            .number("TEAMS", schedule.teams)
            .number("CLUSTER", schedule.cluster)
            .number("BAND", BAND)
            .number("RUNS_AHEAD", runs_ahead(epilogue, tile, threads))
            .flag("WINDOWED", window.is_some())
            .flag("B_IS_CONSTANT", self.is_constant(b));
        let shared_bytes = tile.stages * ((rows + columns) * ROW_BYTES + 16);
        let clusters = (self.target.compute_units * tile.resident / schedule.cluster).clamp(1, tiles);
        self.launch(Call {
            family: &BULK_GEMM,
            label: format!("{}_{rows}x{columns}", type_name(a.dtype)),
            block: Block { threads, shared_bytes, resident: tile.resident, cluster: schedule.cluster },
            configuration,
            arguments: arguments.write(),
            grid: [clusters * schedule.cluster, 1],
        });
    }
}

/// How many runs of the epilogue's inputs fit the registers that the sums leave.
fn runs_ahead(epilogue: &Expression<'_>, tile: Tile, threads: usize) -> usize {
    const FOR_ADDRESSES: usize = 40;
    // A quarter of a compute unit has 512 for each lane.
    let registers = if threads == 384 { 232 } else { 512 / (threads * tile.resident).div_ceil(128) };
    let (walk, lane_rows) = (&epilogue.walk, tile.rows / (8 * tile.waves[0]));
    let bytes = |operand: usize| {
        let rows = if walk.varying(operand) == 0 { 1 } else { lane_rows };
        rows * epilogue.width * walk.operands[operand].dtype.size()
    };
    let each = (1..walk.operands.len()).map(bytes).sum::<usize>().div_ceil(4);
    (registers.saturating_sub(tile.sums_per_thread() + FOR_ADDRESSES) / each.max(1)).max(1)
}
