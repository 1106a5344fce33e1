//! Runs a kernel with a fiber for each lane.
//!
//! Blocks run one after another. In a block, each wave runs alone until all its lanes are at a barrier, and in a
//! wave, each lane runs alone until it needs the others. A missing barrier therefore reads stale or poisoned data.

use std::ffi::c_void;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use corosensei::stack::{DefaultStack, Stack, StackPointer};
use corosensei::{Coroutine, CoroutineResult, Yielder};

use crate::crash::CrashReporter;
use crate::memory::{Memory, POISON};
use crate::module::{Launch, MAX_SHARED_BYTES};

const STACK_BYTES: usize = 256 << 10;
const MAX_WAVE: usize = 64;

type Resolve = unsafe extern "C" fn(*const *mut c_void);

/// `standin::Context` of the prelude.
#[repr(C)]
pub struct Context {
    pub thread: [u32; 3],
    pub block: [u32; 3],
    block_size: [u32; 3],
    grid_size: [u32; 3],
    lane: u32,
    wait: unsafe extern "C" fn(u32, Option<Resolve>, *mut c_void),
    claim_shared: unsafe extern "C" fn(*mut u8, usize),
}

/// Why a lane stopped: for a wave operation, or for a barrier if there is nothing to resolve.
#[derive(Clone, Copy)]
struct Wait {
    line: u32,
    resolve: Option<Resolve>,
    operands: *mut c_void,
}

/// Holding this lock is the right to run a kernel: modules have one context and one set of shared arrays.
static SPARE_STACKS: Mutex<Vec<LaneStack>> = Mutex::new(Vec::new());
static RUNNING_LANE: AtomicPtr<Yielder<(), Wait>> = AtomicPtr::new(ptr::null_mut());
/// The start and size of each shared array that the running block has declared.
static SHARED_ARRAYS: Mutex<Vec<(usize, usize)>> = Mutex::new(Vec::new());

unsafe extern "C" fn wait(line: u32, resolve: Option<Resolve>, operands: *mut c_void) {
    let lane = RUNNING_LANE.load(Relaxed);
    // SAFETY: only a running lane calls this, and its yielder lives as long as it does.
    unsafe { &*lane }.suspend(Wait { line, resolve, operands });
    RUNNING_LANE.store(lane, Relaxed);
}

unsafe extern "C" fn claim_shared(start: *mut u8, size: usize) {
    let mut arrays = SHARED_ARRAYS.lock().unwrap();
    if !arrays.contains(&(start as usize, size)) {
        arrays.push((start as usize, size));
        // SAFETY: the prelude passes a static variable's address and size.
        unsafe { start.write_bytes(POISON, size) };
    }
}

/// A stack with a staggered top: page-aligned tops would all fall in the same cache sets.
struct LaneStack {
    memory: DefaultStack,
    stagger: usize,
}

// SAFETY: it is `DefaultStack`, guard page included, less under 4 KiB at the top, in steps that keep its alignment.
unsafe impl Stack for LaneStack {
    fn base(&self) -> StackPointer {
        StackPointer::new(self.memory.base().get() - self.stagger).unwrap()
    }

    fn limit(&self) -> StackPointer {
        self.memory.limit()
    }
}

#[derive(Default)]
struct Lane {
    index: [u32; 3],
    /// Present from the lane's start to its end.
    fiber: Option<Coroutine<(), Wait, (), LaneStack>>,
    waiting: Option<Wait>,
    ended: bool,
}

impl Drop for Lane {
    fn drop(&mut self) {
        if let Some(fiber) = &mut self.fiber {
            // SAFETY: a lane's stack holds only kernel frames, which own nothing.
            unsafe { fiber.force_reset() };
        }
    }
}

struct Scheduler<'a> {
    launch: &'a Launch,
    arguments: *const *const c_void,
    stacks: &'a mut Vec<LaneStack>,
}

/// # Safety
/// The kernel's module must be loaded, and `arguments` must point to its arguments.
pub unsafe fn run(launch: &Launch, arguments: &[*const c_void], memory: &Memory) -> Result<(), String> {
    let mut stacks = SPARE_STACKS.lock().unwrap();
    let _reporter = CrashReporter::install(launch, memory);
    let mut scheduler = Scheduler { launch, arguments: arguments.as_ptr(), stacks: &mut stacks };
    let mut lanes: Vec<_> = indices(launch.block).map(|index| Lane { index, fiber: None, ..Lane::default() }).collect();
    let (block_size, grid_size) = (launch.block, launch.grid);
    indices(grid_size).try_for_each(|block| {
        let context = Context { thread: [0; 3], block, block_size, grid_size, lane: 0, wait, claim_shared };
        // SAFETY: the module is loaded, and we hold the lock.
        unsafe { launch.function.entry().context.write(context) };
        scheduler.run_block(&mut lanes).map_err(|what| format!("in block {block:?}, {what}"))
    })
}

