//! Loads, stores and atomics, each checked for bounds, alignment and races.

use std::ops::Range;

use super::Result;
use super::profile::bank_cycles;
use super::races::{Exchange, SharedMemory};
use super::syntax::{Field, Operand, Place, Syntax};
use super::wave::{MAX_LANES, Queue, Wave};
use crate::memory::Memory;
use crate::settings::Target;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Space {
    Global,
    /// Global memory, read once for the whole wave.
    Constant,
    Shared,
    Private,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Load,
    Store,
    Add,
}

pub struct Access {
    space: Space,
    verb: Verb,
    queue: Queue,
    bytes: usize,
    is_signed: bool,
    /// The half of the register that a `d16` form uses.
    half: Option<Field>,
    /// They add up to the address.
    address: Vec<Operand>,
    /// The registers and the offset of each of the one or two things moved.
    parts: Vec<(Operand, i64)>,
    /// Where an atomic puts the old value.
    returned: Option<Operand>,
}

impl Access {
    pub fn decode(syntax: &Syntax, target: &Target) -> Result<Self> {
        syntax.allow("offset offset0 offset1 offen glc slc dlc sc0 sc1 nt th scope")?;
        let words: Vec<_> = syntax.name.split('_').collect();
        let has = |word: &str| words.contains(&word);
        let space = match words[0] {
            "global" | "flat" => Space::Global,
            "s" => Space::Constant,
            "ds" => Space::Shared,
            _ => Space::Private,
        };
        let verb = match words[1..] {
            [verb, ..] if verb.starts_with("load") || verb.starts_with("read") => Verb::Load,
            [verb, ..] if verb.starts_with("store") || verb.starts_with("write") => Verb::Store,
            ["atomic", "add"] | ["atomic", "add", "u32"] if space == Space::Global => Verb::Add,
            _ => return Err("its name is unknown".into()),
        };
        let size = words[2..].iter().find_map(|word| size_of_type(word));
        let (bytes, is_signed) = size.or((verb == Verb::Add).then_some((4, false))).ok_or("its type is unknown")?;
        let queue = match space {
            Space::Constant => Queue::Constants,
            Space::Shared => Queue::Shared,
            _ => Queue::Loads,
        };

        let mut operands = syntax.operands.clone();
        let returns = ["glc", "sc0", "th"].iter().any(|key| syntax.modifier(key).is_some());
        let returned = (verb == Verb::Add && returns).then(|| operands.remove(0));
        let is_store = queue == Queue::Loads && verb != Verb::Load && returned.is_none();
        let data = operands.remove(usize::from(verb != Verb::Load && words[0] != "buffer"));
        let mut parts = vec![(data, syntax.number("offset").unwrap_or(0))];
        if words[1].contains('2') || has("2addr") {
            let step = bytes as i64 * if words[1].ends_with("st64") || has("stride64") { 64 } else { 1 };
            let first = Operand { words: bytes / 4, ..data };
            let second = match data.place {
                Place::Vector(register) if verb == Verb::Load => {
                    Operand::at(Place::Vector(register + first.words), first.words)
                }
                _ => operands.remove(1),
            };
            let offset = |key| step * syntax.number(key).unwrap_or(0);
            parts = vec![(first, offset("offset0")), (second, offset("offset1"))];
        }
        // Only scratch memory is reached through a buffer, and its descriptor says nothing that we need.
        if words[0] == "buffer" && (operands.remove(1).words != 4 || operands[1].integer() != Ok(0)) {
            return Err("the buffer is not plain scratch memory".into());
        }
        let queue = if is_store { Queue::of_stores(target) } else { queue };
        let half = has("d16").then(|| Field::half(has("hi")));
        Ok(Self { space, verb, queue, bytes, is_signed, half, address: operands, parts, returned })
    }

