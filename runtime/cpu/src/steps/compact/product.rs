//! Matrix products with weights that are packed as strips.

use megenginelite_graph::op::MatMul;
use megenginelite_graph::schedule::Operand;
use megenginelite_graph::{DType, Expr, Result, shape};

use crate::blocking::{Blocking, CACHE_BYTES, Problem};
use crate::frame::{Address, Frame, Scratch};
use crate::kernels::gemm::{Finish, Gemm, Left, Panel, Rows};
use crate::kernels::strips::Tile;
use crate::kernels::strips::bytes::{self, ByteTiles};
use crate::kernels::strips::floats::{self, Expand};
use crate::kernels::strips::quantize::{Group, Quantize};
use crate::planner::Planner;
use crate::simd::InstructionSet;
use crate::steps::epilogue::Epilogue;
use crate::steps::map;
use crate::strips::{Blocks, Encoding, Strips};
use crate::tasks::Kernel;
use crate::weights::Compact;

/// With fewer rows, a panel must stay in the first-level cache. With more, long sums matter more.
const ROWS_FOR_DEEP_PANELS: usize = 32;
/// How many bytes ahead of a row or two the weights are prefetched.
const STREAM_AHEAD: usize = 1024;
/// The strips that every tile of many rows goes through, before any goes on to the next.
const STRIPS_AT_ONCE: usize = 2;

enum Method {
    /// The data is quantized too, into `groups` groups a row.
    Bytes { tiles: ByteTiles, blocks: Blocks, groups: usize },
    /// Weights become f32 in registers.
    FewRows,
    /// Weights become f32 a panel of this depth at a time.
    Panels(&'static Gemm, usize),
}

struct CompactProduct {
    set: InstructionSet,
    method: Method,
    strips: Strips,
    weights: Address,
    /// The products, and the strides over them of the position of their weights.
    batch: Vec<usize>,
    weights_batch: Vec<usize>,
    /// The number of the matrix at each position, if a gather [chose](super::experts) them.
    choices: Option<Address>,
    left: Address,
    left_stride: usize,
    /// Of one product.
    rows: usize,
    blocking: Blocking,
    epilogue: Epilogue,
    sums_stride: usize,
    sums: Scratch<f32>,
    groups: Scratch<Group>,
    panel: Scratch<f32>,
    rest: Scratch<u8>,
}

/// `weights` are those of `inputs[1]`, or the stack that they were `chosen` from.
pub fn plan(
    planner: &mut Planner,
    op: &MatMul,
    (weights, chosen): (&Compact, bool),
    inputs: &[Operand],
    output: &Operand,
) -> Result<&'static str> {
    let (set, strips, right) = (planner.set, weights.strips, &inputs[1].layout);
    let rank = right.shape.len() - 2;
    let (mut batch, mut rows) = (output.layout.shape[..rank].to_vec(), output.layout.shape[rank]);
    let mut weights_batch: Vec<_> =
        right.strides[..rank].iter().map(|stride| stride / (strips.depth * strips.columns)).collect();
    // Matrices that share their weights are one tall matrix.
    while let Some((&size, &stride)) = batch.last().zip(weights_batch.last())
        && (size == 1 || stride == 0)
    {
        rows *= size;
        batch.pop();
        weights_batch.pop();
    }
    let (left, left_stride) = match inputs[0].layout.row_stride() {
        Some(stride) => (inputs[0].clone(), stride),
        None => (map::converted(planner, &Expr::identity(DType::F32), &inputs[0])?, strips.depth),
    };

