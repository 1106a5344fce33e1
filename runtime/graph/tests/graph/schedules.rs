//! Views, in-place concatenation and the memory plan.

use megenginelite_graph::op::ReduceMode;
use megenginelite_graph::schedule::Layout;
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
fn a_reshape_is_a_view_only_where_strides_can_say_it() {
    let transposed = Layout::contiguous(&[2, 3, 4]).after(&Op::Transpose(vec![2, 0, 1])).unwrap();
    assert_eq!(transposed.reshape(&[2, 2, 6]).unwrap().strides, [2, 1, 4]);
    assert_eq!(transposed.reshape(&[8, 3]), None);
}
