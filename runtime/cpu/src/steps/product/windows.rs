//! The rows of a convolution's left operand, as a table of pointers into its input.

use std::ops::Range;

use megenginelite_graph::op::Window;

use crate::frame::Address;
use crate::steps::taps_on_data;

pub struct Windows {
    pub window: [Window; 2],
    pub input: [usize; 2],
    pub output: [usize; 2],
    /// Of images, rows and pixels.
    pub strides: [usize; 3],
    /// Stands in for a pixel of the padding.
    pub padding: Address,
}

impl Windows {
    /// A range of taps outside which every window reads only padding, as on an image smaller than the filter.
    pub(super) fn taps_on_data(&self) -> Range<usize> {
        let [down, across] = [0, 1].map(|axis| {
            let on_data = |output| taps_on_data(&self.window[axis], output, self.input[axis]);
            on_data(self.output[axis] - 1).start..on_data(0).end
        });
        if down.is_empty() || across.is_empty() {
            return 0..1;
        }
        down.start * self.window[1].size + across.start..(down.end - 1) * self.window[1].size + across.end
    }

    /// Writes the address of each tap of each of the output's `pixels`.
    pub(super) unsafe fn locate(
        &self,
        data: *const f32,
        padding: *const f32,
        pixels: Range<usize>,
        mut table: *mut *const f32,
    ) {
        let Self { window: [vertical, horizontal], input: [height, width], output, strides, .. } = *self;
        let taps = vertical.size * horizontal.size;
        let mut pixel = pixels.start;
        while pixel < pixels.end {
            let (image, y, first) = (pixel / output[1] / output[0], pixel / output[1] % output[0], pixel % output[1]);
            let count = (output[1] - first).min(pixels.end - pixel);
            for down in 0..vertical.size {
                let row =
                    vertical.source(y, down, height).map(|y| data.wrapping_add(image * strides[0] + y * strides[1]));
                for across in 0..horizontal.size {
                    // A column in the padding before the image wraps around, and so is beyond its width too.
                    let mut x =
                        (first * horizontal.stride + across * horizontal.dilation).wrapping_sub(horizontal.pad_before);
                    let (start, width) = row.map_or((padding, 0), |row| (row, width));
                    let mut address = start.wrapping_add(x.wrapping_mul(strides[2]));
                    for index in 0..count {
                        let entry = index * taps + down * horizontal.size + across;
                        // SAFETY: the caller's table has an entry for each tap of each pixel.
                        unsafe { *table.add(entry) = if x < width { address } else { padding } };
                        (x, address) =
                            (x.wrapping_add(horizontal.stride), address.wrapping_add(horizontal.stride * strides[2]));
                    }
                }
            }
            (pixel, table) = (pixel + count, table.wrapping_add(count * taps));
        }
    }
}
