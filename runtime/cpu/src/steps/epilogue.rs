//! What follows the sums of a convolution or matrix product. A leading bias, residual and clamp are applied in
//! registers; the rest is interpreted over each block of sums while it is in cache.

use megenginelite_graph::schedule::{Layout, Operand};
use megenginelite_graph::{DType, Expr, Mode, Result, Tensor, Term, shape};

use crate::expression::Interpreter;
use crate::expression::terms::{Terms, narrowed};
use crate::frame::{Address, Frame};
use crate::kernels::gemm::{Finish, Rows};
use crate::planner::Planner;

/// Sees its output as a matrix: the last axis is the columns, and all the others count the rows.
pub struct Epilogue {
    bias: Option<Address>,
    residual: Option<(Address, usize)>,
    clamp: Option<(f32, f32)>,
    pub output: Address,
    target: Target,
    word_stride: Option<usize>,
}

enum Target {
    /// Sums are stored straight in the output, whose rows have this stride.
    Output(usize),
    Interpreted(Rest),
}

struct Rest {
    interpreter: Interpreter,
    sums_stride: usize,
    /// The axes that count the rows, merged where every operand allows it.
    rows: Vec<usize>,
    operands: Vec<(Address, ByteStrides)>,
    output: ByteStrides,
}

/// Strides in bytes.
struct ByteStrides {
    rows: Vec<usize>,
    column: usize,
}

/// Like [`Layout::row_stride`], but 0 where all rows are the same.
fn row_stride(layout: &Layout) -> Option<usize> {
    let mut row_axes = layout.shape.iter().zip(&layout.strides).rev().skip(1);
    let repeats = row_axes.all(|(&size, &stride)| size == 1 || stride == 0);
    if repeats && layout.has_dense_rows() { Some(0) } else { layout.row_stride() }
}

/// The operands that `term` is the sum of, if it is one of them or the sum of two.
fn addends<'a>(terms: &Terms, term: usize, operands: &'a [Operand]) -> Option<Vec<&'a Operand>> {
    let operand = |term: &usize| match terms.all[*term].0 {
        Term::Input(index) => operands.get(index.checked_sub(1)?),
        _ => None,
    };
    terms.pair(term, Mode::Add).map_or(vec![term], Vec::from).iter().map(operand).collect()
}

/// Biases that can become one, and a residual with its row stride.
type Addends<'a> = (Vec<&'a Operand>, Option<(&'a Operand, usize)>);

fn sort_addends<'a>(planner: &Planner, addends: &[&'a Operand]) -> Option<Addends<'a>> {
    let (mut biases, mut residual) = (Vec::<&Operand>::new(), None);
    for &addend in addends {
        let is_constant = |operand: &Operand| planner.constant(operand).is_some();
        match row_stride(&addend.layout)? {
            0 if biases.first().is_none_or(|first| is_constant(first) && is_constant(addend)) => biases.push(addend),
            stride if residual.is_none() => residual = Some((addend, stride)),
            _ => return None,
        }
    }
    Some((biases, residual))
}

/// The sum of constant biases.
fn total(planner: &mut Planner, biases: &[&Operand]) -> Result<Address> {
    let mut sums = vec![0.0_f32; biases[0].layout.shape[biases[0].layout.shape.len() - 1]];
    for (bias, constant) in biases.iter().filter_map(|bias| Some((bias, planner.constant(bias)?))) {
        let values = constant.tensor()?;
        sums.iter_mut().zip(&values.as_slice::<f32>()?[bias.layout.offset..]).for_each(|(sum, value)| *sum += value);
    }
    planner.generated(Tensor::from_slice(&[sums.len()], &sums)?)
}

impl Epilogue {
    /// Input 0 of `expr` is the sums, and the others are `operands`. Where sums need a buffer, its rows will be
    /// `sums_stride` words apart.
    pub fn new(
        planner: &mut Planner,
        expr: &Expr,
        operands: &[Operand],
        output: &Operand,
        sums_stride: usize,
    ) -> Result<Self> {
        let operands: Vec<_> = operands.iter().map(|operand| super::broadcast(operand, output)).collect();
        let (target, word_stride) =
            (Target::Output(0), output.layout.row_stride().filter(|_| output.dtype.size() == 4));
        let mut epilogue =
            Self { bias: None, residual: None, clamp: None, output: planner.address(output)?, target, word_stride };
        let rest = epilogue.absorb(planner, expr, &operands)?;
        epilogue.target = match output.layout.row_stride() {
            Some(stride) if rest.is_identity() => Target::Output(stride),
            _ => Target::Interpreted(Rest::new(planner, &rest, &operands, output, sums_stride)?),
        };
        Ok(epilogue)
    }

