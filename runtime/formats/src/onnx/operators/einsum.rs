//! `Einsum`, as a chain of batched matrix products.

use megenginelite_graph::op::ReduceMode;
use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, Result, Size, Value, ensure, error, shape};

use super::{MANY, Operator, op};
use crate::onnx::site::Site;
use crate::quoted;

pub const OPERATORS: &[Operator] = &[op("Einsum", MANY, einsum)];

/// Names an axis. The order is that of an implicit output.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// An axis that "..." stands for; its last is -1.
    Ellipsis(isize),
    Letter(u8),
}

/// The letters before "...", and those after it if it is there.
struct Pattern(Vec<u8>, Option<Vec<u8>>);

impl Pattern {
    fn parse(text: &str) -> Option<Self> {
        let letters =
            |part: &str| part.bytes().all(|byte| byte.is_ascii_alphabetic()).then(|| part.as_bytes().to_vec());
        match text.split_once("...") {
            Some((before, after)) => Some(Self(letters(before)?, Some(letters(after)?))),
            None => Some(Self(letters(text)?, None)),
        }
    }

    fn letter_count(&self) -> usize {
        self.0.len() + self.1.as_ref().map_or(0, Vec::len)
    }

    fn labels(&self, ellipsis_axes: usize) -> Vec<Label> {
        let hidden = (-(ellipsis_axes as isize)..0).filter(|_| self.1.is_some()).map(Label::Ellipsis);
        let letter = |&letter: &u8| Label::Letter(letter);
        self.0.iter().map(letter).chain(hidden).chain(self.1.iter().flatten().map(letter)).collect()
    }
}

struct LabelledValue {
    value: Value,
    labels: Vec<Label>,
}

impl LabelledValue {
    /// Takes the diagonal wherever a label repeats.
    fn new(builder: &mut Builder, value: Value, pattern: &Pattern) -> Result<Self> {
        let mut this =
            Self { value, labels: pattern.labels(builder.rank(value).saturating_sub(pattern.letter_count())) };
        ensure!(
            this.labels.len() == builder.rank(value),
            InvalidModel,
            "the equation gives {} {} axes",
            builder.ty(value),
            this.labels.len()
        );
        while let Some(second) = (0..this.labels.len()).find(|&axis| this.axis(this.labels[axis]) != Some(axis)) {
            let label = this.labels.remove(second);
            let first = this.axis(label).unwrap_or(0);
            let size = builder.size(this.value, first)?;
            ensure!(
                builder.size(this.value, second)? == size,
                InvalidModel,
                "a repeated label has two sizes in {}",
                builder.ty(value)
            );
            let square = builder.move_axis(this.value, second, first + 1)?;
            let flat = builder.flatten(square, first..first + 2)?;
            this.value = builder.pick_by(flat, first, size, [size], |at, [size]| at * (size + 1))?;
        }
        Ok(this)
    }