    /// Returns the cycles that shared memory takes over it, if `memories` counts them.
    pub fn execute(&self, number: usize, wave: &mut Wave, memories: &mut Memories) -> Result<u64> {
        let sources = self.parts.iter().map(|(data, _)| data).filter(|_| self.verb != Verb::Load);
        self.address.iter().chain(sources).try_for_each(|operand| wave.check_ready(operand))?;
        let ticket = wave.issue(self.queue);
        match (self.space, self.verb) {
            (Space::Global, Verb::Store) => memories.exchange.start_store(number, ticket),
            (Space::Global, Verb::Add) => memories.exchange.atomic(number, ticket),
            (Space::Shared, Verb::Store) => wave.last_shared_store = ticket,
            _ => {}
        }
        let (bases, mut cycles) = (self.addresses(wave), 0);
        for (data, offset) in &self.parts {
            let addresses = bases.map(|base| {
                let address = base.wrapping_add_signed(*offset);
                (if matches!(self.space, Space::Shared | Space::Private) { address as u32 as u64 } else { address })
                    as usize
            });
            if self.space == Space::Constant {
                self.transfer(number, wave, 0, data, memories, addresses[0])?;
            } else {
                for lane in wave.active_lanes() {
                    let done = self.transfer(number, wave, lane, data, memories, addresses[lane]);
                    done.map_err(|why| format!("lane {lane}: {why}"))?;
                }
            }
            if self.space == Space::Shared && memories.counts_cycles {
                cycles += bank_cycles(wave, &addresses, self.bytes, self.verb == Verb::Load);
            }
            if let Some(filled) = self.returned.as_ref().or((self.verb == Verb::Load).then_some(data)) {
                wave.expect(filled, ticket)?;
            }
        }
        Ok(cycles)
    }

    fn addresses(&self, wave: &Wave) -> [u64; MAX_LANES] {
        let mut sums = [0_u64; MAX_LANES];
        for operand in &self.address {
            for (lane, sum) in sums[..wave.lanes].iter_mut().enumerate() {
                *sum = sum.wrapping_add(match operand.place {
                    Place::Scalar(first) => wave.scalar(first, operand.words),
                    Place::Vector(first) => {
                        (0..operand.words).map(|word| u64::from(wave.vectors[first + word][lane]) << (32 * word)).sum()
                    }
                    _ => operand.integer().unwrap_or(0) as u64,
                });
            }
        }
        sums
    }

    fn transfer(
        &self,
        number: usize,
        wave: &mut Wave,
        lane: usize,
        data: &Operand,
        memories: &mut Memories,
        address: usize,
    ) -> Result {
        let alignment = if self.space == Space::Shared { self.bytes.next_power_of_two() } else { self.bytes.min(4) };
        if !address.is_multiple_of(alignment) {
            return Err(format!("{address:#x} is not aligned to {alignment} bytes"));
        }
        let (range, writes) = (address..address.saturating_add(self.bytes), self.verb != Verb::Load);
        let outside = |memory: &str| format!("{address:#x} is outside {memory} memory");
        let bytes = match self.space {
            Space::Shared if range.end > memories.shared.bytes.len() => return Err(outside("shared")),
            Space::Shared => memories.shared.note(range.clone(), writes).map(|()| &mut memories.shared.bytes[range])?,
            Space::Private => {
                let each = wave.private.len() / wave.lanes;
                wave.private[lane * each..][..each].get_mut(range).ok_or_else(|| outside("scratch"))?
            }
            Space::Global | Space::Constant => {
                match self.verb {
                    Verb::Load => memories.exchange.check_read(number, range.clone())?,
                    Verb::Store => memories.exchange.note_write(range.clone()),
                    Verb::Add => {}
                }
                let mut read_only = memories.read_only.iter().filter(|_| !writes);
                if let Some(known) = read_only.find(|known| contains(&address_range(known), &range)) {
                    let bytes = &known[address - known.as_ptr() as usize..][..self.bytes];
                    self.load(&mut wave.scalars, &mut wave.vectors, lane, data, bytes);
                    return Ok(());
                }
                memories.device(range)?
            }
        };
        match (self.verb, data.place) {
            (Verb::Load, _) => self.load(&mut wave.scalars, &mut wave.vectors, lane, data, bytes),
            (Verb::Store, Place::Vector(first)) => {
                for (register, piece) in wave.vectors[first..].iter().zip(bytes.chunks_mut(4)) {
                    let word = register[lane] >> self.half.map_or(0, |half| half.shift);
                    piece.copy_from_slice(&word.to_le_bytes()[..piece.len()]);
                }
            }
            (Verb::Add, Place::Vector(register)) => {
                let old = self.word(bytes);
                bytes.copy_from_slice(&old.wrapping_add(wave.vectors[register][lane]).to_le_bytes());
                if let Some(Operand { place: Place::Vector(register), .. }) = self.returned {
                    wave.vectors[register][lane] = old;
                }
            }
            _ => return Err("the data is not in vector registers".into()),
        }
        Ok(())
    }

