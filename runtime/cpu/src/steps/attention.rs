//! Attention, a block of queries at a time, so that scores stay in cache and memory is linear in the length.

use std::cell::Cell;
use std::ops::Range;

use megenginelite_graph::schedule::{Layout, Operand};
use megenginelite_graph::{DType, Expr, Result, op};

use super::map;
use crate::frame::{Address, Frame, Scratch};
use crate::kernels::copy::copy;
use crate::kernels::elementwise::{Block, Plane};
use crate::kernels::few_rows::Panels;
use crate::kernels::gemm::{Finish, Gemm, Left, Panel, Rows, TILE_ROWS};
use crate::kernels::masked::{self, Floor, Trim};
use crate::kernels::rows::{Dots, Softmax};
use crate::packing::Packing;
use crate::planner::Planner;
use crate::simd::{InstructionSet, prefetch_words};
use crate::tasks::{Kernel, part};

/// With no more queries than this, as in decoding, keys are read where they are rather than packed.
const FEW_QUERIES: usize = 2;

/// An operand of rank 4, with strides for batch, head and row.
struct Heads(Address, [usize; 3]);

impl Heads {
    fn new(planner: &mut Planner, operand: &Operand, axes: [usize; 3]) -> Result<Self> {
        Ok(Self(planner.address(operand)?, axes.map(|axis| operand.layout.strides[axis])))
    }

    fn rows(&self, frame: &Frame, batch: usize, head: usize) -> Rows {
        Rows::new(frame.at(&self.0).cast::<f32>().wrapping_add(batch * self.1[0] + head * self.1[1]), self.1[2])
    }
}

struct Attention {
    set: InstructionSet,
    gemm: &'static Gemm,
    scale: f32,
    causal: Option<i64>,
    unseen: op::Unseen,
    /// Queries, keys, values and the output.
    operands: [Heads; 4],
    mask: Option<Heads>,
    batch: usize,
    heads: usize,
    heads_per_key: usize,
    queries: usize,
    reads_keys_in_place: bool,
    /// The tasks of one head, and the queries that a task takes at a time.
    parts: usize,
    block: usize,
    tasks: usize,
    keys: (Packing, Scratch<f32>),
    values: (Packing, Scratch<f32>),
    scores: (Scratch<f32>, usize),
}

pub fn plan(planner: &mut Planner, op: &op::Attention, inputs: &[Operand], output: &Operand) -> Result<&'static str> {
    let (keys, key_heads) = (inputs[1].layout.shape[1], inputs[1].layout.shape[2]);
    let [batch, queries, heads, _] = [0, 1, 2, 3].map(|axis| output.layout.shape[axis]);
    let (group, sees_all) = (heads / key_heads, op.causal.is_none_or(|offset| offset + 1 >= keys as i64));
    if queries > 1 || group == 1 || !sees_all {
        return plan_heads(planner, op, inputs, output, queries <= FEW_QUERIES);
    }
    // The heads that share their keys become the queries of one head, which reads those once.
    let regroup = |operand: &Operand, layout: Layout, [head, query]: [usize; 2]| {
        let Layout { mut shape, mut strides, offset } = layout;
        (shape[query], strides[query]) = (group, strides[head]);
        (shape[head], strides[head]) = (key_heads, strides[head] * group);
        Operand { layout: Layout::new(shape, strides, offset), ..*operand }
    };
    let mut inputs = inputs.to_vec();
    inputs[0] = regroup(&inputs[0], inputs[0].layout.clone(), [2, 1]);
    if let Some(mask) = inputs.get_mut(3) {
        *mask = regroup(mask, mask.layout.broadcast(&[batch, heads, 1, keys]), [1, 2]);
    }
    let (op, output) = (op::Attention { causal: None, ..op.clone() }, regroup(output, output.layout.clone(), [2, 1]));
    plan_heads(planner, &op, &inputs, &output, true)
}

