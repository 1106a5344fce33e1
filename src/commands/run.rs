//! `run`: one run, with its outputs shown or saved.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use megenginelite::Dyn;
use megenginelite_engine::DType;
use serde_json::{Value, json};

use crate::args::Run;
use crate::array::Array;
use crate::files::{atomic, labels, npy, npz};
use crate::inputs::Missing;
use crate::nodes;
use crate::profile::Profile;
use crate::session::{self, Files, Session};
use crate::text::{self, note, say, say_json, say_table};

const VALUES_SHOWN: usize = 10;
const CLASSES_SHOWN: usize = 5;

type Outputs = [(String, Array)];

pub fn run(args: &Run) -> Result<()> {
    crate::shapes::refuse_ranges(&args.session.model.shapes)?;
    let labels = args.labels.as_deref().map(labels::read).transpose()?;
    let written = [&args.output, &args.save_nodes].into_iter().filter_map(Option::as_deref).collect();
    let files = Files { read: args.labels.as_deref().into_iter().collect(), written };
    let mut session = Session::open(&args.session, Missing::Refuse, files)?;
    // First, since the run itself may fail the check that the model carries.
    if let Some(path) = &args.save_nodes {
        nodes::save(path, &session, &args.session)?;
    }
    let network = &mut session.network;
    for (number, case) in (2..).zip(&session.other_cases) {
        session::bind(network, case).run().with_context(|| format!("test case {number}"))?;
    }
    session::bind(network, &session.inputs).run()?;
    let mut outputs = Vec::new();
    for (index, info) in network.outputs().iter().enumerate() {
        let tensor = network.output::<Dyn>(index)?;
        outputs.push((info.name.clone(), Array::from_tensor(&tensor)?));
    }
    if let Some(path) = &args.output {
        save(path, &outputs)?;
    }
    let profile = Profile::take(&session, &args.session)?;
    let classes = labels.as_deref().map(|labels| best_classes(&outputs, labels)).transpose()?;
    if args.session.json {
        let mut report = json!({"device": session.network.device().to_string(), "outputs": describe(&outputs)});
        if let Some(classes) = classes {
            report["classes"] = classes.iter().flatten().map(Class::to_json).collect();
        }
        if let Some(profile) = profile {
            report["operators"] = profile.to_json();
        }
        return Ok(say_json(&report)?);
    }
    show(&outputs)?;
    for row in classes.iter().flatten() {
        say("")?;
        let cells = |class: &Class| [format!("{:.4}", class.score), class.index.to_string(), class.label.to_owned()];
        say_table([">score", ">class", "label"], row.iter().map(cells))?;
    }
    profile.map_or(Ok(()), |profile| profile.show())
}

fn save(path: &Path, outputs: &Outputs) -> Result<()> {
    for (name, _) in outputs.iter().filter(|(_, array)| array.dtype == DType::BF16) {
        note(format!("{name:?}: saved as f32, as NumPy has no bf16"));
    }
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy")) {
        return atomic::write(path, |out| npz::write(out, outputs));
    }
    ensure!(outputs.len() == 1, "a .npy holds one array, but the model has {} outputs; write a .npz", outputs.len());
    atomic::write(path, |out| npy::write(out, &outputs[0].1))
}

fn show(outputs: &Outputs) -> Result<()> {
    let row = |(name, array): &(String, Array)| {
        let mut values: Vec<_> = array.numbers().take(VALUES_SHOWN).map(|number| number.to_string()).collect();
        if array.numbers().len() > VALUES_SHOWN {
            values.push("...".to_owned());
        }
        [name.clone(), array.dtype.to_string(), text::shape(&array.shape), values.join(" ")]
    };
    Ok(say_table(["output", "dtype", "shape", "values"], outputs.iter().map(row))?)
}

fn describe(outputs: &Outputs) -> Value {
    let one =
        |(name, array): &(String, Array)| json!({"name": name, "dtype": array.dtype.to_string(), "shape": array.shape});
    outputs.iter().map(one).collect()
}

struct Class<'a> {
    row: usize,
    index: usize,
    label: &'a str,
    score: f64,
}

impl Class<'_> {
    fn to_json(&self) -> Value {
        json!({"row": self.row, "class": self.index, "label": self.label, "score": self.score})
    }
}

/// For each row of the first output that has a score for every label, the best classes.
fn best_classes<'a>(outputs: &Outputs, labels: &'a [String]) -> Result<Vec<Vec<Class<'a>>>> {
    let has_scores = |array: &&Array| array.shape.iter().rfind(|&&length| length != 1) == Some(&labels.len());
    let scores = outputs.iter().map(|(_, array)| array).find(has_scores).filter(|_| !labels.is_empty());
    let scores =
        scores.with_context(|| format!("there are {} labels, but no output has as many scores", labels.len()))?;
    let scores: Vec<_> = scores.numbers().map(|number| number.real()).collect();
    let best = |(row, scores): (usize, &[f64])| {
        let class = |(index, &score): (usize, &f64)| Class { row, index, label: &labels[index], score };
        let mut classes: Vec<_> = scores.iter().enumerate().map(class).collect();
        classes.sort_by(|left, right| right.score.total_cmp(&left.score));
        classes.truncate(CLASSES_SHOWN);
        classes
    };
    Ok(scores.chunks(labels.len()).enumerate().map(best).collect())
}
