//! What Hopper's bulk copy engine (TMA) is told about a tensor. A copy brings rows of 128 bytes, laid out as in `tile.h`.

use megenginelite_graph::DType;
use megenginelite_graph::op::Window;
use megenginelite_graph::schedule::Operand;
use serde_json::{Value, json};

/// Of a map as the driver encodes it.
pub(crate) const WORDS: usize = 16;
pub(crate) const ROW_BYTES: usize = 128;
const MOST_AXES: usize = 5;

/// All but the address. Axes count from the innermost.
pub(crate) struct TensorMap {
    pub rank: u32,
    pub sizes: [u64; MOST_AXES],
    /// In bytes, so the first is an element's size. Elements of 4 are f32, and are rounded to tf32 on the way.
    pub strides: [u64; MOST_AXES],
    pub copied: Copied,
}

/// What one copy takes.
pub(crate) enum Copied {
    Box {
        sizes: [u32; MOST_AXES],
    },
    /// Some `channels` of one tap of so many `pixels`' windows. Their corners go from `lower` to `upper`, which count from
    /// the image's first and last pixel.
    Windows {
        lower: [i32; 2],
        upper: [i32; 2],
        steps: [u32; 4],
        channels: u32,
        pixels: u32,
    },
}

/// An axis whose `stride`, in elements, makes whole chunks, and how much of it a copy takes.
pub(crate) struct MapAxis {
    pub size: usize,
    pub stride: usize,
    pub taken: usize,
}

impl TensorMap {
    /// Of dense rows of `length` elements, which lie along `axes`.
    pub fn rows(dtype: DType, length: usize, axes: &[MapAxis]) -> Self {
        let (mut sizes, mut strides, mut taken) = ([1; MOST_AXES], [16; MOST_AXES], [1; MOST_AXES]);
        (sizes[0], strides[0], taken[0]) = (length as u64, dtype.size() as u64, (ROW_BYTES / dtype.size()) as u32);
        for (axis, at) in axes.iter().zip(1..) {
            (sizes[at], taken[at]) = (axis.size as u64, axis.taken as u32);
            if axis.size > 1 {
                strides[at] = (axis.stride * dtype.size()) as u64;
            }
        }
        let rank = 1 + axes.len() as u32;
        Self { rank, sizes, strides, copied: Copied::Box { sizes: taken } }
    }

    /// Of the windows of an `[n, h, w, 1, channels]` image, if their sizes fit the map's fields.
    pub fn windows(image: &Operand, window: [Window; 2], output: [usize; 2], pixels: usize) -> Option<Self> {
        let (shape, strides) = (&image.layout.shape, &image.layout.strides);
        let (mut lower, mut upper) = ([0; 2], [0; 2]);
        for (axis, window) in window.iter().enumerate() {
            let first = -(window.pad_before as i64);
            let last = first + ((output[axis] - 1) * window.stride) as i64;
            lower[1 - axis] = i8::try_from(first).ok()?.into();
            upper[1 - axis] = i8::try_from(last - (shape[1 + axis] as i64 - 1)).ok()?.into();
        }
        let fits = window.iter().all(|window| window.stride <= 8 && window.extent() <= 256)
            && (0..3).all(|axis| shape[axis] == 1 || strides[axis] > 0);
        let steps = [1, window[1].stride as u32, window[0].stride as u32, 1];
        let (channels, pixels) = ((ROW_BYTES / image.dtype.size()) as u32, pixels as u32);
        let axes = [2, 1, 0].map(|axis| MapAxis { size: shape[axis], stride: strides[axis], taken: 1 });
        let copied = Copied::Windows { lower, upper, steps, channels, pixels };
        fits.then(|| Self { copied, ..Self::rows(image.dtype, shape[4], &axes) })
    }

    /// For `plan.json`.
    pub fn describe(&self) -> Value {
        let rank = self.rank as usize;
        let mut map = match &self.copied {
            Copied::Box { sizes } => json!({"box": sizes[..rank]}),
            Copied::Windows { lower, upper, steps, channels, pixels } => {
                json!({"lower": lower, "upper": upper, "steps": steps, "channels": channels, "pixels": pixels})
            }
        };
        (map["sizes"], map["strides"]) = (json!(self.sizes[..rank]), json!(self.strides[..rank]));
        map
    }
}

#[cfg(test)]
mod tests {
    use megenginelite_graph::schedule::Layout;

    use super::*;

    fn corners(rows: Window, columns: Window) -> Option<[[i32; 2]; 2]> {
        let image = Operand { buffer: 0, dtype: DType::F16, layout: Layout::contiguous(&[2, 300, 10, 1, 64]) };
        let output = [rows.output(300).unwrap(), columns.output(10).unwrap()];
        match TensorMap::windows(&image, [rows, columns], output, 128)?.copied {
            Copied::Windows { lower, upper, .. } => Some([lower, upper]),
            Copied::Box { .. } => None,
        }
    }

    #[test]
    fn corners_are_those_of_the_first_and_last_window_if_they_fit() {
        let padded = |size, pad_before, pad_after| Window { pad_before, pad_after, ..Window::dense(size) };
        let strided = Window { stride: 2, ..padded(3, 1, 1) };
        assert_eq!(corners(padded(5, 4, 0), strided), Some([[-1, -4], [-2, -4]]));
        let too_large =
            [padded(3, 129, 0), Window { stride: 9, ..strided }, Window { dilation: 128, ..padded(3, 128, 128) }];
        assert_eq!(too_large.map(|rows| corners(rows, strided)), [None; 3]);
    }
}
