//! Walks two strided tensors together, to copy between them.

use smallvec::SmallVec;

/// A tensor's first element, and its strides in elements.
pub type Layout<'a> = (*mut u8, &'a [isize]);

/// How many of the last axes lie in row-major order.
pub fn contiguous_axes(shape: &[usize], strides: &[isize]) -> usize {
    let mut expected = 1;
    let in_order = |&(&size, &stride): &(&usize, &isize)| {
        let fits = size == 1 || stride == expected;
        expected *= size as isize;
        fits
    };
    shape.iter().zip(strides).rev().take_while(in_order).count()
}

/// Visits the longest runs of bytes that are contiguous in both tensors: the address in each, and the length.
pub fn for_each_run<E>(
    shape: &[usize],
    element_size: usize,
    [a, b]: [Layout; 2],
    visit: &mut dyn FnMut(*mut u8, *mut u8, usize) -> Result<(), E>,
) -> Result<(), E> {
    if shape.contains(&0) {
        return Ok(());
    }
    let (outer, inner) = shape.split_at(shape.len() - contiguous_axes(shape, a.1).min(contiguous_axes(shape, b.1)));
    let run_bytes = inner.iter().product::<usize>() * element_size;
    let mut index = SmallVec::<[usize; 6]>::from_elem(0, outer.len());
    loop {
        let address = |(first, strides): Layout| {
            let offset: isize = index.iter().zip(strides).map(|(&at, stride)| at as isize * stride).sum();
            first.wrapping_offset(offset * element_size as isize)
        };
        visit(address(a), address(b), run_bytes)?;
        let Some(axis) = (0..outer.len()).rfind(|&axis| index[axis] + 1 < outer[axis]) else { return Ok(()) };
        index[axis] += 1;
        index[axis + 1..].fill(0);
    }
}
