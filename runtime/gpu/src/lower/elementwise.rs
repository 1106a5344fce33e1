//! `Map`, `Reduce` and `Cumulative`.

use megenginelite_graph::op::ReduceMode;
use megenginelite_graph::schedule::{Layout, Operand, Step};
use megenginelite_graph::{DType, Expr, Op, shape};

use super::arguments::Arguments;
use super::expression::{EXPRESSION_NAMES, Expression, raw, type_name};
use super::walk::Walk;
use super::{Call, Lowering, THREADS};
use crate::Result;
use crate::compile::{Configuration, Family, header};

static MAP: Family = Family { name: "map", arguments: "MapArguments", headers: &[header!("map.h")], cost: 1 };
static REDUCE: Family = Family {
    name: "reduce",
    arguments: "ReduceArguments",
    headers: &[header!("folds.h"), header!("reduce.h")],
    cost: 2,
};
static CUMULATIVE: Family = Family {
    name: "cumulative",
    arguments: "CumulativeArguments",
    headers: &[header!("folds.h"), header!("cumulative.h")],
    cost: 1,
};

/// A map of no more elements takes the time of its launch.
pub(super) const SMALL_MAP: usize = 1 << 15;

/// The type that sums of `dtype` are kept in.
fn working(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}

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
    /// Enough threads to keep the device busy.
    fn full_load(&self) -> usize {
        self.target.compute_units * 1024
    }

    pub(super) fn map(&mut self, expr: &Expr, inputs: &[Operand], output: &Operand) {
        self.maps(&[(expr, inputs, output)]);
    }

    /// Maps that do not depend on one another, in one launch.
    pub(super) fn maps(&mut self, maps: &[(&Expr, &[Operand], &Operand)]) {
        let (mut configuration, mut arguments) = (Configuration::default(), Arguments::default());
        let (mut most_runs, mut dtype) = (0, maps[0].2.dtype);
        for (&(expr, inputs, output), name) in maps.iter().zip(EXPRESSION_NAMES) {
            let bits = raw(output.dtype);
            let copy = expr.is_identity().then(|| {
                (Expr::identity(bits), [&inputs[0], output].map(|operand| Operand { dtype: bits, ..operand.clone() }))
            });
            let (expr, inputs, output) = copy
                .as_ref()
                .map_or((expr, inputs, output), |(expr, [from, to])| (expr, std::slice::from_ref(from), to));
            let walk = Walk::flat([output].into_iter().chain(inputs).collect());
            let widest = walk.operands.iter().map(|operand| operand.dtype.size()).max().unwrap_or(1);
            // A width that followed the cache's length would take another kernel, and so another graph, at each token.
            let is_steady = self.decodes && output.layout.count() <= SMALL_MAP;
            let width = if is_steady { 1 } else { walk.best_width(walk.columns, 64 / widest) };
            let (row_runs, count) = (walk.columns / width, output.layout.count() / width);
            let expression = Expression { expr, walk, width, is_epilogue: false };
            configuration = configuration.nested(name, expression.members());
            arguments = expression.bind(arguments).divisors(&[row_runs]).ints(&[count]);
            (most_runs, dtype) = (count.max(most_runs), output.dtype);
        }
        // Two runs at a time keep enough loads in flight, where there is work to spare.
        let runs = if most_runs >= 8 * self.full_load() { 2 } else { 1 };
        let parts = format!("MapParts<{}>", EXPRESSION_NAMES[..maps.len()].join(", "));
        let threads =
            if self.decodes { most_runs.div_ceil(runs).next_power_of_two() } else { most_runs.div_ceil(runs) };
        let mut call =
            Call::flat(&MAP, dtype, threads, configuration.alias("Parts", parts).number("RUNS", runs), arguments);
        call.grid[1] = maps.len();
        self.launch(call);
    }

    /// `feed` is the `Map` that makes the input, if it is merged into this step.
    pub(super) fn reduce(&mut self, mode: ReduceMode, axis: usize, step: &Step, feed: Option<&Step>) -> Result<()> {
        /// An axis this long, with too few results to fill the device, is folded in two passes.
        const LONG: usize = 1 << 15;
        let (data, output) = (&step.inputs[0], &step.output);
        let copy = Expr::identity(data.dtype);
        let (expr, inputs) = match feed {
            Some(Step { op: Op::Map(expr), inputs, .. }) => (expr, &inputs[..]),
            _ => (&copy, &step.inputs[..]),
        };
        let (sizes, size) = (&data.layout.shape, data.layout.shape[axis]);
        let splits = size >= LONG
            && output.layout.count() * THREADS < self.full_load()
            && !matches!(mode, ReduceMode::ArgMax | ReduceMode::ArgMin);
        let parts = (2..=(size / 2048).min(1024)).rev().find(|parts| splits && size % parts == 0);
        let Some(parts) = parts else {
            self.fold(mode, size, Fold { expr, inputs, sizes, axis, output });
            return Ok(());
        };

        let with_axes = |axes: [usize; 2], values: &[usize]| [&values[..axis], &axes, &values[axis + 1..]].concat();
        let sizes = &with_axes([parts, size / parts], sizes);
        let split = |input: &Operand| {
            let Layout { strides, offset, .. } = &input.layout;
            let strides = with_axes([strides[axis] * (size / parts), strides[axis]], strides);
            Operand { layout: Layout::new(sizes.clone(), strides, *offset), ..*input }
        };
        let inputs = &inputs.iter().map(split).collect::<Vec<_>>();
        let partial = self.temporary(working(data.dtype), &with_axes([parts, 1], &data.layout.shape))?;
        let first_mode = if mode == ReduceMode::Mean { ReduceMode::Sum } else { mode };
        self.fold(first_mode, size, Fold { expr, inputs, sizes, axis: axis + 1, output: &partial });

        let mut sizes = data.layout.shape.clone();
        sizes[axis] = parts;
        let (expr, inputs) =
            (&Expr::identity(partial.dtype), &[Operand { layout: Layout::contiguous(&sizes), ..partial }]);
        self.fold(mode, size, Fold { expr, inputs, sizes: &sizes, axis, output });
        Ok(())
    }

    /// A mean is taken over `divisor` elements.
    fn fold(&mut self, mode: ReduceMode, divisor: usize, Fold { expr, inputs, sizes, axis, output }: Fold<'_>) {
        let (size, last) = (sizes[axis], sizes.len() - 1);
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
        let (items, steps) = (
            walk.row_count() * row_runs / if along_columns { 1 } else { size },
            size / if along_columns { width } else { 1 },
        );
        // Along the columns, lanes are what makes reads contiguous. Across them, teams are.
        let (least, most) =
            if along_columns { (32, THREADS) } else { (1, THREADS / row_runs.next_power_of_two().min(8)) };
        let lanes = self.full_load().div_ceil(items).clamp(least, most).min(steps.div_ceil(2)).next_power_of_two();

        let expression = Expression { expr, walk, width, is_epilogue: false };
        let configuration = Configuration::default()
            .nested("Expression", expression.members())
            .alias("Fold", format!("Fold{mode:?}<Value<{}>>", type_name(expr.dtype())))
            .alias("Result", type_name(output.dtype))
            .flag("ALONG_COLUMNS", along_columns);
        let arguments =
            expression.bind(Arguments::default()).divisors(&[row_runs]).ints(&[items, lanes, size, divisor]);
        self.launch(Call::flat(&REDUCE, expr.dtype(), items * lanes, configuration, arguments));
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

/// One pass of a reduction: `expr` of `inputs`, which have `sizes`, along `axis`.
struct Fold<'a> {
    expr: &'a Expr,
    inputs: &'a [Operand],
    sizes: &'a [usize],
    axis: usize,
    output: &'a Operand,
}
