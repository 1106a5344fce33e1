//! Starts a launch's waves as the hardware does, and steps through their instructions.

use super::access::Memories;
use super::alu::Workspace;
use super::decode::{Action, Shuffle};
use super::object::{Instruction, Kernel};
use super::profile::Profile;
use super::races::{Exchange, SharedMemory};
use super::syntax::{Operand, Place};
use super::wave::{EXEC, Queue, TEMPORARIES, Wave};
use super::{Dispatch, Result};
use crate::memory::Memory;
use crate::settings::SETTINGS;

/// No test's wave runs for this long between barriers.
const MOST_INSTRUCTIONS: usize = 1 << 27;

struct Machine<'a> {
    kernel: &'a Kernel,
    launch: &'a Dispatch<'a>,
    memories: Memories<'a>,
    workspace: Workspace,
    profile: Option<Profile<'a>>,
}

pub fn run(kernel: &Kernel, launch: &Dispatch, allocations: &Memory) -> Result {
    let target = &kernel.object.target;
    if launch.block[1..] != [1, 1] || kernel.lanes != target.wave() {
        return Err("only blocks of one dimension, and waves of the usual width, are modelled".into());
    }
    let (arguments, packet) = (argument_segment(kernel, launch), dispatch_packet(launch));
    let profile = SETTINGS.profile.is_some().then(Profile::default);
    let memories = Memories {
        allocations,
        read_only: [&arguments, &packet, &kernel.object.image],
        shared: SharedMemory::new(0),
        exchange: Exchange::new(target.has_several_l2_caches(), target.generation >= 10),
        counts_cycles: profile.is_some(),
        recent: 0..0,
    };
    // A profile takes the blocks of the first tile, which are several if k is split.
    let [across, down, deep] = if profile.is_some() { [1, launch.grid[1], 1] } else { launch.grid };
    let mut machine = Machine { kernel, launch, memories, workspace: Workspace::new(), profile };
    for index in 0..across * down * deep {
        let block = [index % across, index / across % down, index / across / down];
        machine.run_block(block).map_err(|why| format!("block {block:?}, {why}"))?;
    }
    machine.profile.map_or(Ok(()), |profile| profile.write(kernel, launch).map_err(|error| error.to_string()))
}

fn argument_segment(kernel: &Kernel, launch: &Dispatch) -> Vec<u8> {
    // The compiler may widen a load past the last argument, up to its alignment.
    let mut segment = vec![0; kernel.argument_bytes.next_multiple_of(64)];
    for (index, argument) in kernel.arguments.iter().enumerate() {
        let bytes: Vec<u8> = match argument.hidden.as_deref().map(|name| name.rsplit_once('_').unwrap_or_default()) {
            None => launch.arguments[index].clone(),
            Some((what, axis)) => match (what, "xyz".find(axis)) {
                ("block_count", Some(axis)) => launch.grid[axis].to_le_bytes().into(),
                ("group_size", Some(axis)) => launch.block[axis].to_le_bytes().into(),
                _ => continue,
            },
        };
        segment[argument.offset..][..argument.bytes].copy_from_slice(&bytes[..argument.bytes]);
    }
    segment
}

/// HSA's, in which the grid counts threads.
fn dispatch_packet(launch: &Dispatch) -> Vec<u8> {
    let mut packet = vec![0; 64];
    for (axis, (&threads, blocks)) in launch.block.iter().zip(launch.grid).enumerate() {
        packet[4 + 2 * axis..][..2].copy_from_slice(&(threads as u16).to_le_bytes());
        packet[12 + 4 * axis..][..4].copy_from_slice(&(threads * blocks).to_le_bytes());
    }
    packet
}

impl<'a> Machine<'a> {
    fn start_wave(&self, block: [u32; 3], first_thread: usize) -> Wave {
        let Kernel { lanes, entry, private_bytes, properties, resources, .. } = *self.kernel;
        let mut wave = Wave::new(lanes, entry, private_bytes);
        let [arguments, packet, _] = self.memories.read_only.map(|bytes| bytes.as_ptr() as u64);
        // The scratch buffer, the packet, the queue, the arguments, the dispatch's id, and two more for scratch.
        let offered = [(4, 0), (2, packet), (2, 0), (2, arguments), (2, 0), (2, 0), (1, 0)];
        let mut register = 0;
        for (_, (words, value)) in offered.into_iter().enumerate().filter(|(bit, _)| properties >> bit & 1 == 1) {
            wave.set_scalar(register, usize::min(words, 2), value);
            register += words;
        }
        if self.kernel.object.target.generation >= 12 {
            (wave.scalars[TEMPORARIES + 9], wave.scalars[TEMPORARIES + 7]) = (block[0], block[2] << 16 | block[1]);
        } else {
            let wanted = (0..3).filter(|axis| resources >> (7 + axis) & 1 == 1);
            wanted
                .zip(resources as usize >> 1 & 31..)
                .for_each(|(axis, register)| wave.scalars[register] = block[axis]);
        }
        wave.vectors[0] = std::array::from_fn(|lane| (first_thread + lane) as u32);
        let threads = (self.launch.block[0] as usize - first_thread).min(lanes);
        wave.set_scalar(EXEC, 2, u64::MAX >> (64 - threads));
        wave
    }