fn indices([width, height, depth]: [u32; 3]) -> impl Iterator<Item = [u32; 3]> {
    (0..depth).flat_map(move |z| (0..height).flat_map(move |y| (0..width).map(move |x| [x, y, z])))
}

impl Scheduler<'_> {
    fn run_block(&mut self, lanes: &mut [Lane]) -> Result<(), String> {
        SHARED_ARRAYS.lock().unwrap().clear();
        lanes.iter_mut().for_each(|lane| lane.ended = false);
        while !lanes[0].ended {
            for wave in lanes.chunks_mut(self.launch.wave) {
                self.run_wave(wave)?;
            }
            let barrier = |lane: &Lane| lane.waiting.map(|wait| wait.line);
            if let Some(other) = lanes.iter().find(|lane| barrier(lane) != barrier(&lanes[0])) {
                return Err(format!("a barrier diverges: {}, but {}", lanes[0].position(), other.position()));
            }
            lanes.iter_mut().for_each(|lane| lane.waiting = None);
        }
        let shared: usize = SHARED_ARRAYS.lock().unwrap().iter().map(|(_, size)| size).sum();
        if shared > MAX_SHARED_BYTES {
            return Err(format!("{shared} bytes of shared memory are over the limit of {MAX_SHARED_BYTES}"));
        }
        Ok(())
    }

    /// Runs until each lane has ended or is at a barrier.
    fn run_wave(&mut self, wave: &mut [Lane]) -> Result<(), String> {
        loop {
            let mut operands = [ptr::null_mut(); MAX_WAVE];
            let mut operation = None;
            for (number, lane) in wave.iter_mut().enumerate() {
                if !lane.ended && lane.waiting.is_none() {
                    self.resume(lane, number);
                }
                let Some(wait @ Wait { resolve: Some(resolve), .. }) = lane.waiting else { continue };
                let (first, first_resolve) = *operation.get_or_insert((wait, resolve));
                if first.line != wait.line || !ptr::fn_addr_eq(first_resolve, resolve) {
                    return Err(format!("a wave diverges: {}, but others at line {}", lane.position(), first.line));
                }
                operands[number] = wait.operands;
                lane.waiting = None;
            }
            let Some((_, resolve)) = operation else { return Ok(()) };
            // SAFETY: each pointer is null, or is to the operands for this `resolve` on a suspended lane's stack.
            unsafe { resolve(operands.as_ptr()) };
        }
    }

    fn resume(&mut self, lane: &mut Lane, number: usize) {
        let (context, call) = (self.launch.function.entry().context, self.launch.function.entry().call);
        // SAFETY: `run` holds the lock, and its caller keeps the module loaded.
        unsafe { ((*context).thread, (*context).lane) = (lane.index, number as u32) };
        let fiber = lane.fiber.get_or_insert_with(|| {
            let stack = self.stacks.pop().unwrap_or_else(|| LaneStack {
                memory: DefaultStack::new(STACK_BYTES).expect("no memory for a lane's stack"),
                stagger: number * 576 % 4096,
            });
            let arguments = self.arguments;
            Coroutine::with_stack(stack, move |yielder, ()| {
                RUNNING_LANE.store(ptr::from_ref(yielder).cast_mut(), Relaxed);
                // SAFETY: `run`'s caller vouches for the arguments.
                unsafe { call(arguments) }
            })
        });
        match fiber.resume(()) {
            CoroutineResult::Yield(wait) => lane.waiting = Some(wait),
            CoroutineResult::Return(()) => {
                lane.ended = true;
                self.stacks.extend(lane.fiber.take().map(Coroutine::into_stack));
            }
        }
    }
}

impl Lane {
    fn position(&self) -> String {
        match self.waiting {
            Some(wait) => format!("thread {:?} waits at line {}", self.index, wait.line),
            None => format!("thread {:?} has ended", self.index),
        }
    }
}