    /// Takes what fits in registers from the front of `expr`, and returns the rest.
    fn absorb(&mut self, planner: &mut Planner, expr: &Expr, operands: &[Operand]) -> Result<Expr> {
        let terms = Terms::new(expr);
        let sums = terms.all.iter().position(|entry| *entry == (Term::Input(0), DType::F32));
        // The interpreter converts to integers faster when it sees the clamp before.
        let converts = terms.all.iter().any(|(term, dtype)| matches!(term, Term::Cast(_)) && dtype.is_integer());
        let Some(mut sums) = sums.filter(|_| !converts) else {
            return Ok(expr.clone());
        };
        let mut taken = Vec::new();
        while let Some(reader) = terms.only_reader(sums) {
            let added = terms.pair(reader, Mode::Add).and_then(|[a, b]| addends(&terms, a + b - sums, operands));
            match (added, terms.bound(reader)) {
                (Some(added), _)
                    if self.clamp.is_none() && sort_addends(planner, &[&taken[..], &added].concat()).is_some() =>
                {
                    taken.extend(added);
                }
                (_, Some((_, bounds))) => self.clamp = Some(self.clamp.map_or(bounds, |first| narrowed(first, bounds))),
                _ => break,
            }
            sums = reader;
        }
        if let Some((biases, residual)) = sort_addends(planner, &taken) {
            self.residual =
                residual.map(|(operand, stride)| planner.address(operand).map(|at| (at, stride))).transpose()?;
            self.bias = match biases[..] {
                [] => None,
                [bias] => Some(planner.address(bias)?),
                _ => Some(total(planner, &biases)?),
            };
        }
        if sums + 1 == terms.all.len() {
            return Ok(Expr::identity(DType::F32));
        }
        if terms.all[sums].0 == Term::Input(0) {
            return Ok(expr.clone());
        }
        let (mut rest, mut placed) = (Expr::default(), Vec::<usize>::new());
        for (position, (term, dtype)) in terms.all.iter().enumerate() {
            placed.push(match term {
                _ if position == sums => rest.input(0, *dtype),
                Term::Input(index) => rest.input(*index, *dtype),
                Term::Literal(value) => rest.literal(*value, *dtype),
                Term::Cast(argument) => rest.cast(placed[*argument], *dtype),
                Term::Apply(mode, arguments) => {
                    rest.apply(*mode, &arguments.iter().map(|&argument| placed[argument]).collect::<Vec<_>>())?
                }
            });
        }
        Ok(rest.ending_at(placed[placed.len() - 1]))
    }

    /// The work in registers, from the first row and column on.
    pub fn finish(&self, frame: &Frame) -> Finish {
        let rows = |address: &Address, stride| Rows::new(frame.at(address).cast(), stride);
        Finish {
            start: self.bias.as_ref().map_or(Rows::NONE, |bias| rows(bias, 0)),
            residual: self.residual.as_ref().map_or(Rows::NONE, |(residual, stride)| rows(residual, *stride)),
            clamp: self.clamp,
        }
    }

    /// The row stride of the output, if sums go straight there and [`Self::complete`] is not needed.
    pub fn direct(&self) -> Option<usize> {
        match self.target {
            Target::Output(stride) => Some(stride),
            Target::Interpreted(_) => None,
        }
    }

    /// The output, for prefetching, if its elements are words.
    pub fn destination(&self, frame: &Frame) -> Rows {
        self.word_stride
            .filter(|_| !frame.has_moved(&self.output))
            .map_or(Rows::NONE, |stride| Rows::new(frame.at(&self.output).cast(), stride))
    }

    pub fn scratch_bytes(&self) -> usize {
        match &self.target {
            Target::Output(_) => 0,
            Target::Interpreted(rest) => rest.interpreter.scratch_bytes(),
        }
    }

    /// Turns a block of sums into the `rows` by `columns` elements of the output from `[row, column]` on.
    ///
    /// # Safety
    /// The block is within the output, no other thread touches it, and `scratch` has `self.scratch_bytes()`.
    pub unsafe fn complete(
        &self,
        frame: &Frame,
        sums: *const f32,
        [row, column]: [usize; 2],
        [rows, columns]: [usize; 2],
        scratch: *mut u8,
    ) {
        let Target::Interpreted(rest) = &self.target else { return };
        let (evenly_spaced, mut done) = (rest.rows[rest.rows.len() - 1], 0);
        while done < rows {
            let first = row + done;
            let (outer, inner) =
                if rest.rows.len() == 1 { (0, first) } else { (first / evenly_spaced, first % evenly_spaced) };
            let count = (rows - done).min(evenly_spaced - inner);
            let locate = |address: &Address, walk: &ByteStrides| {
                let last = rest.rows.len() - 1;
                let down = shape::offset_of(outer, &rest.rows[..last], &walk.rows[..last]) + inner * walk.rows[last];
                frame.at(address).wrapping_add(down + column * walk.column)
            };
            let operands = rest.operands.iter().map(|(address, walk)| locate(address, walk).cast_const());
            let inputs = std::iter::once(sums.wrapping_add(done * rest.sums_stride).cast()).chain(operands);
            // SAFETY: the caller's promise; within `count` rows, every operand has the compiled stride.
            unsafe { rest.interpreter.run([count, columns], inputs, locate(&self.output, &rest.output), scratch) };
            done += count;
        }
    }
}

impl Rest {
    fn new(
        planner: &mut Planner,
        expr: &Expr,
        operands: &[Operand],
        output: &Operand,
        sums_stride: usize,
    ) -> Result<Self> {
        let last = output.layout.shape.len() - 1;
        let views: Vec<_> = operands.iter().chain([output]).collect();
        let row_strides: Vec<_> = views.iter().map(|view| &view.layout.strides[..last]).collect();
        let (rows, row_strides) = shape::coalesce(&output.layout.shape[..last], &row_strides);
        let (mut strides, mut walks) = (vec![[sums_stride, 1]], Vec::new());
        for (view, down) in views.iter().zip(row_strides) {
            let (size, across) =
                (view.dtype.size(), if view.layout.has_dense_rows() { 1 } else { view.layout.strides[last] });
            strides.push([down[down.len() - 1], across]);
            walks.push(ByteStrides { rows: down.iter().map(|stride| stride * size).collect(), column: across * size });
        }
        let interpreter = planner.interpreter(expr, strides);
        let output = walks.remove(operands.len());
        let operands = operands.iter().zip(walks).map(|(view, walk)| Ok((planner.address(view)?, walk)));
        Ok(Self { interpreter, sums_stride, rows: rows.to_vec(), operands: operands.collect::<Result<_>>()?, output })
    }
}
