//! `Resample`, `Sample` and `RoiAlign`.

use megenginelite_graph::op::{Border, RoiAlign, Sample};
use megenginelite_graph::schedule::Step;
use megenginelite_graph::shape;

use super::arguments::Arguments;
use super::expression::{scalar_word, type_name};
use super::walk::{Walk, dense_width};
use super::{Call, Lowering};
use crate::Result;
use crate::compile::{Configuration, Family, header};
use crate::plan::Local;

static RESAMPLE: Family =
    Family { name: "resample", arguments: "ResampleArguments", headers: &[header!("resample.h")], cost: 1 };
static SAMPLE: Family =
    Family { name: "sample", arguments: "SampleArguments", headers: &[header!("sample.h")], cost: 1 };
static ROI_ALIGN: Family =
    Family { name: "roi_align", arguments: "RoiAlignArguments", headers: &[header!("roi_align.h")], cost: 1 };

impl Lowering<'_> {
    pub(super) fn resample(&mut self, axis: usize, tap_step: i64, step: &Step) {
        let (data, weights, output) = (&step.inputs[0], &step.inputs[2], &step.output);
        let [_, size, inner] = shape::around(&data.layout.shape, axis);
        let (width, [rows, taps]) = (dense_width(inner, [data, output]), [0, 1].map(|at| weights.layout.shape[at]));
        let configuration = Configuration::default()
            .alias("T", type_name(data.dtype))
            .alias("Weight", type_name(weights.dtype))
            .number("V", width);
        let count = output.layout.count() / width;
        let arguments = step.inputs.iter().fold(Arguments::default().pointer(output), Arguments::pointer);
        let arguments = arguments.word(tap_step as u64).divisors(&[inner / width, rows]).ints(&[size, taps, count]);
        self.launch(Call::flat(&RESAMPLE, data.dtype, count, configuration, arguments));
    }

    pub(super) fn sample(&mut self, op: &Sample, step: &Step) -> Result<()> {
        let (images, output, axes) = (&step.inputs[0], &step.output, step.inputs.len() - 2);
        let (walk, channels) = (Walk::broadcast(&step.inputs[1..])?, images.layout.shape[axes + 1]);
        let width = dense_width(channels, [images, output]);
        // As `Border` in `sample.h`.
        let border = match op.border {
            Border::Constant(_) => 0,
            Border::Edge => 1,
            Border::Reflect => 2,
            Border::Symmetric => 3,
            Border::Wrap => 4,
        };
        let configuration = Configuration::default()
            .alias("T", type_name(images.dtype))
            .alias("Index", type_name(step.inputs[1].dtype))
            .alias("Coordinate", type_name(step.inputs[2].dtype))
            .number("V", width)
            .number("AXES", axes)
            .number("RANK", walk.rank())
            .number("TAPS", op.filter.taps())
            .number("BORDER", border);
        let count = output.layout.count() / width;
        let arguments = Arguments::default()
            .views(&walk)
            .pointer(output)
            .pointer(images)
            .slot(self.add_slot(Local::Fault), 0)
            .word(scalar_word(op.border.fill(), images.dtype))
            .divisors(&walk.rows)
            .divisors(&[walk.columns, channels / width])
            .ints(&images.layout.shape[..=axes])
            .ints(&[count]);
        self.launch(Call::flat(&SAMPLE, images.dtype, count, configuration, arguments));
        Ok(())
    }

    pub(super) fn roi_align(&mut self, op: &RoiAlign, step: &Step) {
        let (images, output, channels) = (&step.inputs[0], &step.output, step.output.layout.shape[3]);
        let width = dense_width(channels, [images, output]);
        let configuration = Configuration::default()
            .alias("T", type_name(images.dtype))
            .alias("Index", type_name(step.inputs[1].dtype))
            .number("V", width)
            .flag("AVERAGE", op.average);
        let count = output.layout.count() / width;
        let pointers = step.inputs.iter().fold(Arguments::default().pointer(output), Arguments::pointer);
        let arguments = pointers
            .slot(self.add_slot(Local::Fault), 0)
            .divisors(&[channels / width, op.bins[1], op.bins[0]])
            .ints(&images.layout.shape[..3])
            .ints(&[op.samples.unwrap_or(0), count]);
        self.launch(Call::flat(&ROI_ALIGN, images.dtype, count, configuration, arguments));
    }
}