    fn axis(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    fn has(&self, label: Label) -> bool {
        self.labels.contains(&label)
    }

    /// Sums over every label that is not `needed`.
    fn keep(&mut self, builder: &mut Builder, needed: impl Fn(Label) -> bool) -> Result<()> {
        while let Some(axis) = self.labels.iter().position(|&label| !needed(label)) {
            let sums = builder.reduce(ReduceMode::Sum, self.value, &[axis])?;
            self.value = builder.squeeze(sums, axis)?;
            self.labels.remove(axis);
        }
        Ok(())
    }

    fn arranged(&self, builder: &mut Builder, labels: &[Label]) -> Result<Value> {
        let order = labels.iter().map(|&label| self.axis(label)).collect::<Option<Vec<_>>>();
        builder.transpose(
            self.value,
            &order.ok_or_else(|| error!(InvalidModel, "the output has a label that no input has"))?,
        )
    }

    /// Multiplies by `other`, and sums over the labels that are not needed `later`.
    fn contract(mut self, builder: &mut Builder, mut other: Self, later: &[Label]) -> Result<Self> {
        self.keep(builder, |label| later.contains(&label) || other.has(label))?;
        other.keep(builder, |label| later.contains(&label) || self.has(label))?;
        let (shared, rows): (Vec<_>, Vec<_>) = self.labels.iter().partition(|&&label| other.has(label));
        let (batch, summed): (Vec<_>, Vec<_>) = shared.into_iter().partition(|label| later.contains(label));
        let columns: Vec<_> = other.labels.iter().copied().filter(|&label| !self.has(label)).collect();
        let left = self.arranged(builder, &[&batch[..], &rows, &summed].concat())?;
        let right = other.arranged(builder, &[&batch[..], &summed, &columns].concat())?;

        let (first, left_sizes, right_sizes) = (batch.len(), builder.shape(left), builder.shape(right));
        let (row_sizes, left_depth) = left_sizes[first..].split_at(rows.len());
        let (right_depth, column_sizes) = right_sizes[first..].split_at(summed.len());
        let depth = shape::broadcast(left_depth, right_depth)?;
        let mut matrices = |x, batch: &[Size], outer: &[Size], inner: &[Size]| {
            let x = builder.broadcast(x, &[batch, outer, inner].concat())?;
            builder.reshape_axes(x, first..builder.rank(x), &[outer.iter().product::<Size>(), inner.iter().product()])
        };
        let left = matrices(left, &left_sizes[..first], row_sizes, &depth)?;
        let right = matrices(right, &right_sizes[..first], &depth, column_sizes)?;
        let product = if summed.is_empty() { builder.mul(left, right)? } else { builder.matmul(left, right)? };
        let value = builder.reshape_axes(product, first..first + 2, &[row_sizes, column_sizes].concat())?;
        Ok(Self { value, labels: [batch, rows, columns].concat() })
    }
}

fn einsum(site: &mut Site) -> Result<Action> {
    const LONGEST: usize = 1024;
    let equation = site.required("equation", Site::text)?.replace(' ', "");
    let malformed = || error!(InvalidModel, "the equation {} is malformed", quoted(&equation));
    ensure!(equation.len() <= LONGEST, Unsupported, "an equation of more than {LONGEST} characters");
    let (inputs, output) =
        equation.split_once("->").map_or((&equation[..], None), |(inputs, output)| (inputs, Some(output)));
    let inputs = inputs.split(',').map(Pattern::parse).collect::<Option<Vec<_>>>().ok_or_else(malformed)?;
    let output = output.map(|text| Pattern::parse(text).ok_or_else(malformed)).transpose()?;
    ensure!(
        inputs.len() == site.inputs.len(),
        InvalidModel,
        "the equation has {} inputs, not {}",
        inputs.len(),
        site.inputs.len()
    );
    Ok(Action::lower(move |builder, args| {
        let values = args.all()?.into_iter().zip(&inputs);
        let hidden = values
            .clone()
            .map(|(value, pattern)| builder.rank(value).saturating_sub(pattern.letter_count()))
            .max()
            .unwrap_or(0);
        let wanted = output.as_ref().map_or_else(|| implicit_output(&inputs, hidden), |output| output.labels(hidden));
        let mut pending = values
            .rev()
            .map(|(value, pattern)| LabelledValue::new(builder, value, pattern))
            .collect::<Result<Vec<_>>>()?;
        let mut result = pending.pop().ok_or_else(|| error!(InvalidModel, "there are no inputs"))?;
        while let Some(next) = pending.pop() {
            let later: Vec<_> = pending.iter().flat_map(|operand| &operand.labels).chain(&wanted).copied().collect();
            result = result.contract(builder, next, &later)?;
        }
        result.keep(builder, |label| wanted.contains(&label))?;
        let arranged = result.arranged(builder, &wanted)?;
        builder.cast(arranged, builder.dtype(args.get(0)?))
    }))
}

/// The axes of "...", then the letters that occur once, in alphabetical order.
fn implicit_output(inputs: &[Pattern], hidden: usize) -> Vec<Label> {
    let mut all: Vec<_> = inputs.iter().flat_map(|pattern| pattern.labels(hidden)).collect();
    all.sort();
    let runs = all.chunk_by(PartialEq::eq);
    runs.filter(|run| run.len() == 1 || matches!(run[0], Label::Ellipsis(_))).map(|run| run[0]).collect()
}