    fn word(&self, piece: &[u8]) -> u32 {
        match *piece {
            [a] if self.is_signed => a as i8 as u32,
            [a] => a.into(),
            [a, b] if self.is_signed => i16::from_le_bytes([a, b]) as u32,
            [a, b] => u16::from_le_bytes([a, b]).into(),
            _ => u32::from_le_bytes([piece[0], piece[1], piece[2], piece[3]]),
        }
    }

    fn load(&self, scalars: &mut [u32], vectors: &mut [[u32; MAX_LANES]], lane: usize, data: &Operand, bytes: &[u8]) {
        for (index, piece) in bytes.chunks(4).enumerate() {
            let register = match data.place {
                Place::Scalar(first) => &mut scalars[first + index],
                Place::Vector(first) => &mut vectors[first + index][lane],
                _ => return,
            };
            let word = self.word(piece);
            *register = self.half.map_or(word, |half| *register & !half.mask() | word << half.shift & half.mask());
        }
    }
}

/// The bytes and the signedness of a type such as `dwordx4`, `sbyte`, `b128` or `i16`.
fn size_of_type(word: &str) -> Option<(usize, bool)> {
    let bytes = match word {
        "byte" | "ubyte" | "sbyte" => 1,
        "short" | "ushort" | "sshort" => 2,
        "dword" => 4,
        _ if word.starts_with("dwordx") => 4 * word[6..].parse::<usize>().ok()?,
        _ => word.strip_prefix(['b', 'u', 'i'])?.parse::<usize>().ok()? / 8,
    };
    Some((bytes, ["sbyte", "sshort", "i8", "i16"].contains(&word)))
}

fn address_range(bytes: &[u8]) -> Range<usize> {
    bytes.as_ptr() as usize..bytes.as_ptr() as usize + bytes.len()
}

fn contains(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

/// Everything that a block can reach.
pub struct Memories<'a> {
    pub allocations: &'a Memory,
    /// The arguments, the dispatch packet and the code object.
    pub read_only: [&'a [u8]; 3],
    pub shared: SharedMemory,
    pub exchange: Exchange,
    pub counts_cycles: bool,
    /// The allocation that was used last.
    pub recent: Range<usize>,
}

impl Memories<'_> {
    fn device(&mut self, range: Range<usize>) -> Result<&mut [u8]> {
        if !contains(&self.recent, &range) {
            let found = self.allocations.extent(range.start).filter(|extent| contains(extent, &range));
            let outside = || format!("{} bytes at {} do not fit", range.len(), self.allocations.describe(range.start));
            self.recent = found.ok_or_else(outside)?;
        }
        // SAFETY: the range lies in a live allocation, and nothing else uses device memory while a kernel runs.
        Ok(unsafe { std::slice::from_raw_parts_mut(range.start as *mut u8, range.len()) })
    }
}
