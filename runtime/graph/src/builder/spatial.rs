//! Convolution and pooling of `[n, c, spatial..]` data with any number of spatial axes, lowered to the 2-D,
//! channels-last operators.

use super::Padding;
use super::products::plain_epilogue;
use crate::op::{Conv, Op, Pool, PoolMode, Window};
use crate::{Builder, Extent, IntoSize, Result, Size, Value, ensure, size, sizes};

/// One spatial axis of a transposed convolution: output `o` sums input `i` times tap `t` wherever
/// `i * stride + t * dilation == o + crop`.
#[derive(Clone, Copy, Debug)]
pub struct Transposed {
    pub stride: usize,
    pub dilation: usize,
    /// The padding before; negative adds zeros.
    pub crop: Size,
    pub output: Size,
}

impl Transposed {
    /// The window of the convolution that this one is the transpose of, with a kernel of `size`.
    fn window(&self, size: usize) -> Result<Window> {
        ensure!(-self.crop < 1 << 30 && self.crop < 1 << 30, InvalidModel, "a padding of {} is too large", self.crop);
        let window = Window { stride: self.stride, dilation: self.dilation, ..Window::dense(size) };
        window.check().map(|()| window)
    }
}

impl Builder {
    /// Cross-correlation with weights `[out, c / groups, kernel..]` and one window for each spatial axis.
    pub fn conv(&mut self, x: Value, weights: Value, windows: &[Window<impl Extent>], groups: usize) -> Result<Value> {
        let windows = &windows.iter().map(|window| window.sized()).collect::<Vec<_>>()[..];
        let rank = self.check_spatial(x, windows.len())?;
        ensure!(
            self.rank(weights) == rank,
            InvalidModel,
            "weights {} do not fit data {}",
            self.ty(weights),
            self.ty(x)
        );
        match *windows {
            [window] => {
                let (x, weights) = (self.unsqueeze(x, 2)?, self.unsqueeze(weights, 2)?);
                let output = self.conv(x, weights, &[Window::dense(1).sized(), window], groups)?;
                self.squeeze(output, 2)
            }
            [rows, columns] => {
                let conv = Conv {
                    window: [rows, columns],
                    groups,
                    epilogue: plain_epilogue(self.dtype(x)),
                    local_error: self.local_errors,
                };
                let inputs = [self.move_axis(x, 1, 3)?, self.move_axis(weights, 1, 3)?];
                let output = self.push(Op::Conv(conv), &inputs)?;
                self.move_axis(output, 3, 1)
            }
            _ => self.conv_over_depth(x, weights, windows, groups),
        }
    }

    /// The first spatial axis joins the batch, and its taps join the channels.
    fn conv_over_depth(&mut self, x: Value, weights: Value, windows: &[Window<Size>], groups: usize) -> Result<Value> {
        let (window, batch) = (windows[0], self.size(x, 0)?);
        let depth = window.output(self.size(x, 2)?)?;
        ensure!(self.size(weights, 2)? == window.size, InvalidModel, "the kernel does not match {}", self.ty(weights));
        let zero = self.scalar(0, self.dtype(x))?;
        let padded = self.pad(x, 2, window.pad_before, window.pad_after, Padding::Constant(zero))?;
        let taps = self.pick_by(
            padded,
            2,
            depth * window.size,
            sizes![window.size, window.stride, window.dilation],
            |at, [size, stride, dilation]| at / size * stride + at % size * dilation,
        )?;
        let taps = self.reshape_axes(taps, 2..3, &sizes![depth, window.size])?;
        let taps = self.move_axis(taps, 2, 1)?;
        let taps = self.flatten(taps, 2..4)?;
        let (taps, weights) = (self.flatten(taps, 0..2)?, self.flatten(weights, 1..3)?);
        let output = self.conv(taps, weights, &windows[1..], groups)?;
        let output = self.reshape_axes(output, 0..1, &[batch, depth])?;
        self.move_axis(output, 1, 2)
    }

    /// A transposed convolution with weights `[c, out / groups, kernel..]`.
    ///
    /// Outputs that lie equally far past a multiple of the stride use the same taps, so this is one plain convolution
    /// with a set of filters for each such phase, whose results are then interleaved.
    pub fn conv_transposed(&mut self, x: Value, weights: Value, axes: &[Transposed], groups: usize) -> Result<Value> {
        let rank = self.check_spatial(x, axes.len())?;
        let (sizes, kernel) = (self.shape(x), self.pinned_shape(weights));
        let fits = kernel.len() == rank && sizes[1] == kernel[0] && kernel[0].checked_rem(groups) == Some(0);
        ensure!(fits, InvalidModel, "weights {} in {groups} groups do not fit data {}", self.ty(weights), self.ty(x));
        let zero = self.scalar(0, self.dtype(weights))?;
        let mut filters = self.reshape_axes(weights, 0..1, &[groups, kernel[0] / groups])?;
        if self.local_errors {
            return self.conv_of_spread_data(x, filters, axes, groups);
        }
        let mut windows = Vec::new();
        for (number, (axis, &size)) in axes.iter().zip(&kernel[2..]).enumerate() {
            let spread = axis.window(size)?;
            let (at, taps) = (3 + 2 * number, spread.extent().div_ceil(axis.stride));
            let with_zero = self.pad(filters, at, 0, 1, Padding::Constant(zero))?;
            let phased = self.pick(with_zero, at, axis.stride * taps, |position| {
                let distance = (taps - 1 - position % taps) * axis.stride + position / taps;
                if distance % axis.dilation == 0 { (distance / axis.dilation).min(size) } else { size }
            })?;
            filters = self.reshape_axes(phased, at..at + 1, &[axis.stride, taps])?;
            windows.push(Window { pad_before: taps - 1, pad_after: taps - 1, ..Window::dense(taps) });
        }
        // [group, in, out, (phase, tap)..] to [group, phase.., out, in, tap..]
        let spatial = 0..axes.len();
        let phases = spatial.clone().map(|number| 3 + 2 * number);
        let order: Vec<_> =
            [0].into_iter().chain(phases.clone()).chain([2, 1]).chain(phases.map(|at| at + 1)).collect();
        let filters = self.transpose(filters, &order)?;
        let filters = self.flatten(filters, 0..rank)?;
        let output = self.conv(x, filters, &windows, groups)?;

        // [n, group, phase.., out, position..] to [n, group, out, (position, phase)..]
        let channels: Vec<_> =
            [groups].into_iter().chain(axes.iter().map(|axis| axis.stride)).chain([kernel[1]]).collect();
        let output = self.reshape_axes(output, 1..2, &channels)?;
        let pairs = spatial.flat_map(|number| [rank + 1 + number, 2 + number]);
        let output = self.transpose(output, &[0, 1, rank].into_iter().chain(pairs).collect::<Vec<_>>())?;
        let mut output = self.flatten(output, 1..3)?;
        for at in 2..rank {
            output = self.flatten(output, at..at + 2)?;
        }
        self.crop(output, axes)
    }

