//! Writes a kernel's struct, field by field, as C++ lays it out. The structs are those of `addressing.h`.

use megenginelite_graph::op::Window;
use megenginelite_graph::schedule::Operand;

use super::walk::Walk;
use crate::plan::{Callee, Launch};
use crate::tensor_map::{self, TensorMap};

pub(super) struct Arguments {
    halves: Vec<u32>,
    /// The 64-bit words that are pointers, and their slots.
    pointers: Vec<(usize, usize)>,
    tensor_maps: Vec<TensorMap>,
}

impl Default for Arguments {
    /// With room for most kernels' structs.
    fn default() -> Self {
        Self { halves: Vec::with_capacity(128), pointers: Vec::with_capacity(8), tensor_maps: Vec::new() }
    }
}

impl Arguments {
    /// Starts or ends a struct that holds a pointer.
    pub fn align(mut self) -> Self {
        self.halves.resize(self.halves.len().next_multiple_of(2), 0);
        self
    }

    /// `i32` or `u32` fields. Values that matter fit; the stride of an axis of size 1 need not.
    pub fn ints(mut self, values: &[usize]) -> Self {
        self.halves.extend(values.iter().map(|&value| value as u32));
        self
    }

    pub fn word(self, value: u64) -> Self {
        self.align().ints(&[value as u32 as usize, (value >> 32) as usize])
    }

    pub fn slot(self, slot: usize, offset: usize) -> Self {
        let mut this = self.word(offset as u64);
        this.pointers.push((this.halves.len() / 2 - 1, slot));
        this
    }

    /// The address of the first element, or null.
    pub fn pointer<'a>(self, operand: impl Into<Option<&'a Operand>>) -> Self {
        match operand.into() {
            Some(operand) => self.slot(operand.buffer, operand.layout.offset * operand.dtype.size()),
            None => self.word(0),
        }
    }

    pub fn view<'a>(self, operand: impl Into<Option<&'a Operand>>, strides: &[usize]) -> Self {
        self.pointer(operand).ints(strides).align()
    }

    /// A view of each operand.
    pub fn views(self, walk: &Walk) -> Self {
        walk.operands.iter().zip(&walk.strides).fold(self, |this, (&operand, strides)| this.view(operand, strides))
    }

    /// `Divisor` fields, or `Rows`.
    pub fn divisors(self, values: &[usize]) -> Self {
        values.iter().fold(self, |this, &value| this.ints(&divisor(value)))
    }

    pub fn sweep(self, window: Window, size: usize) -> Self {
        self.ints(&[size, window.size, window.stride, window.dilation, window.pad_before])
    }

    /// Over an `[n, h, w, ..]` image, for an output of `[height, width]`.
    pub fn window(self, window: [Window; 2], image: &Operand, output: [usize; 2]) -> Self {
        let layout = &image.layout;
        let sweeps = self.sweep(window[0], layout.shape[1]).sweep(window[1], layout.shape[2]);
        sweeps.divisors(&output).ints(&layout.strides[..3])
    }

    /// These come before all other fields.
    pub fn tensor_map(self, operand: &Operand, map: TensorMap) -> Self {
        let mut this = self.pointer(operand).ints(&[0; 2 * (tensor_map::WORDS - 1)]);
        this.tensor_maps.push(map);
        this
    }

    pub fn has_tensor_maps(&self) -> bool {
        !self.tensor_maps.is_empty()
    }

    /// With the padding at the struct's end.
    pub fn bytes(&self) -> usize {
        (4 * self.halves.len()).next_multiple_of(if self.has_tensor_maps() { 64 } else { 8 })
    }

    pub fn into_launch(mut self, callee: Callee, grid: [u32; 3]) -> Launch {
        self.halves.resize(self.bytes() / 4, 0);
        let Self { halves, pointers, tensor_maps } = self;
        let words = halves.chunks(2).map(|pair| u64::from(pair[0]) | u64::from(pair[1]) << 32).collect();
        Launch { callee, grid, words, pointers, tensor_maps }
    }
}

/// Granlund and Montgomery's multiplier, less its top bit, which the kernel adds back.
fn divisor(value: usize) -> [usize; 3] {
    let (value, shift) = (value as u64, value.next_power_of_two().ilog2());
    let multiplier = (((1 << shift) - value) << 32) / value + 1;
    [value as usize, multiplier as usize, shift as usize]
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_divisor_is_exact_below_2_to_the_31() {
        let edges = [1, 2, 3, 7, 49, 641, 65_535, 65_536, 65_537, (1 << 30) + 1, (1 << 31) - 1];
        for value in edges {
            let [_, multiplier, shift] = super::divisor(value);
            let last_multiple = i32::MAX as usize / value * value;
            for n in edges.into_iter().chain([0, value - 1, last_multiple - 1, last_multiple]) {
                let high = ((n as u64 * u64::from(multiplier as u32)) >> 32) as u32;
                assert_eq!(((high + n as u32) >> shift) as usize, n / value, "{n} / {value}");
            }
        }
    }
}
