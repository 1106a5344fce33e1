//! Where the kernels find each input and output in one run, and the copies around them.
//!
//! After the temporaries, the arena holds the tables, the packed inputs, the packed outputs, and then the other copies.

use std::ops::Range;
use std::sync::Arc;

use megenginelite_graph::{TensorType, ensure};

use crate::driver::Transfer;
use crate::plan::{ALIGNMENT, Plan};
use crate::{DeviceBuffer, Executable, Gpu, Result};

/// Where a contiguous input is.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    /// Exactly its bytes.
    Host(&'a [u8]),
    /// A buffer, and the input's offset in it.
    Device(&'a DeviceBuffer, usize),
}

/// Where a contiguous output goes.
pub enum Output<'a> {
    /// Exactly its bytes.
    Host(&'a mut [u8]),
    /// A buffer, and the output's offset in it.
    Device(&'a DeviceBuffer, usize),
}

/// Kernels use 16-byte accesses. A caller's buffer that is not so aligned is copied.
const ACCESS_BYTES: u64 = 16;
/// Up to this size, copying a pinned tensor on the host takes less than a transfer of its own.
const SMALL_PINNED: usize = 16 << 10;
/// The driver copies pageable memory through a buffer anyway, and waits for each download.
const SMALL_PAGEABLE: usize = 256 << 10;

/// How a tensor gets to or from the kernels.
#[derive(Clone, Copy)]
enum Route {
    /// They use the caller's device memory.
    InPlace(u64),
    Device(u64),
    Host(*mut u8),
    /// With others in one transfer, through the staging buffer.
    Packed,
}

struct Port {
    route: Route,
    bytes: usize,
    /// Of its copy, from the start of the temporaries.
    offset: usize,
}

pub(super) struct Binding<'a> {
    inputs: &'a [Input<'a>],
    /// The inputs, and then the outputs.
    ports: Vec<Port>,
    tables: usize,
    packed_inputs: Range<usize>,
    packed_outputs: Range<usize>,
    /// With the temporaries and the tables.
    pub arena_bytes: usize,
}

impl<'a> Binding<'a> {
    pub fn new(executable: &Executable, inputs: &'a [Input<'a>], outputs: &mut [Output<'_>]) -> Result<Self> {
        let (gpu, plan) = (&executable.gpu, &executable.plan);
        let (given, wanted) = ((inputs.len(), outputs.len()), (plan.inputs.len(), plan.outputs.len()));
        ensure!(given == wanted, InvalidArgument, "expected {wanted:?} inputs and outputs, not {given:?}");
        let mut ports = Vec::with_capacity(inputs.len() + outputs.len());
        for (input, ty) in inputs.iter().zip(&plan.inputs) {
            let route = match *input {
                Input::Host(bytes) => on_host(bytes.as_ptr().cast_mut(), bytes.len(), ty)?,
                Input::Device(buffer, offset) => on_device(gpu, buffer, offset, ty, &[])?,
            };
            ports.push(Port { route, bytes: ty.bytes(), offset: 0 });
        }
        for (output, ty) in outputs.iter_mut().zip(&plan.outputs) {
            let route = match output {
                Output::Host(bytes) => on_host(bytes.as_mut_ptr(), bytes.len(), ty)?,
                Output::Device(buffer, offset) => on_device(gpu, buffer, *offset, ty, &ports)?,
            };
            ports.push(Port { route, bytes: ty.bytes(), offset: 0 });
        }
        let (sources, targets) = ports.split_at_mut(inputs.len());
        let packed_inputs = pack(gpu, sources, plan.table_bytes > 0, plan.arena_bytes + plan.table_bytes);
        let packed_outputs = pack(gpu, targets, false, packed_inputs.end);
        let copied = ports.iter_mut().filter(|port| matches!(port.route, Route::Device(_) | Route::Host(_)));
        let arena_bytes = place(copied, packed_outputs.end);
        Ok(Self { inputs, ports, tables: plan.arena_bytes, packed_inputs, packed_outputs, arena_bytes })
    }

    pub fn staging_bytes(&self) -> usize {
        self.packed_outputs.end - self.tables
    }

    /// Of the inputs and then the outputs. Here and below, `base` is the address of the temporaries.
    pub fn addresses(&self, base: u64) -> Vec<u64> {
        let address = |port: &Port| match port.route {
            Route::InPlace(address) => address,
            _ => base + port.offset as u64,
        };
        self.ports.iter().map(address).collect()
    }

