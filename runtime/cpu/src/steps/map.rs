//! Elementwise expressions and copies over any strides.

use megenginelite_graph::schedule::Operand;
use megenginelite_graph::{Constant, DType, Expr, Mode, Result, Tensor, TensorType, Term, shape};

use super::{Split, broadcast};
use crate::expression::{Interpreter, Strides};
use crate::frame::{Address, Frame};
use crate::kernels::table;
use crate::planner::Planner;
use crate::simd::InstructionSet;
use crate::tasks::{Kernel, part};

/// Sweeps planes of two chosen axes. Tasks share the longer of the two, and the planes.
struct Map {
    interpreter: Interpreter,
    outer: Vec<usize>,
    plane: [usize; 2],
    inputs: Vec<StridedOperand>,
    output: StridedOperand,
    /// The axis of the plane that is cut, and the length of a cut.
    cut: (usize, usize),
    tasks: usize,
}

/// Strides in bytes.
struct StridedOperand {
    address: Address,
    outer: Vec<usize>,
    plane: Strides,
}

pub fn plan(planner: &mut Planner, expr: &Expr, inputs: &[Operand], output: &Operand) -> Result<()> {
    if let [input] = inputs
        && is_worth_a_table(planner.set, expr, input, output)
    {
        return look_up(planner, expr, input, output);
    }
    let views: Vec<_> = inputs.iter().map(|input| broadcast(input, output)).chain([output.clone()]).collect();
    // In the output's order, so that a transposed output is written as any other.
    let mut order: Vec<_> = (0..output.layout.shape.len()).collect();
    order.sort_by_key(|&axis| std::cmp::Reverse(output.layout.strides[axis]));
    let strides: Vec<_> = views.iter().map(|view| shape::permute(&view.layout.strides, &order)).collect();
    let (mut sizes, mut strides) = shape::coalesce(
        &shape::permute(&output.layout.shape, &order),
        &strides.iter().map(Vec::as_slice).collect::<Vec<_>>(),
    );
    if sizes.len() == 1 {
        sizes.insert(0, 1);
        strides.iter_mut().for_each(|strides| strides.insert(0, 0));
    }
    let axes = plane_axes(&sizes, &strides, expr.is_identity());
    let outer: Vec<_> = (0..sizes.len()).filter(|axis| !axes.contains(axis)).collect();
    let planes: Vec<Strides> = strides.iter().map(|strides| axes.map(|axis| strides[axis])).collect();
    let interpreter = planner.interpreter(expr, planes.clone());
    let mut operands = Vec::new();
    for ((view, strides), plane) in views.iter().zip(&strides).zip(planes) {
        let size = view.dtype.size();
        let outer = outer.iter().map(|&axis| strides[axis] * size).collect();
        operands.push(StridedOperand {
            address: planner.address(view)?,
            outer,
            plane: plane.map(|stride| stride * size),
        });
    }

    let (plane, outer) = (axes.map(|axis| sizes[axis]), shape::permute(&sizes, &outer));
    let tasks = planner.tasks(output.layout.count().div_ceil(16).saturating_mul(interpreter.cost()));
    let axis = usize::from(plane[0] < 4 * tasks && plane[0] < plane[1]);
    let cuts = tasks.div_ceil(outer.iter().product());
    let cut = (axis, plane[axis].div_ceil(cuts).next_multiple_of(if axis == 1 || plane[0] > 1024 { 16 } else { 1 }));
    let output = operands.remove(inputs.len());
    planner.push(Map { interpreter, outer, plane, inputs: operands, output, cut, tasks });
    Ok(())
}

/// A temporary that holds `expr` of `source`.
pub fn converted(planner: &mut Planner, expr: &Expr, source: &Operand) -> Result<Operand> {
    let copy = planner.temporary(expr.dtype(), &source.layout.shape)?;
    plan(planner, expr, std::slice::from_ref(source), &copy)?;
    Ok(copy)
}

