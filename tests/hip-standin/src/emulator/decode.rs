//! Sorts instructions by what they do.

use super::Result;
use super::access::Access;
use super::alu::{self, Alu};
use super::matrix::Matrix;
use super::syntax::{Operand, Syntax};
use super::wave::{EXEC, Queue, VCC, Wave};
use crate::settings::Target;

pub enum Action {
    Nothing,
    Compute(Vec<Alu>),
    Multiply(Box<Matrix>),
    Access(Access),
    /// A move between lanes: the destination, and two sources.
    Shuffle(Shuffle, [Operand; 3]),
    /// Until each queue holds at most so many.
    Wait(Vec<(Queue, u32)>),
    WriteBack,
    /// Of the wave's own cache, and of all that are nearer than L2.
    Invalidate {
        own: bool,
        to_l2: bool,
    },
    /// By so many bytes from the next instruction.
    Branch(fn(&Wave) -> bool, isize),
    /// Saves the next instruction's address in scalar registers, goes to the one in others, or both.
    Jump {
        save: Option<Operand>,
        to: Option<Operand>,
    },
    Barrier,
    End,
}

#[derive(Clone, Copy)]
pub enum Shuffle {
    ReadFirstLane,
    ReadLane,
    WriteLane,
    /// `ds_bpermute_b32`, with its offset.
    Gather(u32),
}

/// What only affects timing, or is modelled elsewhere. Hazards between instructions are left to the compiler.
const HINTS: [&str; 12] = [
    "s_nop",
    "s_clause",
    "s_delay_alu",
    "s_wait_alu",
    "s_waitcnt_depctr",
    "s_wait_samplecnt",
    "s_wait_bvhcnt",
    "s_sendmsg",
    "s_inst_prefetch",
    "s_set_inst_prefetch_distance",
    "s_barrier_signal",
    "global_wb",
];

pub fn decode(text: &str, target: &Target) -> Result<Action> {
    if let Some((first, second)) = text.split_once(" :: ") {
        let mut parts = alu::decode_vector(&Syntax::parse(first), target)?;
        parts.extend(alu::decode_vector(&Syntax::parse(second), target)?);
        return Ok(Action::Compute(parts));
    }
    let syntax = Syntax::parse(text);
    let operand = |index| syntax.operand(index);
    let count = |index| operand(index)?.integer().map(|count| count as u32);
    let branch = |taken| Ok::<_, String>(Action::Branch(taken, 4 * isize::from(count(0)? as i16)));
    let shuffle = |shuffle, last| Ok::<_, String>(Action::Shuffle(shuffle, [operand(0)?, operand(1)?, operand(last)?]));
    let has = |key| syntax.modifier(key).is_some();
    Ok(match syntax.name {
        name if HINTS.contains(&name) => Action::Nothing,
        "s_endpgm" => Action::End,
        "s_barrier" | "s_barrier_wait" => Action::Barrier,

        "s_branch" => branch(|_| true)?,
        "s_cbranch_scc0" => branch(|wave| !wave.condition)?,
        "s_cbranch_scc1" => branch(|wave| wave.condition)?,
        "s_cbranch_vccz" => branch(|wave| wave.mask(VCC) == 0)?,
        "s_cbranch_vccnz" => branch(|wave| wave.mask(VCC) != 0)?,
        "s_cbranch_execz" => branch(|wave| wave.mask(EXEC) == 0)?,
        "s_cbranch_execnz" => branch(|wave| wave.mask(EXEC) != 0)?,
        "s_getpc_b64" => Action::Jump { save: Some(operand(0)?), to: None },
        "s_setpc_b64" => Action::Jump { save: None, to: Some(operand(0)?) },
        "s_swappc_b64" => Action::Jump { save: Some(operand(0)?), to: Some(operand(1)?) },

        "s_waitcnt" => {
            syntax.allow("vmcnt lgkmcnt expcnt")?;
            let counters = [(Queue::Loads, "vmcnt"), (Queue::Shared, "lgkmcnt"), (Queue::Constants, "lgkmcnt")];
            Action::Wait(
                counters.iter().filter_map(|&(queue, key)| Some((queue, syntax.number(key)? as u32))).collect(),
            )
        }
        "s_waitcnt_vscnt" => Action::Wait(vec![(Queue::Stores, count(1)?)]),
        "s_wait_loadcnt" => Action::Wait(vec![(Queue::Loads, count(0)?)]),
        "s_wait_storecnt" => Action::Wait(vec![(Queue::Stores, count(0)?)]),
        "s_wait_dscnt" => Action::Wait(vec![(Queue::Shared, count(0)?)]),
        "s_wait_kmcnt" => Action::Wait(vec![(Queue::Constants, count(0)?)]),
        "s_wait_loadcnt_dscnt" => Action::Wait(vec![(Queue::Loads, count(0)? >> 8), (Queue::Shared, count(0)? % 64)]),
        "s_wait_storecnt_dscnt" => Action::Wait(vec![(Queue::Stores, count(0)? >> 8), (Queue::Shared, count(0)? % 64)]),

        "buffer_wbl2" => Action::WriteBack,
        "buffer_wbinvl1" | "buffer_wbinvl1_vol" => Action::Invalidate { own: true, to_l2: true },
        "buffer_inv" => Action::Invalidate { own: true, to_l2: has("sc1") },
        "buffer_gl0_inv" => Action::Invalidate { own: true, to_l2: false },
        "buffer_gl1_inv" => Action::Invalidate { own: false, to_l2: true },
        "global_inv" => Action::Invalidate {
            own: has("scope"),
            to_l2: matches!(syntax.modifier("scope"), Some("SCOPE_DEV" | "SCOPE_SYS")),
        },

        "v_readfirstlane_b32" => shuffle(Shuffle::ReadFirstLane, 1)?,
        "v_readlane_b32" => shuffle(Shuffle::ReadLane, 2)?,
        "v_writelane_b32" => shuffle(Shuffle::WriteLane, 2)?,
        "ds_bpermute_b32" => shuffle(Shuffle::Gather(syntax.number("offset").unwrap_or(0) as u32), 2)?,

        name if name.starts_with("v_mfma") || name.starts_with("v_wmma") => {
            Action::Multiply(Box::new(Matrix::decode(&syntax, target)?))
        }
        name if name.starts_with("v_") => Action::Compute(alu::decode_vector(&syntax, target)?),
        name if name.starts_with("s_") && !name.starts_with("s_load") => Action::Compute(alu::decode_scalar(&syntax)?),
        _ => Action::Access(Access::decode(&syntax, target)?),
    })
}
