//! Gets the left operand of a product into whole, aligned words of the right kind, by a copy where it must.

use megenginelite_graph::schedule::{Layout, Operand};
use megenginelite_graph::shape::Dims;
use megenginelite_graph::{DType, Expr, Mode, Result, Scalar};

use super::map;
use crate::kernels::dots::Words;
use crate::planner::Planner;

/// The expression that turns data into the elements of `words`, and what that adds to each.
fn conversion(dtype: DType, words: Words) -> Result<(Expr, i32)> {
    let (to, shift) = match (words, dtype) {
        (Words::F32, _) => (DType::F32, 0),
        (Words::Bf16, _) => (DType::BF16, 0),
        (Words::I16, _) => (DType::I16, 0),
        (Words::U8 | Words::SmallBytes, DType::I8) => (dtype, 128),
        (Words::I8, DType::U8) => (dtype, -128),
        (Words::U8 | Words::SmallBytes | Words::I8, _) => (dtype, 0),
    };
    let mut expr = Expr::conversion(dtype, to);
    if shift != 0 {
        let top_bit = expr.literal(Scalar::Int(128), dtype);
        expr.apply(Mode::Xor, &[0, top_bit])?;
    }
    Ok((expr, shift))
}

/// The byte that fills a pixel of zeros once `shift` is added.
pub fn zero_byte(shift: i32) -> u8 {
    shift as u8
}

/// Returns `data` with its last axis padded to whole words, and what was added to each element. With `margin`, an
/// axis and a count of zeros for each end of it, the result is always contiguous.
pub fn in_words(
    planner: &mut Planner,
    data: &Operand,
    words: Words,
    margin: Option<(usize, [usize; 2])>,
) -> Result<(Operand, i32)> {
    let (expr, shift) = conversion(data.dtype, words)?;
    let Layout { shape, strides, offset } = &data.layout;
    let last = shape.len() - 1;
    let mut padded = shape.clone();
    padded[last] = shape[last].next_multiple_of(words.elements());
    let outer_strides = (0..last).filter(|&axis| shape[axis] > 1).map(|axis| strides[axis]);
    let whole_words = outer_strides.chain([*offset]).all(|count| count.is_multiple_of(words.elements()));
    let (axis, [before, after]) = margin.unwrap_or((0, [0, 0]));
    padded[axis] += before + after;
    if expr.is_identity() && padded == *shape && whole_words && (margin.is_none() || data.layout.is_contiguous()) {
        return Ok((data.clone(), 0));
    }

    let copy = planner.temporary(expr.dtype(), &padded)?;
    let part = |shape: Dims, start: usize| Operand {
        layout: Layout::new(shape, copy.layout.strides.clone(), start * copy.layout.strides[axis]),
        ..copy
    };
    let mut zero = Expr::default();
    zero.literal(Scalar::Int(zero_byte(shift).into()), expr.dtype());
    let ends = [(0, before), (before + shape[axis], after)];
    let blanks = if padded[last] == shape[last] { &ends[..] } else { &[(0, padded[axis])] };
    for &(start, count) in blanks.iter().filter(|(_, count)| *count > 0) {
        let mut blank = padded.clone();
        blank[axis] = count;
        map::plan(planner, &zero, &[], &part(blank, start))?;
    }
    map::plan(planner, &expr, std::slice::from_ref(data), &part(shape.clone(), before))?;
    Ok((copy, shift))
}
