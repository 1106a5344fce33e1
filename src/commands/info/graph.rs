//! Draws plans in Graphviz's DOT language: a box for each kernel, and an arrow for each tensor that it reads.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use megenginelite_engine::graph::schedule::Buffer;
use megenginelite_engine::{Model, Plan, Port};

use crate::text::{printable, say, shorten};

const LINE_CHARACTERS: usize = 60;

fn label(lines: &[&str]) -> String {
    let escape = |line: &&str| printable(shorten(line, LINE_CHARACTERS)).replace('\\', "\\\\").replace('"', "\\\"");
    format!("label=\"{}\"", lines.iter().map(escape).collect::<Vec<_>>().join("\\n"))
}

pub fn draw(model: &Model, segments: &[Arc<Plan>]) -> Result<()> {
    say("digraph plan {")?;
    say("  node [shape=box, style=rounded, fontname=sans, fontsize=10]")?;
    for (number, plan) in segments.iter().enumerate() {
        // A segment's inputs and outputs are the model's only if there is no other.
        let ports = if segments.len() == 1 { [model.inputs(), model.outputs()] } else { [&[][..]; 2] };
        draw_segment(number, plan, ports)?;
    }
    Ok(say("}")?)
}

fn draw_segment(number: usize, plan: &Plan, [inputs, outputs]: [&[Port]; 2]) -> Result<()> {
    let buffers = &plan.schedule().buffers;
    let terminal = |buffer: usize, ports: &[Port], index: usize| {
        let (id, name) = (format!("b{number}_{buffer}"), ports.get(index).map_or("", |port| &port.name));
        say(format!("  {id} [shape=ellipse, {}]", label(&[name]))).map(|()| id)
    };
    // Several kernels may each write a part of one buffer.
    let mut writers = HashMap::<usize, Vec<String>>::new();
    for (buffer, kind) in buffers.iter().enumerate() {
        if let Buffer::Input(index) = kind {
            writers.insert(buffer, vec![terminal(buffer, inputs, *index)?]);
        }
    }
    for (position, kernel) in plan.kernels().iter().enumerate() {
        let id = format!("k{number}_{position}");
        let lines = [&*kernel.node(), &kernel.name, &super::result_of(kernel)];
        say(format!("  {id} [{}]", label(&lines)))?;
        let read = kernel.steps.iter().flat_map(|step| &step.inputs).filter_map(|input| writers.get(&input.buffer));
        for writer in read.flatten().collect::<BTreeSet<_>>() {
            say(format!("  {writer} -> {id}"))?;
        }
        for step in kernel.steps {
            writers.entry(step.output.buffer).or_default().push(id.clone());
        }
    }
    for (buffer, kind) in buffers.iter().enumerate() {
        if let Buffer::Output(index) = kind {
            let id = terminal(buffer, outputs, *index)?;
            writers.get(&buffer).into_iter().flatten().try_for_each(|writer| say(format!("  {writer} -> {id}")))?;
        }
    }
    Ok(())
}