    fn run_block(&mut self, block: [u32; 3]) -> Result {
        self.memories.shared = SharedMemory::new(self.kernel.shared_bytes);
        self.memories.exchange.start_block();
        let first_threads = (0..self.launch.block[0] as usize).step_by(self.kernel.lanes);
        let mut waves: Vec<_> = first_threads.map(|first| Some(self.start_wave(block, first))).collect();
        while waves.iter().any(Option::is_some) {
            for (number, slot) in waves.iter_mut().enumerate() {
                let Some(wave) = slot else { continue };
                self.memories.shared.start_turn();
                if let Action::End = self.run_to_barrier(number, wave).map_err(|why| format!("wave {number}, {why}"))? {
                    *slot = None;
                }
            }
            self.memories.shared.pass_barrier();
        }
        Ok(())
    }

    /// Returns the barrier, or the end.
    fn run_to_barrier(&mut self, number: usize, wave: &mut Wave) -> Result<&'a Action> {
        for _ in 0..MOST_INSTRUCTIONS {
            let address = wave.next;
            let instruction =
                self.kernel.object.instruction(address).ok_or_else(|| format!("{address:#x} is not code"))?;
            wave.next += instruction.bytes;
            let action = self.step(number, wave, instruction);
            let action = action.map_err(|why| format!("{address:#x} `{}`: {why}", instruction.text))?;
            if matches!(action, Action::Barrier | Action::End) {
                return Ok(action);
            }
        }
        Err("it does not end".into())
    }

    fn step(&mut self, number: usize, wave: &mut Wave, instruction: &'a Instruction) -> Result<&'a Action> {
        let object = &self.kernel.object;
        let (action, mut shared_cycles) = (instruction.action(&object.target)?, 0);
        match action {
            Action::Nothing | Action::End => {}
            Action::Compute(parts) => self.workspace.execute(parts, wave)?,
            Action::Multiply(matrix) => matrix.execute(wave)?,
            Action::Access(access) => shared_cycles = access.execute(number, wave, &mut self.memories)?,
            &Action::Shuffle(kind, operands) => shared_cycles = shuffle(kind, operands, wave)?,
            Action::Wait(counts) => {
                counts.iter().for_each(|&(queue, left)| wave.wait(queue, left));
                self.memories.exchange.update(number, wave);
            }
            Action::WriteBack => {
                self.memories.exchange.write_back(number, wave.issue(Queue::of_stores(&object.target)))
            }
            &Action::Invalidate { own, to_l2 } => self.memories.exchange.invalidate(number, own, to_l2),
            &Action::Branch(taken, bytes) if taken(wave) => wave.next = wave.next.wrapping_add_signed(bytes),
            Action::Branch(..) => {}
            Action::Jump { save, to } => {
                let (image, next) = (object.image.as_ptr() as usize, wave.next);
                if let Some(to @ Operand { place: Place::Scalar(register), .. }) = to {
                    wave.check_ready(to)?;
                    wave.next = (wave.scalar(*register, 2) as usize).wrapping_sub(image);
                }
                if let Some(Operand { place: Place::Scalar(register), .. }) = save {
                    wave.set_scalar(*register, 2, (image + next) as u64);
                }
            }
            Action::Barrier if wave.has_finished(wave.last_shared_store) => {}
            Action::Barrier => return Err("a store to shared memory has not been waited for".into()),
        }
        if let Some(profile) = &mut self.profile {
            profile.count(instruction, shared_cycles);
        }
        Ok(action)
    }
}

/// Returns the cycles that shared memory takes over it.
fn shuffle(kind: Shuffle, [destination, first, second]: [Operand; 3], wave: &mut Wave) -> Result<u64> {
    [first, second].iter().try_for_each(|source| wave.check_ready(source))?;
    let value = |wave: &Wave, operand: Operand, lane: usize| match operand.place {
        Place::Vector(register) => Ok(wave.vectors[register][lane % wave.lanes]),
        Place::Scalar(register) => Ok(wave.scalars[register]),
        _ => operand.integer().map(|value| value as u32),
    };
    match (kind, destination.place) {
        (Shuffle::ReadFirstLane, Place::Scalar(register)) => {
            wave.scalars[register] = value(wave, first, wave.active_lanes().next().unwrap_or(0))?;
        }
        (Shuffle::ReadLane, Place::Scalar(register)) => {
            wave.scalars[register] = value(wave, first, value(wave, second, 0)? as usize)?;
        }
        (Shuffle::WriteLane, Place::Vector(register)) => {
            let lane = value(wave, second, 0)? as usize % wave.lanes;
            wave.vectors[register][lane] = value(wave, first, 0)?;
        }
        (Shuffle::Gather(offset), Place::Vector(register)) => {
            let mut gathered = wave.vectors[register];
            for lane in wave.active_lanes() {
                let from = value(wave, first, lane)?.wrapping_add(offset) as usize / 4 % wave.lanes;
                gathered[lane] = if wave.mask(EXEC) >> from & 1 == 1 { value(wave, second, from)? } else { 0 };
            }
            wave.vectors[register] = gathered;
            let ticket = wave.issue(Queue::Shared);
            return wave.expect(&destination, ticket).map(|()| wave.lanes as u64 / 32);
        }
        _ => return Err("its destination is of the wrong kind".into()),
    }
    Ok(0)
}
