//! Everything that the driver holds, and the handles by which callers name it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::capture::Graph;
use crate::memory::Memory;
use crate::module::{Function, Module};
use crate::settings::Target;
use crate::status::{Error, Result, misuse};
use crate::stream::{Event, Stream};

/// An opaque pointer to C. No value is used twice, so a stale handle is always noticed.
pub type Handle = usize;

pub struct Table<T> {
    kind: &'static str,
    pub items: BTreeMap<Handle, T>,
}

impl<T> Table<T> {
    pub const fn new(kind: &'static str) -> Self {
        Self { kind, items: BTreeMap::new() }
    }

    pub fn insert(&mut self, item: T) -> Handle {
        static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
        let handle = NEXT.fetch_add(8, Ordering::Relaxed);
        self.items.insert(handle, item);
        handle
    }

    pub fn get(&mut self, handle: Handle) -> Result<&mut T> {
        let kind = self.kind;
        self.items
            .get_mut(&handle)
            .ok_or_else(|| misuse(Error::InvalidHandle, format!("{handle:#x} is no live {kind}")))
    }

    pub fn remove(&mut self, handle: Handle) -> Result<T> {
        self.get(handle)?;
        self.items.remove(&handle).ok_or(Error::InvalidHandle)
    }
}

pub struct Runtime {
    pub targets: Vec<Target>,
    pub memory: Memory,
    pub streams: Table<Stream>,
    /// Each device's null stream.
    pub null_streams: Vec<Handle>,
    pub events: Table<Event>,
    pub modules: Table<Arc<Module>>,
    pub functions: Table<Arc<Function>>,
    pub graphs: Table<Graph>,
    pub executables: Table<Graph>,
    /// A failed kernel makes every later wait fail, as on a real device.
    pub fault: Result,
}

impl Runtime {
    pub fn new(targets: Vec<Target>, capacity: usize) -> Self {
        let mut streams = Table::new("stream");
        let null_streams = (0..targets.len()).map(|device| streams.insert(Stream::new(device, true))).collect();
        Self {
            targets,
            memory: Memory::new(capacity),
            streams,
            null_streams,
            events: Table::new("event"),
            modules: Table::new("module"),
            functions: Table::new("function"),
            graphs: Table::new("graph"),
            executables: Table::new("graph executable"),
            fault: Ok(()),
        }
    }

    /// How many objects of each kind have not been released.
    pub fn live(&self) -> Vec<(&'static str, usize)> {
        vec![
            ("allocations", self.memory.count()),
            ("streams", self.streams.items.len() - self.null_streams.len()),
            ("events", self.events.items.len()),
            ("modules", self.modules.items.len()),
            ("graphs", self.graphs.items.len() + self.executables.items.len()),
        ]
    }
}