    let (name, method) = method(planner, weights, rows);
    let (groups, panel) = match method {
        Method::Bytes { groups, .. } => (groups, 0),
        Method::FewRows => (0, 0),
        Method::Panels(gemm, depth) => (0, depth * gemm.width()),
    };
    // A task's quantized rows stay in the second-level cache. Expanding weights costs more, so it is done for more rows.
    let most_rows = (CACHE_BYTES / 2).checked_div(groups * size_of::<Group>()).map_or(256, |rows| rows.clamp(12, 192));
    let (depth, width) = (if groups > 0 { strips.depth.div_ceil(4) } else { strips.depth }, 4 * strips.lanes);
    let problem = Problem {
        matrices: batch.iter().product(),
        rows,
        depth,
        row_words: strips.depth,
        columns: strips.columns,
        width,
        most_rows,
        most_panels: (CACHE_BYTES / 4 / rows.min(most_rows)).clamp(512, 1 << 16) / width,
        row_cost: if groups > 0 { 60.0 } else { 2.0 },
    };
    let blocking = planner.blockings.choose(problem, planner.threads);
    let sums_stride = blocking.most_columns().next_multiple_of(16) | 16;
    let epilogue = Epilogue::new(planner, &op.epilogue, &inputs[2..], output, sums_stride)?;
    let sums = Scratch::first(if epilogue.direct().is_some() { 0 } else { blocking.most_rows() * sums_stride });
    let groups = sums.then(blocking.most_rows() * groups);
    let panel = groups.then(panel);
    let stored = planner.store.compact(weights)?;
    let product = CompactProduct {
        set,
        method,
        strips,
        weights: planner.keep(stored),
        batch,
        weights_batch,
        choices: chosen.then(|| planner.address(&inputs[1])).transpose()?,
        left: planner.address(&left)?,
        left_stride,
        rows,
        blocking,
        rest: panel.then(epilogue.scratch_bytes()),
        epilogue,
        sums_stride,
        sums,
        groups,
        panel,
    };
    planner.push(product);
    Ok(name)
}

fn method(planner: &Planner, weights: &Compact, rows: usize) -> (&'static str, Method) {
    let strips = &weights.strips;
    if let Encoding::Blocks(blocks @ Blocks { codebook: None, .. }) = strips.encoding
        && weights.allows_int8()
        && let Some((name, tiles)) = bytes::tiles(planner.set, blocks.bits, planner.widens_bytes())
    {
        let groups = strips.depth.next_multiple_of(blocks.length) / bytes::group_length(&blocks);
        return (name, Method::Bytes { tiles, blocks, groups });
    }
    if rows <= floats::MOST_ROWS && strips.depth.is_multiple_of(floats::depth_step(strips)) {
        ("packed, few rows", Method::FewRows)
    } else {
        let gemm = Gemm::f32(planner.set);
        let deepest = if rows < ROWS_FOR_DEEP_PANELS { 128 } else { (10 * gemm.width()).max(256) };
        let depth = strips.depth.div_ceil(strips.depth.div_ceil(deepest)).next_multiple_of(floats::depth_step(strips));
        ("packed", Method::Panels(gemm, depth))
    }
}

impl CompactProduct {
    /// # Safety
    /// `tile` and `left` are valid for `rows` rows, and `data` has room for their groups.
    unsafe fn multiply_bytes(&self, tile: &Tile, left: Rows, rows: usize, data: *mut Group) {
        let Method::Bytes { tiles, blocks, groups } = &self.method else { return };
        let each_tile = || {
            let mut row = 0;
            std::iter::from_fn(move || {
                let &(height, multiply) = tiles.iter().find(|(height, _)| row + height <= rows)?;
                row += height;
                Some((row - height, height, multiply))
            })
        };
        let (depth, length, middle) = (self.strips.depth, bytes::group_length(blocks), blocks.middle() as i32);
        for (row, rows, _) in each_tile() {
            let (input, output) = (left.from(row, 0), data.wrapping_add(row * groups));
            // SAFETY: the caller's promise.
            unsafe { self.set.run(&Quantize { input, rows, depth, groups: *groups, length, middle, output }) };
        }
        let (step, ahead) = match each_tile().count() {
            1 => (tile.columns, STREAM_AHEAD),
            _ => (STRIPS_AT_ONCE * self.strips.lanes, STRIPS_AT_ONCE * self.strips.strip_bytes()),
        };
        for column in (0..tile.columns).step_by(step) {
            let weights = tile.weights.wrapping_add(column / self.strips.lanes * self.strips.strip_bytes());
            for (row, _, multiply) in each_tile() {
                let (output, finish) = (tile.output.from(row, column), tile.finish.from(row, column));
                let part = Tile { weights, columns: step.min(tile.columns - column), output, finish, ahead, ..*tile };
                // SAFETY: the part is within the tile, and the groups of its rows were just written.
                unsafe { multiply(&part, blocks, data.add(row * groups)) };
            }
        }
    }

