//! `Gather`, `Scatter` and `Argsort`.

use megenginelite_graph::op::Combine;
use megenginelite_graph::schedule::{Layout, Operand, Step};
use megenginelite_graph::{DType, Expr, Mode, Scalar, shape};

use super::arguments::Arguments;
use super::expression::{raw, type_name};
use super::walk::Walk;
use super::{Call, Lowering, chunk_of};
use crate::Result;
use crate::compile::{Configuration, Family, header};
use crate::plan::Local;

static GATHER: Family =
    Family { name: "gather", arguments: "GatherArguments", headers: &[header!("gather.h")], cost: 1 };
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

    pub(super) fn scatter(&mut self, combine: Combine, step: &Step) -> Result<()> {
        let (data, indices, updates) = (&step.inputs[0], &step.inputs[1], &step.inputs[2]);
        let ([_, rows, width], update_count) = (shape::around(&data.layout.shape, 0), indices.layout.count());
        let (targets, order) =
            (self.temporary(DType::I64, &[update_count])?, self.temporary(DType::I64, &[update_count])?);
        self.map(&from_the_start(indices.dtype, rows)?, std::slice::from_ref(indices), &targets);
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
        let fault = self.add_slot(Local::Fault);
        let pointers = [&step.output, data, updates, &targets, &order];
        let arguments = pointers.into_iter().fold(Arguments::default(), Arguments::pointer).slot(fault, 0);
        let arguments = arguments.divisors(&[width]).ints(&[rows * width, rows, update_count]);
        self.launch(Call::flat(&SCATTER, dtype, rows * width, configuration, arguments));
        Ok(())
    }

    pub(super) fn argsort(&mut self, descending: bool, data: &Operand, output: &Operand) -> Result<()> {
        /// The first pass sorts runs of this length.
        const FIRST_RUN: usize = 64;
        let Layout { shape, .. } = &data.layout;
        let (width, count) = (shape[shape.len() - 1], data.layout.count());
        let merges = width.div_ceil(FIRST_RUN).next_power_of_two().ilog2();
        let mut from: Option<Operand> = None;
        for pass in 0..=merges {
            let to = if pass == merges { output.clone() } else { self.temporary(DType::I64, shape)? };
            let configuration =
                Configuration::default().alias("T", type_name(data.dtype)).flag("DESCENDING", descending);
            let arguments = Arguments::default().pointer(&to).pointer(&from).pointer(data).divisors(&[width]);
            let arguments = arguments.ints(&[count, FIRST_RUN << pass.saturating_sub(1)]);
            self.launch(Call::flat(&ARGSORT, data.dtype, count, configuration, arguments));
            from = Some(to);
        }
        Ok(())
    }
}

/// An index as i64, with `size` added if it is negative.
fn from_the_start(dtype: DType, size: usize) -> Result<Expr> {
    let mut expr = Expr::conversion(dtype, DType::I64);
    let index = expr.terms().len() - 1;
    let [zero, size] = [0, size as i128].map(|value| expr.literal(Scalar::Int(value), DType::I64));
    let (negative, wrapped) = (expr.apply(Mode::Lt, &[index, zero])?, expr.apply(Mode::Add, &[index, size])?);
    expr.apply(Mode::Select, &[negative, wrapped, index])?;
    Ok(expr)
}
