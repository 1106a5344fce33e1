//! A wave's registers, and which of them a load has yet to fill.

use super::Result;
use super::syntax::{Operand, Place};
use crate::settings::Target;

pub const MAX_LANES: usize = 64;
pub const VCC: usize = 106;
pub const TEMPORARIES: usize = 108;
pub const M0: usize = 124;
pub const EXEC: usize = 126;
const SCALARS: usize = 128;
/// CDNA's `a0` is our vector register 256.
pub const ACCUMULATORS: usize = 256;
const VECTORS: usize = 512;

/// The queues in which a wave's memory instructions wait. Each finishes in order, apart from `Constants`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    Loads,
    /// Before gfx10, stores are in the queue of the loads.
    Stores,
    Shared,
    Constants,
}

impl Queue {
    pub fn of_stores(target: &Target) -> Self {
        if target.generation >= 10 { Self::Stores } else { Self::Loads }
    }
}

/// An instruction's place in its queue.
#[derive(Clone, Copy)]
pub struct Ticket(Queue, u32);

const LONG_DONE: Ticket = Ticket(Queue::Loads, 0);

pub struct Wave {
    pub lanes: usize,
    /// An address in the code object.
    pub next: usize,
    pub condition: bool,
    pub scalars: [u32; SCALARS],
    pub vectors: Vec<[u32; MAX_LANES]>,
    /// Each lane's scratch memory, one after another.
    pub private: Vec<u8>,
    pub last_shared_store: Ticket,
    issued: [u32; 4],
    finished: [u32; 4],
    /// The last load into each scalar, and then each vector register.
    loads: Vec<Ticket>,
}

impl Wave {
    /// Everything in it starts as ones.
    pub fn new(lanes: usize, entry: usize, private_bytes: usize) -> Self {
        Self {
            lanes,
            next: entry,
            condition: false,
            scalars: [u32::MAX; SCALARS],
            vectors: vec![[u32::MAX; MAX_LANES]; VECTORS],
            private: vec![u8::MAX; lanes * private_bytes],
            last_shared_store: LONG_DONE,
            issued: [0; 4],
            finished: [0; 4],
            loads: vec![LONG_DONE; SCALARS + VECTORS],
        }
    }

    /// One or two scalar registers.
    pub fn scalar(&self, first: usize, words: usize) -> u64 {
        u64::from(self.scalars[first]) | if words > 1 { u64::from(self.scalars[first + 1]) << 32 } else { 0 }
    }

    pub fn set_scalar(&mut self, first: usize, words: usize, value: u64) {
        self.scalars[first..][..words].copy_from_slice(&[value as u32, (value >> 32) as u32][..words]);
    }

    /// A bit for each lane, from [`EXEC`] or [`VCC`].
    pub fn mask(&self, register: usize) -> u64 {
        self.scalar(register, self.lanes / 32)
    }

    pub fn active_lanes(&self) -> impl Iterator<Item = usize> + use<> {
        let active = self.mask(EXEC);
        (0..self.lanes).filter(move |lane| active >> lane & 1 == 1)
    }

    pub fn issue(&mut self, queue: Queue) -> Ticket {
        self.issued[queue as usize] += 1;
        Ticket(queue, self.issued[queue as usize])
    }

    /// Waits until at most `left` instructions are in the queue.
    pub fn wait(&mut self, queue: Queue, left: u32) {
        if left == 0 || queue != Queue::Constants {
            let finished = &mut self.finished[queue as usize];
            *finished = self.issued[queue as usize].saturating_sub(left).max(*finished);
        }
    }

    pub fn has_finished(&self, Ticket(queue, number): Ticket) -> bool {
        number <= self.finished[queue as usize]
    }

    /// Notes that a load fills `operand`. It may follow an unfinished load of the same queue, which it cannot pass.
    pub fn expect(&mut self, operand: &Operand, ticket: Ticket) -> Result {
        for register in registers(operand) {
            let earlier = std::mem::replace(&mut self.loads[register], ticket);
            if earlier.0 != ticket.0 && !self.has_finished(earlier) {
                return Err(unfinished(register));
            }
        }
        Ok(())
    }

    /// Fails if a load into `operand` has not been waited for.
    pub fn check_ready(&self, operand: &Operand) -> Result {
        let pending = registers(operand).find(|&register| !self.has_finished(self.loads[register]));
        pending.map_or(Ok(()), |register| Err(unfinished(register)))
    }
}

/// Positions in `Wave::loads`.
fn registers(operand: &Operand) -> std::ops::Range<usize> {
    match operand.place {
        Place::Scalar(first) => first..first + operand.words,
        Place::Vector(first) => SCALARS + first..SCALARS + first + operand.words,
        _ => 0..0,
    }
}

fn unfinished(register: usize) -> String {
    let name = register.checked_sub(SCALARS).map_or_else(|| format!("s{register}"), |number| format!("v{number}"));
    format!("it uses {name} before the wait for its load")
}
