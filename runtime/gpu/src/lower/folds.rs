//! `Reduce` and `Cumulative`.

use megenginelite_graph::op::ReduceMode;
use megenginelite_graph::schedule::{Operand, Step};
use megenginelite_graph::{DType, Expr, Op, shape};

use super::arguments::Arguments;
use super::expression::{Expression, type_name};
use super::fields::{Divisor, Pointer, kernel_arguments};
use super::walk::Walk;
use super::{Call, Lowering, THREADS};
use crate::Result;
use crate::compile::{Configuration, Family, header};
use crate::plan::Local;

kernel_arguments! {
    struct ReduceArguments<'a> {
        expression: &'a Expression<'a> => "Bindings<typename K::Expression>",
        partial_states: Pointer => "char*",
        counters: Pointer => "u32*",
        row_runs: Divisor => "Divisor",
        items: usize => "u32",
        lanes: usize => "u32",
        size: usize => "i32",
    }
}

static REDUCE: Family = Family {
    name: "reduce",
    arguments: "ReduceArguments",
    headers: &[header!("folds.h"), header!("splits.h"), ReduceArguments::HEADER, header!("reduce.h")],
    cost: 2,
};
static CUMULATIVE: Family = Family {
    name: "cumulative",
    arguments: "CumulativeArguments",
    headers: &[header!("folds.h"), header!("cumulative.h")],
    cost: 1,
};

/// A thread takes so many steps in less time than blocks need to join their parts.
const SHORT_FOLD: usize = 32;

/// `operand` with `axis` moved to position `to`.
fn moved(operand: &Operand, axis: usize, to: usize) -> Operand {
    let mut layout = operand.layout.clone();
    for values in [&mut layout.shape, &mut layout.strides] {
        let value = values.remove(axis);
        values.insert(to, value);
    }
    Operand { layout, ..*operand }
}

impl Lowering<'_> {
    /// `feed` is the `Map` that makes the input, if it is merged into this step.
    pub(super) fn reduce(&mut self, mode: ReduceMode, axis: usize, step: &Step, feed: Option<&Step>) -> Result<()> {
        let (data, output) = (&step.inputs[0], &step.output);
        let copy = Expr::identity(data.dtype);
        let (expr, inputs) = match feed {
            Some(Step { op: Op::Map(expr), inputs, .. }) => (expr, &inputs[..]),
            _ => (&copy, &step.inputs[..]),
        };
        let (sizes, last) = (&data.layout.shape, data.layout.shape.len() - 1);
        let size = sizes[axis];
        let along_columns = sizes[axis + 1..].iter().all(|&size| size == 1);
        let output = Operand { layout: output.layout.broadcast(sizes), ..*output };
        let operands: Vec<_> = [&output].into_iter().chain(inputs).map(|operand| moved(operand, axis, last)).collect();
        let mut walk = Walk::along_last(operands.iter().collect());
        if !along_columns {
            // The innermost of the other axes becomes the columns, and ours the last row coordinate.
            let rank = walk.rank();
            std::mem::swap(&mut walk.rows[rank - 1], &mut walk.columns);
            walk.strides.iter_mut().for_each(|strides| strides.swap(rank - 1, rank));
        }
        let width = walk.best_width(walk.columns, 8);
        let row_runs = if along_columns { 1 } else { walk.columns / width };
        let items = if along_columns { walk.row_count() } else { walk.row_count() / size * row_runs };
        let steps = if along_columns { size / width } else { size };
        let [lanes, splits] = self.share_fold(items, steps, (!along_columns).then_some(row_runs));
        let blocks = (items * lanes).div_ceil(THREADS);
        let (mut partial_states, mut counters) = (None, None);
        if splits > 1 {
            // The largest state is a 64-bit value and its position.
            partial_states = Some(self.temporary(DType::U64, &[items, splits, width, 2])?.buffer);
            counters = Some(self.add_slot(Local::Counters { count: blocks }));
        }

        let expression = Expression { expr, walk, width, is_epilogue: false };
        let configuration = Configuration::default()
            .nested("Expression", expression.members())
            .alias("Fold", format!("Fold{mode:?}<Value<{}>>", type_name(expr.dtype())))
            .alias("Result", type_name(output.dtype))
            .flag("ALONG_COLUMNS", along_columns);
        let arguments = ReduceArguments {
            expression: &expression,
            partial_states: Pointer(partial_states),
            counters: Pointer(counters),
            row_runs: Divisor(row_runs),
            items,
            lanes,
            size,
        };
        let call = Call::flat(&REDUCE, expr.dtype(), items * lanes, configuration, arguments.write());
        self.launch(Call { grid: [blocks, splits], ..call });
        Ok(())
    }

    /// How many lanes of a block, and how many blocks, share the `steps` of each item. With `row_runs`, so many items lie
    /// side by side. Both are powers of two, or a decoder's graph would change with each length.
    fn share_fold(&self, items: usize, steps: usize, row_runs: Option<usize>) -> [usize; 2] {
        // Along the columns, lanes are what makes reads contiguous. Across them, a block's items are; and with few
        // results two will do, if that saves splitting the axis.
        let is_small = items <= 2 * self.target.compute_units && steps <= SHORT_FOLD * THREADS / 4;
        let (least, most) = match row_runs {
            None => (32, THREADS),
            Some(runs) => (1, THREADS / runs.next_power_of_two().min(if is_small { 2 } else { 8 })),
        };
        let lanes = self.full_load().div_ceil(items).clamp(least, most).min(steps.div_ceil(2)).next_power_of_two();
        let (blocks, lane_steps) = ((items * lanes).div_ceil(THREADS), steps.div_ceil(lanes));
        let wanted = if lane_steps > SHORT_FOLD { self.full_load() / 2 / THREADS / blocks } else { 1 };
        [lanes, 1 << wanted.min(lane_steps / 8).min(4 * lanes).max(1).ilog2()]
    }

    pub(super) fn cumulative(&mut self, product: bool, axis: usize, data: &Operand, output: &Operand) {
        let [_, size, _] = shape::around(&data.layout.shape, axis);
        let operands = [output, data].map(|operand| moved(operand, axis, data.layout.shape.len() - 1));
        let walk = Walk::along_last(operands.iter().collect());
        let rows = walk.row_count();
        let lanes = self.full_load().div_ceil(rows).min(size.isqrt()).next_power_of_two().min(THREADS);
        let configuration = Configuration::default()
            .alias("T", type_name(data.dtype))
            .alias("Fold", if product { "FoldProduct<Value<T>>" } else { "FoldSum<Value<T>>" })
            .number("RANK", walk.rank());
        let arguments = Arguments::default()
            .view(output, &walk.strides[0])
            .view(data, &walk.strides[1])
            .divisors(&walk.rows)
            .ints(&[rows, lanes, size, size.div_ceil(lanes)]);
        self.launch(Call::flat(&CUMULATIVE, data.dtype, rows * lanes, configuration, arguments));
    }
}
