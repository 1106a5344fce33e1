//! Where the kernel of a convolution or a pooling lies on its data.

use megenginelite_graph::op::Window;
use megenginelite_graph::{Builder, Result, Size, Value, ensure};

use crate::onnx::site::Site;

#[derive(Clone, Copy, PartialEq)]
enum AutoPad {
    Off,
    Valid,
    /// An odd element of padding goes at the end.
    SameUpper,
    SameLower,
}

/// The attributes that place a kernel. A list that is empty has its default on every axis.
pub struct Geometry {
    pub kernel: Vec<usize>,
    strides: Vec<usize>,
    dilations: Vec<usize>,
    pads: Vec<usize>,
    auto_pad: AutoPad,
}

impl Geometry {
    pub fn read(site: &mut Site) -> Result<Self> {
        use AutoPad::{Off, SameLower, SameUpper, Valid};
        let modes = [("NOTSET", Off), ("VALID", Valid), ("SAME_UPPER", SameUpper), ("SAME_LOWER", SameLower)];
        let (auto_pad, pads) = (site.choice("auto_pad", &modes)?, site.counts("pads", 0)?);
        let (kernel, strides, dilations) =
            (site.counts("kernel_shape", 1)?, site.counts("strides", 1)?, site.counts("dilations", 1)?);
        [&kernel, &strides, &dilations].iter().try_for_each(|list| site.limits().check_rank(list.len()))?;
        Ok(Self { kernel, strides, dilations, pads: if auto_pad == Off { pads } else { Vec::new() }, auto_pad })
    }

    /// One window for each axis of `kernel`, with the padding that is stated.
    pub fn stated(&self, kernel: &[usize]) -> Result<Vec<Window>> {
        let axes = kernel.len();
        ensure!(
            self.kernel.is_empty() || self.kernel == kernel,
            InvalidModel,
            "the kernel is {kernel:?}, not {:?}",
            self.kernel
        );
        let lists = [(&self.strides, axes), (&self.dilations, axes), (&self.pads, 2 * axes)];
        let fits = lists.iter().all(|(list, length)| list.is_empty() || list.len() == *length);
        ensure!(fits, InvalidModel, "the strides, dilations or pads do not fit a kernel of {kernel:?}");
        let at = |list: &[usize], index: usize, default| list.get(index).copied().unwrap_or(default);
        let window = |(axis, &size): (usize, &usize)| {
            let (stride, dilation) = (at(&self.strides, axis, 1), at(&self.dilations, axis, 1));
            let (pad_before, pad_after) = (at(&self.pads, axis, 0), at(&self.pads, axes + axis, 0));
            let window = Window { size, stride, dilation, pad_before, pad_after };
            window.check().map(|()| window)
        };
        kernel.iter().enumerate().map(window).collect()
    }

    /// The windows for `x`, with automatic padding worked out.
    pub fn windows(&self, builder: &Builder, x: Value, kernel: &[usize]) -> Result<Vec<Window<Size>>> {
        let mut windows: Vec<_> = self.stated(kernel)?.into_iter().map(Window::sized).collect();
        ensure!(
            builder.rank(x) == kernel.len() + 2,
            InvalidModel,
            "a kernel of {kernel:?} does not fit {}",
            builder.ty(x)
        );
        for (window, size) in windows.iter_mut().zip(spatial_sizes(builder, x)).filter(|_| self.keeps_size()) {
            let last_start = size.saturating_sub(1) / window.stride * window.stride;
            // One tap never overhangs, which a comparison would find only for one remainder of the size at a time.
            let is_point = window.extent() == 1 && size > 0;
            let total = if is_point { Size::ZERO } else { (last_start + window.extent()).saturating_sub(size) };
            window.pad_before = self.front_share(total);
            window.pad_after = total - window.pad_before;
        }
        Ok(windows)
    }

    pub fn keeps_size(&self) -> bool {
        matches!(self.auto_pad, AutoPad::SameUpper | AutoPad::SameLower)
    }

    pub fn front_share(&self, padding: Size) -> Size {
        if self.auto_pad == AutoPad::SameUpper { padding / 2 } else { padding.div_ceil(2) }
    }
}

pub fn spatial_sizes(builder: &Builder, x: Value) -> Vec<Size> {
    builder.shape(x).get(2..).unwrap_or_default().to_vec()
}

pub fn kernel_sizes(builder: &Builder, weights: Value) -> Vec<usize> {
    spatial_sizes(builder, weights).into_iter().map(Size::pin_count).collect()
}

/// How far the windows at `count` positions reach, with their padding.
pub fn covered(window: Window<Size>, count: Size) -> Size {
    count.saturating_sub(1) * window.stride + window.extent()
}