fn plan_heads(
    planner: &mut Planner,
    op: &op::Attention,
    inputs: &[Operand],
    output: &Operand,
    reads_keys_in_place: bool,
) -> Result<&'static str> {
    let (shape, gemm) = (&output.layout.shape, Gemm::f32(planner.set));
    let (batch, queries, heads, width) = (shape[0], shape[1], shape[2], shape[3]);
    let (keys, key_heads, depth) = (inputs[1].layout.shape[1], inputs[1].layout.shape[2], inputs[1].layout.shape[3]);
    let mask = inputs.get(3).map(|mask| {
        let scores = [batch, heads, queries, keys];
        let mut mask = Operand { layout: mask.layout.broadcast(&scores), ..*mask };
        if !mask.layout.has_dense_rows() {
            (0..3).filter(|&axis| mask.layout.strides[axis] == 0).for_each(|axis| mask.layout.shape[axis] = 1);
            mask = map::converted(planner, &Expr::identity(DType::F32), &mask)?;
        }
        Heads::new(planner, &Operand { layout: Layout::broadcast(&mask.layout, &scores), ..mask }, [0, 1, 2])
    });
    let mask = mask.transpose()?;
    let [q, k, v, o] =
        [&inputs[0], &inputs[1], &inputs[2], output].map(|operand| Heads::new(planner, operand, [0, 2, 1]));

    let (key_packing, value_packing) = (Packing::new(gemm, keys, 1, depth), Packing::new(gemm, width, 1, keys));
    let stride = keys.next_multiple_of(16) | 16;
    let block = ((64 << 10) / stride / TILE_ROWS).clamp(2, 4) * TILE_ROWS;
    let wanted = planner.tasks((batch * heads * queries).saturating_mul(keys * (depth + width + 16) / 16));
    // Every task packs its head's keys and values, so heads are split only to keep all threads busy.
    let balanced = (batch * heads).is_multiple_of(planner.threads) || batch * heads >= wanted;
    let most_parts = if reads_keys_in_place { queries } else { queries.div_ceil(block) };
    let parts = if balanced { 1 } else { wanted.div_ceil(batch * heads).min(most_parts) };
    let packed_keys = Scratch::first(key_packing.matrix_words());
    let packed_values = packed_keys.then(value_packing.matrix_words());
    planner.push(Attention {
        set: planner.set,
        gemm,
        scale: op.scale.to_f64() as f32,
        causal: op.causal,
        unseen: op.unseen,
        operands: [q?, k?, v?, o?],
        mask,
        batch,
        heads,
        heads_per_key: heads / key_heads,
        queries,
        reads_keys_in_place,
        parts,
        block,
        tasks: if wanted < planner.threads.max(2) { wanted } else { batch * heads * parts },
        keys: (key_packing, packed_keys),
        values: (value_packing, packed_values),
        scores: (packed_values.then(block * stride), stride),
    });
    Ok("")
}

/// The right operand of one of the two products.
#[derive(Clone, Copy)]
enum Right<'a> {
    Packed(&'a Packing, *const f32),
    InPlace(Rows),
}

impl Attention {
    /// The keys that `query` sees.
    fn visible(&self, query: usize) -> usize {
        let keys = self.keys.0.columns;
        self.causal.map_or(keys, |offset| (query as i64 + offset + 1).clamp(0, keys as i64) as usize)
    }

    /// The keys that some of `queries` need, given their rows of the mask.
    unsafe fn unmasked(&self, mask: Rows, queries: Range<usize>, floor: &Floor) -> usize {
        let needed = &Cell::new(0);
        // SAFETY: the caller's promise.
        unsafe {
            if floor.found.get().is_none() {
                self.set.run(floor);
            }
            let floor = floor.found.get().unwrap_or(f32::NAN);
            for (row, query) in queries.enumerate() {
                self.set.run(&Trim { mask: mask.row(row), keys: self.visible(query), floor, needed });
            }
        }
        needed.get()
    }

