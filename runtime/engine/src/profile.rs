//! Times of the kernels of a run.

use std::fmt::Write;
use std::time::Duration;

use crate::DeviceId;

/// One kernel's run.
#[derive(Clone, Debug)]
pub struct Event {
    /// The name of the model's node.
    pub name: String,
    /// The fused operator.
    pub operator: String,
    pub kernel: String,
    pub device: DeviceId,
    /// Since profiling began.
    pub start: Duration,
    pub duration: Duration,
}

/// The events in Chrome's trace format, which Perfetto opens.
pub fn chrome_trace(events: &[Event]) -> String {
    let entry = |event: &Event| {
        let [name, operator, kernel] = [&event.name, &event.operator, &event.kernel].map(|text| json_string(text));
        let [start, duration] = [event.start, event.duration].map(|time| time.as_secs_f64() * 1e6);
        let device = event.device;
        format!(
            r#"{{"name":{name},"cat":{operator},"ph":"X","pid":0,"tid":0,"ts":{start:.3},"dur":{duration:.3},"args":{{"kernel":{kernel},"device":"{device}"}}}}"#
        )
    };
    // The version comes last, as some releases of Perfetto stop reading at a key that they do not know.
    format!("{{\"traceEvents\":[\n{}\n],\"version\":1}}\n", events.iter().map(entry).collect::<Vec<_>>().join(",\n"))
}

fn json_string(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        if character.is_control() || matches!(character, '"' | '\\') {
            let _ = write!(quoted, "\\u{:04x}", u32::from(character));
        } else {
            quoted.push(character);
        }
    }
    quoted + "\""
}
