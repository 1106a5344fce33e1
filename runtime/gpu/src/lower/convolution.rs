//! `Conv` and `Pool`.

use std::sync::Arc;

use megenginelite_graph::op::{Conv, Pool, PoolMode, Window};
use megenginelite_graph::schedule::{Layout, Operand, Step};
use megenginelite_graph::{Expr, Term};

use super::arguments::Arguments;
use super::expression::{Expression, type_name};
use super::pack::is_packed;
use super::product::Product;
use super::walk::Walk;
use super::{Call, Lowering, check_size, chunk_of};
use crate::Result;
use crate::compile::{Configuration, Family, header};
use crate::plan::{Callee, LibraryConvolution, Local};

static DEPTHWISE: Family =
    Family { name: "depthwise", arguments: "DepthwiseArguments", headers: &[header!("depthwise.h")], cost: 2 };
static POOL: Family = Family { name: "pool", arguments: "PoolArguments", headers: &[header!("pool.h")], cost: 1 };

/// What a thread of `depthwise` takes of each pixel, when it has several.
const STRETCH_CHANNELS: usize = 4;

fn is_depthwise(conv: &Conv, step: &Step) -> bool {
    conv.groups > 1 && step.inputs[1].layout.shape[3] == 1
}

/// `[n, h, w, c]` as `[n, h, w, groups, c / groups]`.
fn in_groups(image: &Operand, groups: usize) -> Operand {
    let mut layout = image.layout.clone();
    let (channels, stride) = (layout.shape[3] / groups, layout.strides[3]);
    (layout.shape[3], layout.strides[3]) = (groups, channels * stride);
    layout.shape.push(channels);
    layout.strides.push(stride);
    Operand { layout, ..*image }
}

/// Whether `expr` only copies or converts the data of a convolution that has to pack it anyway.
pub(super) fn can_absorb(conv: &Conv, expr: &Expr, step: &Step) -> bool {
    matches!(expr.terms(), [(Term::Input(0), _)] | [(Term::Input(0), _), (Term::Cast(_), _)])
        && !is_depthwise(conv, step)
        && !is_packed(&in_groups(&step.inputs[0], conv.groups))
}

/// Kernels compute positions in the padding too.
fn check_reach(window: [Window; 2], image: &Operand) -> Result<()> {
    let mut sweeps = window.iter().zip(&image.layout.shape[1..]);
    sweeps.try_for_each(|(window, size)| check_size(size + window.pad_before + window.pad_after + window.extent()))
}

fn height_and_width(image: &Operand) -> [usize; 2] {
    [image.layout.shape[1], image.layout.shape[2]]
}

