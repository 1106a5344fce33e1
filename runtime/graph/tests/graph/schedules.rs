//! Views, in-place concatenation and the memory plan.

use megenginelite_graph::op::ReduceMode;
use megenginelite_graph::schedule::{Buffer, Layout, Loop, Moving};
use megenginelite_graph::{Mode, Op, Schedule};

use crate::{graph, noise};

#[test]
fn producers_write_straight_into_a_concatenation() {
    let schedule = Schedule::new(&graph(&[noise(&[4, 6], 0), noise(&[3, 5], 1)], |b, x| {
        let halves = b.split(x[0], 1, &[3, 3])?;
        let parts = [b.matmul(halves[0], x[1])?, b.unary(Mode::Exp, halves[1])?];
        b.concat(&parts, 1)
    }));
    let outputs: Vec<_> =
        schedule.steps.iter().map(|step| (step.output.layout.offset, step.output.layout.row_stride())).collect();
    assert_eq!(outputs, [(0, Some(8)), (5, Some(8))]);
    assert_eq!(schedule.plan_memory().unwrap().arena_bytes, 0);
}

#[test]
fn a_long_chain_needs_two_buffers() {
    let schedule = Schedule::new(&graph(&[noise(&[16, 64], 0)], |b, x| {
        let last = (0..50).try_fold(x[0], |y, _| b.softmax(y, 1, false))?;
        b.reduce(ReduceMode::Sum, last, &[0])
    }));
    assert_eq!(schedule.plan_memory().unwrap().arena_bytes, 2 * 16 * 64 * 4);
}

#[test]
fn a_loop_keeps_all_that_it_touches() {
    let mut schedule =
        Schedule::new(&graph(&[noise(&[16, 64], 0)], |b, x| (0..10).try_fold(x[0], |y, _| b.softmax(y, 1, false))));
    schedule.loops.push(Loop { steps: 2..6, trips: 3 });
    assert_eq!(schedule.plan_memory().unwrap().arena_bytes, 5 * 16 * 64 * 4);
}

#[test]
fn buffers_that_are_alive_together_never_overlap() {
    const COUNT: usize = 4000;
    let mut schedule = Schedule::new(&graph(&[noise(&[1], 0)], |_, x| Ok(x[0])));
    let bytes = |buffer: usize| 1 + buffer * 7919 % 3000;
    schedule.buffers = (0..COUNT).map(|buffer| Buffer::Temporary { bytes: bytes(buffer) }).collect();
    let row = |within| Moving { within, bytes: 1, start: 0, stride: 0, rows: 1, first: 0, reversed: false };
    schedule.buffers.extend((0..COUNT).map(row).map(Buffer::Moving));
    // Each is last used through a row of it. Many end at once, which leaves more gaps than are kept.
    let last =
        |buffer: usize| if buffer < 2000 && buffer.is_multiple_of(2) { 2000 } else { buffer + buffer * 31 % 2500 };
    let mut kernels = vec![Vec::new(); 2 * COUNT];
    for buffer in 0..COUNT {
        kernels[buffer].push(buffer);
        kernels[last(buffer)].push(COUNT + buffer);
    }
    let plan = schedule.plan_memory_for(kernels.into_iter()).unwrap();
    let end = |buffer: usize| plan.offsets[buffer] + bytes(buffer);
    for (a, b) in (0..COUNT).flat_map(|a| (a + 1..COUNT.min(last(a) + 1)).map(move |b| (a, b))) {
        assert!(end(a) <= plan.offsets[b] || end(b) <= plan.offsets[a], "{a} and {b}");
    }
    assert!((0..COUNT).all(|buffer| end(buffer) <= plan.arena_bytes));
    assert!(plan.arena_bytes < (0..COUNT).map(bytes).sum());
}

#[test]
fn a_reshape_is_a_view_only_where_strides_can_say_it() {
    let transposed = Layout::contiguous(&[2, 3, 4]).after(&Op::Transpose(vec![2, 0, 1])).unwrap();
    assert_eq!(transposed.reshape(&[2, 2, 6]).unwrap().strides[..], [2, 1, 4]);
    assert_eq!(transposed.reshape(&[8, 3]), None);
}