    /// Fills `staging`, and gives the copies that come before the kernels.
    pub fn uploads(&self, plan: &Plan, base: u64, staging: &mut [u8], with_tables: bool) -> Vec<(Transfer, usize)> {
        if with_tables && plan.table_bytes > 0 {
            plan.tables().for_each(|(offset, values)| staging[offset..][..values.len()].copy_from_slice(values));
        }
        let mut copies = Vec::new();
        for (port, input) in self.ports.iter().zip(self.inputs).filter(|(port, _)| port.bytes > 0) {
            let to = base + port.offset as u64;
            match (port.route, input) {
                (Route::Device(from), _) => copies.push((Transfer::Within { to, from }, port.bytes)),
                (Route::Host(from), _) => copies.push((Transfer::Upload { to, from }, port.bytes)),
                (Route::Packed, Input::Host(bytes)) => staging[self.staged(port)].copy_from_slice(bytes),
                _ => {}
            }
        }
        let packed = if with_tables { self.tables..self.packed_inputs.end } else { self.packed_inputs.clone() };
        if !packed.is_empty() {
            let from = staging[packed.start - self.tables..].as_ptr();
            copies.push((Transfer::Upload { to: base + packed.start as u64, from }, packed.len()));
        }
        copies
    }

    /// The copies that come after the kernels.
    pub fn downloads(&self, base: u64, staging: &mut [u8]) -> Vec<(Transfer, usize)> {
        let (mut copies, packed) = (Vec::new(), &self.packed_outputs);
        if !packed.is_empty() {
            let to = staging[packed.start - self.tables..].as_mut_ptr();
            copies.push((Transfer::Download { to, from: base + packed.start as u64 }, packed.len()));
        }
        for port in self.ports[self.inputs.len()..].iter().filter(|port| port.bytes > 0) {
            let from = base + port.offset as u64;
            match port.route {
                Route::Device(to) => copies.push((Transfer::Within { to, from }, port.bytes)),
                Route::Host(to) => copies.push((Transfer::Download { to, from }, port.bytes)),
                Route::InPlace(_) | Route::Packed => {}
            }
        }
        copies
    }

    /// Hands out the packed outputs, once they have arrived.
    pub fn unpack(&self, staging: &[u8], outputs: &mut [Output<'_>]) {
        for (port, output) in self.ports[self.inputs.len()..].iter().zip(outputs) {
            if let (Route::Packed, Output::Host(bytes)) = (port.route, output) {
                bytes.copy_from_slice(&staging[self.staged(port)]);
            }
        }
    }

    fn staged(&self, port: &Port) -> Range<usize> {
        port.offset - self.tables..port.offset - self.tables + port.bytes
    }
}

fn on_host(pointer: *mut u8, len: usize, ty: &TensorType) -> Result<Route> {
    ensure!(len == ty.bytes(), InvalidArgument, "{ty} has {} bytes, not {len}", ty.bytes());
    Ok(Route::Host(pointer))
}

/// It is copied if it overlaps any of `others`.
fn on_device(gpu: &Arc<Gpu>, buffer: &DeviceBuffer, offset: usize, ty: &TensorType, others: &[Port]) -> Result<Route> {
    let found = buffer.gpu();
    ensure!(Arc::ptr_eq(found, gpu), InvalidArgument, "a tensor is on {}, not {}", found.info().id(), gpu.info().id());
    let start = buffer.range(offset, ty.bytes())?;
    let end = start + ty.bytes() as u64;
    let overlaps =
        |other: &Port| matches!(other.route, Route::InPlace(its) if start < its + other.bytes as u64 && its < end);
    let is_usable = start.is_multiple_of(ACCESS_BYTES) && !others.iter().any(overlaps);
    Ok(if is_usable { Route::InPlace(start) } else { Route::Device(start) })
}

/// Puts the small host tensors side by side from `start`, unless one would travel alone. Returns their extent.
fn pack(gpu: &Gpu, ports: &mut [Port], has_company: bool, start: usize) -> Range<usize> {
    if ports.len() + usize::from(has_company) < 2 {
        return start..start;
    }
    let is_small = |pointer, bytes| bytes <= SMALL_PINNED || (bytes <= SMALL_PAGEABLE && !gpu.pinned.holds(pointer));
    let mut small = Vec::new();
    for port in ports.iter_mut().filter(|port| port.bytes > 0) {
        if matches!(port.route, Route::Host(pointer) if is_small(pointer, port.bytes)) {
            small.push(port);
        }
    }
    if small.len() + usize::from(has_company) < 2 {
        return start..start;
    }
    small.iter_mut().for_each(|port| port.route = Route::Packed);
    start..place(small.into_iter(), start)
}

/// Returns where they end.
fn place<'a>(ports: impl Iterator<Item = &'a mut Port>, start: usize) -> usize {
    ports.fold(start, |offset, port| {
        port.offset = offset;
        offset + port.bytes.next_multiple_of(ALIGNMENT)
    })
}