impl Lowering<'_> {
    /// `feed` is the copy that makes the data, if it is merged into this step.
    pub(super) fn convolution(&mut self, conv: &Conv, step: &Step, feed: Option<&Step>) -> Result<()> {
        let (data, weights, output) = (&step.inputs[0], &step.inputs[1], &step.output);
        check_reach(conv.window, data)?;
        if is_depthwise(conv, step) {
            return self.depthwise(conv, step);
        }
        let source = feed.map_or(data, |feed| &feed.inputs[0]);
        let (mut window, groups, [height, width]) = (conv.window, conv.groups, height_and_width(output));
        let (channels, chunk, across) = (weights.layout.shape[3], chunk_of(data.dtype), window[1]);

        let folds =
            groups == 1 && channels % chunk != 0 && across.dilation == 1 && (2..=across.size).contains(&across.stride);
        let (image, filters) = if folds {
            // The pixels of one stride become the channels of one wider pixel, which wastes less on padding.
            let (stride, taps) = (across.stride, across.size.div_ceil(across.stride));
            let fold = Window { stride, ..Window::dense(stride) };
            let image =
                self.pack(source, data.dtype, Window { pad_before: across.pad_before, ..fold }, width + taps - 1)?;
            window[1] = Window::dense(taps);
            (in_groups(&image, 1), self.pack(weights, weights.dtype, fold, taps)?)
        } else {
            (self.packed(&in_groups(source, groups), data.dtype)?, self.packed(weights, weights.dtype)?)
        };

        let (m, n) = (output.layout.shape[0] * height * width, output.layout.shape[3] / groups);
        let k = filters.layout.shape[1..].iter().product();
        let pixels = Walk::new(vec![&image], &image.layout.shape[..4], vec![image.layout.strides[..4].to_vec()]);
        let pointwise = window == [Window::dense(1); 2] && pixels.rank() == 1;
        let product = Product {
            a: &image,
            b: &filters,
            batches: vec![groups],
            strides: [vec![image.layout.strides[3], pixels.strides[0][0]], vec![n * k, k]],
            m,
            n,
            k,
            side_by_side: true,
            window: (!pointwise).then_some((window, [height, width])),
        };
        self.gemm(product, &conv.epilogue, step)
    }

    /// The library leaves its sums in the data's dtype, and the epilogue is a map of them.
    pub(super) fn forward(
        &mut self,
        library: &Arc<dyn LibraryConvolution>,
        epilogue: &Expr,
        step: &Step,
    ) -> Result<()> {
        let sums = self.temporary(step.inputs[0].dtype, &step.output.layout.shape)?;
        let workspace = self.add_slot(Local::Temporary { bytes: library.workspace_bytes() });
        let arguments = Arguments::default().pointer(&step.inputs[0]).pointer(&step.inputs[1]).pointer(&sums);
        self.launches.push(arguments.slot(workspace, 0).into_launch(Callee::Library(library.clone()), [0; 3]));

        let inputs = [std::slice::from_ref(&sums), &step.inputs[2..]].concat();
        let mut expr = Expr::default();
        let mut terms: Vec<_> =
            inputs.iter().enumerate().map(|(index, input)| expr.input(index, input.dtype)).collect();
        terms[0] = expr.cast(terms[0], sums.dtype.accumulator());
        let result = expr.inline(epilogue, &terms);
        self.map(&expr.ending_at(result), &inputs, &step.output);
        Ok(())
    }

    fn depthwise(&mut self, conv: &Conv, step: &Step) -> Result<()> {
        let (data, weights, output) = (&step.inputs[0], &step.inputs[1], &step.output);
        let (channels, taps) = (output.layout.shape[3], conv.window[0].size * conv.window[1].size);
        let by_tap = Layout::new(vec![taps, channels], vec![1, taps], weights.layout.offset);
        let weights = self.packed(&Operand { layout: by_tap, ..*weights }, weights.dtype)?;

        let multiplier = channels / conv.groups;
        let mut epilogue = Expression::epilogue(&conv.epilogue, &step.inputs, output, channels);
        epilogue.width = if multiplier == 1 { Walk::along_last(vec![data]).common_width(epilogue.width) } else { 1 };
        let (across, row) = (conv.window[1], output.layout.shape[2]);
        let pixels = self.pixels_per_thread(across, output);
        if pixels > 1 {
            epilogue.width = epilogue.width.min(STRETCH_CHANNELS);
        }
        let (runs, stretches) = (channels / epilogue.width, row.div_ceil(pixels));
        let count = output.layout.shape[0] * output.layout.shape[1] * stretches * runs;
        let configuration = Configuration::default()
            .alias("A", type_name(data.dtype))
            .alias("B", type_name(weights.dtype))
            .alias("Sum", type_name(data.dtype.accumulator()))
            .nested("Epilogue", epilogue.members())
            .number("PIXELS", pixels)
            .number("STRIDE", if pixels > 1 { across.stride } else { 0 })
            .number("TAPS_ACROSS", if across.size <= 7 { across.size } else { 0 });
        let arguments = epilogue
            .bind(Arguments::default().pointer(data).pointer(&weights))
            .window(conv.window, data, height_and_width(output))
            .divisors(&[runs, multiplier, stretches])
            .ints(&[weights.layout.strides[0], count]);
        self.launch(Call::flat(&DEPTHWISE, data.dtype, count, configuration, arguments));
        Ok(())
    }

    /// Several, for a depthwise layer whose windows overlap and which has enough of them.
    fn pixels_per_thread(&self, across: Window, output: &Operand) -> usize {
        let overlaps = across.dilation == 1 && across.stride <= 2 && (3..=7).contains(&across.size);
        let pixels = 8 / across.stride.min(2);
        let is_plenty = output.layout.count() / (pixels * STRETCH_CHANNELS) >= self.full_load() / 8;
        if overlaps && is_plenty && output.layout.shape[2] >= pixels - 1 { pixels } else { 1 }
    }

    pub(super) fn pool(&mut self, pool: &Pool, data: &Operand, output: &Operand) -> Result<()> {
        check_reach(pool.window, data)?;
        let (pixels, wanted) = (Walk::along_last(vec![output]), chunk_of(data.dtype));
        let width = pixels.common_width(wanted).min(Walk::along_last(vec![data]).common_width(wanted));
        let count = output.layout.count() / width;
        let configuration = Configuration::default()
            .alias("T", type_name(data.dtype))
            .number("V", width)
            .number("RANK", pixels.rank())
            .flag("AVERAGE", pool.mode != PoolMode::Max)
            .flag("COUNTS_PADDING", pool.mode == PoolMode::AverageWithPadding);
        let [height, breadth] = height_and_width(data);
        let arguments = Arguments::default()
            .pointer(data)
            .view(output, &pixels.strides[0])
            .divisors(&pixels.rows)
            .window(pool.window, data, pool.output)
            .divisors(&[pixels.columns / width])
            .ints(&[height + pool.window[0].pad_after, breadth + pool.window[1].pad_after, count]);
        self.launch(Call::flat(&POOL, data.dtype, count, configuration, arguments));
        Ok(())
    }
}
