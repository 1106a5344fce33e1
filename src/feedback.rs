//! What the library has to say while it works: warnings, and a progress bar for compiling kernels.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use megenginelite_engine::gpu;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::text::note;

pub fn install() {
    _ = tracing::subscriber::set_global_default(Warnings);
    let compiling = Mutex::new(None);
    gpu::set_compile_progress(Some(Arc::new(move |done, total| {
        let mut compiling = compiling.lock().unwrap_or_else(PoisonError::into_inner);
        let bar: &ProgressBar = compiling.get_or_insert_with(|| progress_bar("compiling kernels", total));
        bar.set_length(total as u64);
        bar.set_position(done as u64);
        if done >= total {
            *compiling = None;
        }
    })));
}

/// Drawn only on a terminal, and erased when dropped.
pub fn progress_bar(work: &'static str, total: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {bar:30} {pos}/{len} {elapsed}").expect("the template is valid");
    let bar = ProgressBar::new(total as u64).with_style(style).with_message(work).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(250));
    }
    bar
}

struct Warnings;

impl Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && *metadata.level() == Level::WARN
    }

    fn event(&self, event: &Event) {
        let mut line = String::from("warning:");
        event.record(&mut |_: &Field, value: &dyn Debug| _ = write!(line, " {value:?}"));
        note(line);
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