/// Whether `expr` takes bytes to bytes by way of floats, as a quantized activation does, at more than a table's cost.
fn is_worth_a_table(set: InstructionSet, expr: &Expr, input: &Operand, output: &Operand) -> bool {
    let is_function = |term: &Term| matches!(term, Term::Apply(mode, _) if mode.arity() == 1 && *mode >= Mode::Sqrt);
    let is_costly =
        |(term, dtype): &(Term, DType)| dtype.is_float() && (table::is_vectorised(set) || is_function(term));
    let are_bytes = [input, output].iter().all(|it| it.dtype.size() == 1 && it.layout.is_contiguous());
    let is_large = output.layout.count() >= 4096 && input.layout.count() == output.layout.count();
    are_bytes && is_large && expr.terms().iter().any(is_costly)
}

fn look_up(planner: &mut Planner, expr: &Expr, input: &Operand, output: &Operand) -> Result<()> {
    let all = Tensor::from_bytes(TensorType::new(input.dtype, [256])?, &Vec::from_iter(0..=u8::MAX))?;
    let all = planner.constant_operand(Constant::generated(all));
    let (set, table, count) = (planner.set, converted(planner, expr, &all)?, output.layout.count());
    let (table, input, output) = (planner.address(&table)?, planner.address(input)?, planner.address(output)?);
    Split::push(planner, count, count, 0, move |frame, ours, _| {
        // SAFETY: the table has an entry for each byte, and these elements are this task's.
        unsafe {
            let input = std::slice::from_raw_parts(frame.at(&input).add(ours.start), ours.len());
            let output = std::slice::from_raw_parts_mut(frame.at(&output).add(ours.start), ours.len());
            table::look_up(set, &*frame.at(&table).cast(), input, output);
        }
        Ok(())
    });
    Ok(())
}

/// The axes of the rows and the columns.
fn plane_axes(sizes: &[usize], strides: &[shape::Dims], copies: bool) -> [usize; 2] {
    const SHORT: usize = 8;
    let last = sizes.len() - 1;
    let transposed = strides
        .iter()
        .filter(|strides| strides[last] > 1)
        .find_map(|strides| strides[..last].iter().position(|&stride| stride == 1));
    let long = (0..last).rev().find(|&axis| sizes[axis] >= SHORT);
    let other = transposed.filter(|&axis| sizes[axis].max(sizes[last]) >= SHORT).or(long).unwrap_or(last - 1);
    // Arithmetic on a few columns would leave most lanes idle: better to gather along the long axis.
    if !copies && sizes[last] < SHORT && sizes[other] > sizes[last] { [last, other] } else { [other, last] }
}

impl Kernel for Map {
    fn tasks(&self) -> usize {
        self.tasks
    }

    fn scratch_bytes(&self) -> usize {
        self.interpreter.scratch_bytes()
    }

    unsafe fn run(&self, frame: &Frame, task: usize, scratch: *mut u8) -> Result<()> {
        let (axis, length) = self.cut;
        let cuts = self.plane[axis].div_ceil(length);
        for piece in part(self.outer.iter().product::<usize>() * cuts, self.tasks, task) {
            let (index, start) = if cuts == 1 { (piece, 0) } else { (piece / cuts, piece % cuts * length) };
            let mut size = self.plane;
            size[axis] = length.min(size[axis] - start);
            let locate = |operand: &StridedOperand| {
                let plane = match operand.outer[..] {
                    [stride] => index * stride,
                    _ => shape::offset_of(index, &self.outer, &operand.outer),
                };
                frame.at(&operand.address).wrapping_add(plane + start * operand.plane[axis])
            };
            let inputs = self.inputs.iter().map(|input| locate(input).cast_const());
            // SAFETY: the piece is within every view, and no other task has it.
            unsafe { self.interpreter.run(size, inputs, locate(&self.output), scratch) };
        }
        Ok(())
    }
}
