//! `Gather`, `GatherNd`, `Scatter` and `Argsort`.

use megenginelite_graph::op::Combine;
use megenginelite_graph::schedule::{Operand, Step};
use megenginelite_graph::{DType, shape};

use super::arguments::Arguments;
use super::expression::{raw, type_name};
use super::walk::{Walk, dense_width};
use super::{Call, Lowering, chunk_of};
use crate::Result;
use crate::compile::{Configuration, Family, header};
use crate::plan::Local;

static GATHER: Family =
    Family { name: "gather", arguments: "GatherArguments", headers: &[header!("gather.h")], cost: 1 };
static GATHER_ND: Family =
    Family { name: "gather_nd", arguments: "GatherNdArguments", headers: &[header!("gather_nd.h")], cost: 1 };
static POSITIONS: Family =
    Family { name: "positions", arguments: "PositionsArguments", headers: &[header!("gather_nd.h")], cost: 1 };
static SCATTER: Family = Family {
    name: "scatter",
    arguments: "ScatterArguments",
    headers: &[header!("folds.h"), header!("scatter.h")],
    cost: 1,
};
static ARGSORT: Family =
    Family { name: "argsort", arguments: "ArgsortArguments", headers: &[header!("argsort.h")], cost: 1 };

impl Lowering<'_> {
    pub(super) fn gather(&mut self, axis: usize, step: &Step) {
        let (data, indices, output) = (&step.inputs[0], &step.inputs[1], &step.output);
        let ([outer, size, inner], picks) = (shape::around(&data.layout.shape, axis), indices.layout.count());
        let strides = [[picks * inner, inner, 1], [size * inner, 0, 1], [0, 1, 0]];
        let (sizes, strides) = shape::coalesce(&[outer, picks, inner], &strides.each_ref().map(|strides| &strides[..]));
        let walk = Walk::new(vec![output, data, indices], &sizes, strides);
        let wanted = chunk_of(data.dtype);
        let width =
            if inner % wanted == 0 && walk.is_aligned(0, wanted) && walk.is_aligned(1, wanted) { wanted } else { 1 };

        let configuration = Configuration::default()
            .alias("T", type_name(raw(data.dtype)))
            .alias("Index", type_name(indices.dtype))
            .number("V", width)
            .number("RANK", walk.rank());
        let (count, fault) = (output.layout.count() / width, self.add_slot(Local::Fault));
        let arguments = Arguments::default()
            .view(output, &walk.strides[0])
            .view(data, &walk.strides[1])
            .view(indices, &walk.strides[2])
            .slot(fault, 0)
            .divisors(&walk.rows)
            .divisors(&[walk.columns / width])
            .ints(&[size, inner, count]);
        self.launch(Call::flat(&GATHER, raw(data.dtype), count, configuration, arguments));
    }

    /// The `IndexedPoints` of `gather_nd.h`, and how many they are.
    fn indexed_points(&mut self, data: &Operand, indices: &[Operand]) -> Result<(Configuration, Arguments, usize)> {
        let walk = Walk::broadcast(indices)?;
        let configuration = Configuration::default()
            .alias("Index", type_name(indices[0].dtype))
            .number("AXES", indices.len())
            .number("RANK", walk.rank());
        let arguments = Arguments::default().views(&walk).slot(self.add_slot(Local::Fault), 0);
        let arguments = arguments.divisors(&walk.rows).divisors(&[walk.columns]);
        Ok((configuration, arguments.ints(&data.layout.shape[..indices.len()]), walk.row_count() * walk.columns))
    }

    pub(super) fn gather_nd(&mut self, step: &Step) -> Result<()> {
        let (data, output) = (&step.inputs[0], &step.output);
        let (configuration, arguments, points) = self.indexed_points(data, &step.inputs[1..])?;
        let (row, dtype) = (output.layout.count() / points, raw(data.dtype));
        let width = dense_width(row, [data, output]);
        let configuration = configuration.alias("T", type_name(dtype)).number("V", width);
        let count = output.layout.count() / width;
        let arguments = arguments.pointer(output).pointer(data).divisors(&[row / width]).ints(&[count]);
        self.launch(Call::flat(&GATHER_ND, dtype, count, configuration, arguments));
        Ok(())
    }

    pub(super) fn scatter(&mut self, combine: Combine, step: &Step) -> Result<()> {
        let (data, updates) = (&step.inputs[0], &step.inputs[step.inputs.len() - 1]);
        let indices = &step.inputs[1..step.inputs.len() - 1];
        let (configuration, arguments, points) = self.indexed_points(data, indices)?;
        let (targets, order) = (self.temporary(DType::I32, &[points])?, self.temporary(DType::I64, &[points])?);
        let arguments = arguments.pointer(&targets).ints(&[points]);
        self.launch(Call::flat(&POSITIONS, indices[0].dtype, points, configuration, arguments));
        self.argsort(false, &targets, &order)?;

        let (fold, dtype) = match combine {
            Combine::Replace => ("FoldReplace", raw(data.dtype)),
            Combine::Add => ("FoldSum", data.dtype),
            Combine::Mul => ("FoldProduct", data.dtype),
            Combine::Min => ("FoldMin", data.dtype),
            Combine::Max => ("FoldMax", data.dtype),
        };
        let configuration =
            Configuration::default().alias("T", type_name(dtype)).alias("Fold", format!("{fold}<Value<T>>"));
        let (pointers, count) = ([&step.output, data, updates, &targets, &order], data.layout.count());
        let arguments = pointers.into_iter().fold(Arguments::default(), Arguments::pointer);
        let arguments = arguments.divisors(&[updates.layout.count() / points]).ints(&[count, points]);
        self.launch(Call::flat(&SCATTER, dtype, count, configuration, arguments));
        Ok(())
    }

    pub(super) fn argsort(&mut self, descending: bool, data: &Operand, output: &Operand) -> Result<()> {
        /// The first pass sorts runs of this length.
        const FIRST_RUN: usize = 64;
        let [width, wanted] = [data, output].map(|operand| operand.layout.shape[operand.layout.shape.len() - 1]);
        let rows = data.layout.count() / width;
        let (mut from, mut from_width, mut run) = (None::<Operand>, width, FIRST_RUN);
        loop {
            let sorted = if from.is_some() { 2 * run } else { run };
            let is_last = sorted >= from_width;
            let kept = if is_last { wanted } else { sorted.min(wanted.next_power_of_two()) };
            let to_width = from_width / sorted * kept + (from_width % sorted).min(kept);
            let to = if is_last { output.clone() } else { self.temporary(DType::I64, &[rows, to_width])? };
            let configuration =
                Configuration::default().alias("T", type_name(data.dtype)).flag("DESCENDING", descending);
            let arguments = Arguments::default().pointer(&to).pointer(&from).pointer(data).divisors(&[from_width]);
            let arguments = arguments.ints(&[rows * from_width, run, kept, to_width, width]);
            self.launch(Call::flat(&ARGSORT, data.dtype, rows * from_width, configuration, arguments));
            if is_last {
                return Ok(());
            }
            (from, from_width, run) = (Some(to), to_width, kept);
        }
    }
}