    /// # Safety
    /// `tile` and `left` are valid for `rows` rows, and `panel` has room for the widest one of the method's depth.
    unsafe fn multiply_panels(&self, tile: &Tile, left: Rows, rows: usize, panel: *mut f32) {
        let (strips, Method::Panels(gemm, at_once)) = (&self.strips, &self.method) else { return };
        let is_large = |columns: usize| self.rows * columns * 4 > CACHE_BYTES / 3;
        for start in (0..strips.depth).step_by(*at_once) {
            let depth = start..strips.depth.min(start + at_once);
            let finish = if depth.end == strips.depth { tile.finish } else { Finish::NONE };
            let finish = Finish { start: if start == 0 { tile.finish.start } else { tile.output }, ..finish };
            for column in (0..tile.columns).step_by(gemm.width()) {
                let columns = gemm.width().min(tile.columns - column);
                let (count, right) = (columns.div_ceil(strips.lanes), Rows::new(panel, gemm.width()));
                let weights = tile.weights.wrapping_add(column / strips.lanes * strips.strip_bytes());
                let product = Panel {
                    rows,
                    columns,
                    taps: 1,
                    depth: depth.len(),
                    left: Left::Strided(left.from(0, start)),
                    right,
                    output: tile.output.from(0, column).first.cast_mut(),
                    output_stride: tile.output.stride,
                    finish: finish.from(0, column),
                    upcoming: panel,
                    destination: if is_large(strips.columns) { tile.output.from(0, column) } else { Rows::NONE },
                    left_is_cold: column == 0 && is_large(strips.depth),
                };
                // SAFETY: the panel is within the tile, and is written before it is read.
                unsafe {
                    Expand { strips, weights, count, depth: depth.clone(), output: right }.run(self.set);
                    gemm.run(&product);
                }
            }
        }
    }
}

impl Kernel for CompactProduct {
    fn tasks(&self) -> usize {
        self.batch.iter().product::<usize>() * self.blocking.tasks()
    }

    fn scratch_bytes(&self) -> usize {
        self.rest.end()
    }

    unsafe fn run(&self, frame: &Frame, task: usize, scratch: *mut u8) -> Result<()> {
        let Self { strips, epilogue, .. } = self;
        let (index, [rows, columns]) = (task / self.blocking.tasks(), self.blocking.task(task % self.blocking.tasks()));
        let position = shape::offset_of(index, &self.batch, &self.weights_batch);
        // SAFETY: the gather wrote a checked number for each position.
        let chosen = |choices| unsafe { *frame.at(choices).cast::<u32>().add(position) } as usize;
        let matrix = self.choices.as_ref().map_or(position, chosen);
        let offset = matrix * strips.matrix_bytes() + columns.start / strips.lanes * strips.strip_bytes();
        let (row, column) = (index * self.rows + rows.start, columns.start);
        let left = Rows::new(frame.at(&self.left).cast(), self.left_stride).from(row, 0);
        let sums = Rows::new(self.sums.within(scratch), self.sums_stride);
        let direct = |stride| Rows::new(frame.at(&epilogue.output).cast(), stride).from(row, column);
        let tile = Tile {
            strips,
            weights: frame.at(&self.weights).wrapping_add(offset),
            columns: columns.len(),
            output: epilogue.direct().map_or(sums, direct),
            finish: epilogue.finish(frame).from(row, column),
            ahead: STREAM_AHEAD,
        };
        // SAFETY: the caller's promise. The tile is this task's, and the scratch memory was laid out for the method.
        unsafe {
            match self.method {
                Method::Bytes { .. } => self.multiply_bytes(&tile, left, rows.len(), self.groups.within(scratch)),
                Method::FewRows => floats::multiply(self.set, &tile, left, rows.len()),
                Method::Panels(..) => self.multiply_panels(&tile, left, rows.len(), self.panel.within(scratch)),
            }
            epilogue.complete(frame, sums.first, [row, column], [rows.len(), columns.len()], self.rest.within(scratch));
        }
        Ok(())
    }
}
