use super::write::*;
use super::*;

fn scalar(value: i64) -> Tensor {
    tensor(&[], &[value])
}

/// Adds `x` to a total on each trip, and collects the totals.
fn running_total() -> Message {
    let body = graph("trip,go,total", &[node("Add", "total,x", "next")], "go,next,next");
    model(13, graph("trips,x", &[node("Loop", "trips,,x", "last,all").graph("body", body)], "last,all"))
}

#[test]
fn a_loop_carries_and_collects() {
    let totals: Vec<_> = (2..=12).map(|count| count as f32).collect();
    let outputs = run(&running_total(), &[scalar(11), floats(&[1.0])]).unwrap();
    assert_eq!(outputs, [floats(&[12.0]), tensor(&[11, 1], &totals)]);
    let outputs = run(&running_total(), &[scalar(0), floats(&[1.0])]).unwrap();
    assert_eq!((&outputs[0], outputs[1].count()), (&floats(&[1.0]), 0));
}

#[test]
fn an_endless_loop_meets_the_limit() {
    let limits = Limits { loop_trips: 50, ..Limits::default() };
    assert_fails(
        reference::run(&read(&running_total()).unwrap(), &[scalar(i64::MAX), floats(&[1.0])], limits),
        "50 loop trips",
    );
}

#[test]
fn a_branch_is_chosen_by_data() {
    let branch = |operator| graph("", &[node(operator, "x", "z")], "z");
    let choose = node("If", "negative", "y").graph("then_branch", branch("Abs")).graph("else_branch", branch("Sqrt"));
    let graph = graph("x", &[node("Less", "x,zero", "negative"), choose], "y").weight("zero", &floats(&[0.0]));
    for (x, y) in [(-4.0, 4.0), (4.0, 2.0)] {
        assert_eq!(run(&model(13, graph.clone()), &[floats(&[x])]).unwrap(), [floats(&[y])]);
    }
}

#[test]
fn a_scan_goes_backwards() {
    let body = graph("total,item", &[node("Add", "total,item", "next")], "next,next");
    let scan = node("Scan", "zero,x", "last,y")
        .graph("body", body)
        .int("num_scan_inputs", 1)
        .ints("scan_input_directions", &[1]);
    let graph = graph("x", &[scan], "y").weight("zero", &tensor(&[], &[0_f32]));
    assert_eq!(run(&model(11, graph), &[floats(&[1.0, 2.0, 3.0])]).unwrap(), [floats(&[3.0, 5.0, 6.0])]);
}

#[test]
fn functions_pass_attributes_on() {
    let inner = function("inner", "a", &[node("LeakyRelu", "a", "b").reference("alpha", "slope")], "b");
    let calls = [node("inner", "a", "b").reference("slope", "factor"), node("inner", "b", "c")];
    let model =
        single(18, node("outer", "x", "y").float("factor", 0.5)).each(25, [inner, function("outer", "a", &calls, "c")]);
    assert_close(&run(&model, &[floats(&[-200.0])]).unwrap()[0], &floats(&[-1.0]));
}

#[test]
fn recursive_and_exploding_functions_meet_the_limits() {
    let recursive = function("f0", "a", &[node("f0", "a", "b")], "b");
    assert_fails(read(&single(18, node("f0", "x", "y")).bytes(25, recursive)), "nesting limit");

    let twice = |level| {
        let callee = if level < 30 { format!("f{}", level + 1) } else { "Neg".into() };
        function(&format!("f{level}"), "a", &[node(&callee, "a", "b"), node(&callee, "b", "c")], "c")
    };
    let options = ReadOptions { limits: Limits { nodes: 1000, ..Limits::default() }, ..ReadOptions::default() };
    assert_fails(
        crate::read(&single(18, node("f0", "x", "y")).each(25, (0..=30).map(twice)).0, &options),
        "1000 nodes",
    );
}

#[test]
fn deep_subgraphs_meet_the_limit() {
    let leaf = || graph("", &[], "x");
    let wrap = |inner| node("If", "x", "y").graph("then_branch", inner).graph("else_branch", leaf());
    let deep = (0..500).fold(leaf(), |inner, _| graph("", &[wrap(inner)], "y"));
    assert_fails(read(&single(13, wrap(deep))), "nesting limit");
}