    /// The same with zeros between the data's elements rather than among the weights, where they would turn an infinite
    /// element into NaNs around it. `filters` are `[group, in, out, kernel..]`.
    fn conv_of_spread_data(
        &mut self,
        mut x: Value,
        mut filters: Value,
        axes: &[Transposed],
        groups: usize,
    ) -> Result<Value> {
        let (zero, mut windows) = (self.scalar(0, self.dtype(x))?, Vec::new());
        for (at, axis) in (2..).zip(axes) {
            let window = axis.window(self.pinned_size(filters, at + 1)?)?;
            let spaced = self.unsqueeze(x, at + 1)?;
            let spaced = self.pad(spaced, at + 1, 0, axis.stride - 1, Padding::Constant(zero))?;
            (x, filters) = (self.flatten(spaced, at..at + 2)?, self.flip(filters, at + 1)?);
            windows.push(Window { stride: 1, ..window }.padded(window.extent() - 1, window.extent() - 1));
        }
        let filters = self.move_axis(filters, 2, 1)?;
        let filters = self.flatten(filters, 0..2)?;
        let output = self.conv(x, filters, &windows, groups)?;
        self.crop(output, axes)
    }

    /// Takes the part of a full transposed convolution that `axes` ask for.
    fn crop(&mut self, mut output: Value, axes: &[Transposed]) -> Result<Value> {
        let zero = self.scalar(0, self.dtype(output))?;
        for (at, axis) in (2..).zip(axes) {
            let (before, start) = ((-axis.crop).max(0), axis.crop.max(0));
            let after = (start + axis.output).saturating_sub(before + self.size(output, at)?);
            output = self.pad(output, at, before, after, Padding::Constant(zero))?;
            output = self.narrow(output, at, start, axis.output)?;
        }
        Ok(output)
    }

    /// Pooling with one window and one output size for each spatial axis.
    pub fn pool(
        &mut self,
        x: Value,
        windows: &[Window<impl Extent>],
        output: &[impl IntoSize],
        mode: PoolMode,
    ) -> Result<Value> {
        let windows = &windows.iter().map(|window| window.sized()).collect::<Vec<_>>()[..];
        let output = &size::list(output)[..];
        let (rank, sizes) = (self.check_spatial(x, windows.len())?, self.shape(x));
        ensure!(output.len() == windows.len(), InvalidModel, "{} sizes for {} axes", output.len(), windows.len());
        if let (&[rows, columns], &[height, width]) = (windows, output) {
            let x = self.move_axis(x, 1, 3)?;
            let pooled = self.push(Op::Pool(Pool { window: [rows, columns], output: [height, width], mode }), &[x])?;
            return self.move_axis(pooled, 3, 1);
        }
        // Every mode is separable: pool the last two axes together, and then one axis at a time.
        let mut pooled = x;
        for axis in (0..(windows.len() - 1).max(1)).rev() {
            let (outer, inner) = (sizes[2..2 + axis].iter().product::<Size>(), output[axis + 1..].iter().product());
            let (across, width) = match windows[axis + 1..] {
                [last] => (last, sizes[rank - 1]),
                _ => (Window::dense(1).sized(), inner),
            };
            let planes = self.reshape(pooled, &[sizes[0], sizes[1], outer, sizes[2 + axis], width])?;
            let planes = self.move_axis(planes, 1, 4)?;
            let planes = self.flatten(planes, 0..2)?;
            let pool = Pool { window: [windows[axis], across], output: [output[axis], inner], mode };
            let planes = self.push(Op::Pool(pool), &[planes])?;
            let planes = self.reshape_axes(planes, 0..1, &[sizes[0], outer])?;
            pooled = self.move_axis(planes, 4, 1)?;
        }
        self.reshape_axes(pooled, 2..5, output)
    }

    fn check_spatial(&self, x: Value, axes: usize) -> Result<usize> {
        let fits = axes > 0 && self.rank(x) == axes + 2;
        ensure!(fits, InvalidModel, "expected data with batch, channel and {axes} more axes, found {}", self.ty(x));
        Ok(axes + 2)
    }
}