    /// Packs a matrix whose strides along the depth and across the columns are given.
    unsafe fn pack<'a>(
        &self,
        packing: &'a Packing,
        from: *const f32,
        [row, column]: [usize; 2],
        to: *mut f32,
    ) -> Right<'a> {
        for first in (0..packing.columns).step_by(packing.width) {
            let (offset, stride) = packing.panel(first);
            let block = Block {
                rows: packing.depth,
                columns: packing.width.min(packing.columns - first),
                sources: [Plane { first: from.wrapping_add(first * column).cast_mut().cast(), row, column }; 3],
                target: Plane { first: to.wrapping_add(offset).cast(), row: stride, column: 1 },
            };
            // SAFETY: the caller's promise.
            unsafe { copy(self.set, 4, &block) };
        }
        Right::Packed(packing, to)
    }

    unsafe fn multiply(&self, left: Rows, right: Right<'_>, [rows, depth, columns]: [usize; 3], output: Rows) {
        let (width, mut done) = (self.gemm.width(), 0);
        if let (Right::InPlace(right), Some(multiply)) = (right, self.gemm.few_rows.get(rows - 1))
            && columns >= 2 * width
        {
            let (count, left, finish) = (columns / width, Left::Strided(left), Finish::NONE);
            let (taps, panel_stride, backwards) = (1, width, false);
            // SAFETY: the caller's promise.
            unsafe { multiply(&Panels { count, taps, depth, left, right, panel_stride, output, finish, backwards }) };
            done = count * width;
        }
        let from = |word: usize, column: usize| match right {
            Right::Packed(packing, start) => {
                Rows::new(start.wrapping_add(packing.panel(column).0), packing.panel(column).1).from(word, 0)
            }
            Right::InPlace(rows) => rows.from(word, column),
        };
        // Parts of the depth whose panels stay in the first-level cache, unless it could not hold any.
        let length = if width < 64 && rows > TILE_ROWS { 256 } else { depth.max(1) };
        for word in (0..depth.max(1)).step_by(length) {
            for column in (done..columns).step_by(width) {
                let upcoming = match right {
                    Right::Packed(..) if column + width < columns => from(word, column + width),
                    Right::Packed(..) => from(word + length, 0),
                    Right::InPlace(_) => from(word, column),
                };
                let output = output.from(0, column);
                let panel = Panel {
                    rows,
                    columns: width.min(columns - column),
                    taps: 1,
                    depth: length.min(depth - word),
                    left: Left::Strided(left.from(0, word)),
                    right: from(word, column),
                    output: output.first.cast_mut(),
                    output_stride: output.stride,
                    finish: Finish { start: if word == 0 { Rows::NONE } else { output }, ..Finish::NONE },
                    upcoming: upcoming.first,
                    destination: Rows::NONE,
                    left_is_cold: false,
                };
                // SAFETY: the caller's promise.
                unsafe { self.gemm.run(&panel) };
            }
        }
    }

    /// Prefetches a short head, which would otherwise spend more time waiting for its scattered rows than computing.
    fn fetch(&self, frame: &Frame, head: usize) {
        const SHORT: usize = 16 << 10;
        let (keys, depth, width) = (self.keys.0.columns, self.keys.0.depth, self.values.0.columns);
        if head >= self.batch * self.heads || (keys + self.queries) * (depth + width) > SHORT {
            return;
        }
        let (batch, own, shared) = (head / self.heads, head % self.heads, head % self.heads / self.heads_per_key);
        let parts =
            [(own, self.queries, depth), (shared, keys, depth), (shared, keys, width), (own, self.queries, width)];
        for (operand, (head, count, length)) in self.operands.iter().zip(parts) {
            let rows = operand.rows(frame, batch, head);
            (0..count).for_each(|row| prefetch_words(rows.row(row), length));
        }
    }

    unsafe fn head(&self, frame: &Frame, batch: usize, head: usize, queries: Range<usize>, scratch: *mut u8) {
        let [q, output] = [0, 3].map(|index| self.operands[index].rows(frame, batch, head));
        let [k, v] = [1, 2].map(|index| self.operands[index].rows(frame, batch, head / self.heads_per_key));
        let mask = self.mask.as_ref().map_or(Rows::NONE, |mask| mask.rows(frame, batch, head));
        let scores = Rows::new(self.scores.0.within(scratch), self.scores.1);
        let (depth, width) = (self.keys.0.depth, self.values.0.columns);
        let few = self.reads_keys_in_place || queries.len() <= FEW_QUERIES;
        let count = self.keys.0.columns;
        let operands = [(q.from(queries.start, 0), queries.len(), depth), (k, count, depth), (v, count, width)];
        let floor = Floor { operands, scale: self.scale, found: Cell::new(None) };
        // SAFETY: all rows are within the operands, the scratch was sized for them, and these queries are the caller's.
        unsafe {
            let keys = (!few).then(|| self.pack(&self.keys.0, k.first, [1, k.stride], self.keys.1.within(scratch)));
            let values = if queries.len() <= TILE_ROWS && width.is_multiple_of(self.gemm.lanes) {
                Right::InPlace(v)
            } else {
                self.pack(&self.values.0, v.first, [v.stride, 1], self.values.1.within(scratch))
            };
            let blocks = queries.len().div_ceil(self.block);
            for block in (0..blocks).map(|index| part(queries.len(), blocks, index)) {
                let (first, rows) = (queries.start + block.start, block.len());
                let (q, mask, mut seen) = (q.from(first, 0), mask.from(first, 0), self.visible(first + rows - 1));
                if let Some(keys) = keys {
                    if masked::ends_hidden(mask, seen) {
                        seen = self.unmasked(mask, first..first + rows, &floor);
                    }
                    self.multiply(q, keys, [rows, depth, seen], scores);
                } else {
                    let values = (v, width);
                    self.set.run(&Dots {
                        queries: q,
                        rows,
                        keys: k,
                        count: seen,
                        length: depth,
                        values,
                        output: scores,
                    });
                }
                let alike = if self.visible(first) >= seen { rows } else { 1 };
                for row in (0..rows).step_by(alike) {
                    let (length, output) = (self.visible(first + row).min(seen), scores.row(row).cast_mut());
                    self.set.run(&Softmax {
                        input: scores.from(row, 0),
                        rows: alike,
                        length,
                        scale: self.scale,
                        mask: mask.from(row, 0),
                        logarithm: false,
                        empty_rows_are_zero: self.unseen == op::Unseen::Zero,
                        output,
                        output_stride: scores.stride,
                    });
                    (length..seen).for_each(|key| *output.add(key) = 0.0);
                }
                self.multiply(scores, values, [rows, seen, width], output.from(first, 0));
            }
        }
    }
}

impl Kernel for Attention {
    fn tasks(&self) -> usize {
        self.tasks
    }

    fn scratch_bytes(&self) -> usize {
        self.scores.0.end()
    }

    unsafe fn run(&self, frame: &Frame, task: usize, scratch: *mut u8) -> Result<()> {
        for piece in part(self.batch * self.heads * self.parts, self.tasks, task) {
            let (head, queries) = (piece / self.parts, part(self.queries, self.parts, piece % self.parts));
            self.fetch(frame, head + 1);
            // SAFETY: the caller's promise.
            unsafe { self.head(frame, head / self.heads, head % self.heads, queries, scratch) };
        }
        Ok(())
    }
}
