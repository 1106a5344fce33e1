use megenginelite_graph::ErrorKind;

use super::write::*;
use super::*;

#[test]
fn everything_missing_is_listed_at_once() {
    let branch = || graph("", &[node("Hidden", "x", "z").bytes(3, "inside")], "z");
    let nodes = [
        node("Frobnicate", "x", "a").bytes(3, "first").bytes(7, "org.example"),
        node("Relu", "a", "b").bytes(3, "second").int("leak", 1),
        node("Resize", "b", "c").bytes(3, "third").text("mode", "area"),
        node("Cast", "c", "d").bytes(3, "fourth").int("to", 8),
        node("If", "d", "y").graph("then_branch", branch()).graph("else_branch", branch()),
    ];
    let error = read(&model(13, graph("x", &nodes, "y"))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    for words in
        ["org.example.Frobnicate", "first", "leak", "second", "area", "third", "strings", "fourth", "Hidden", "inside"]
    {
        assert!(error.to_string().contains(words), "{words} is not in: {error}");
    }
}

#[test]
fn a_malformed_node_is_named() {
    let cases = [
        (node("Concat", "x", "y"), "node \"y\" (Concat): the attribute axis is missing"),
        (node("Concat", "x", "y").float("axis", 1.0), "axis is not an integer"),
        (node("Conv", "x,x", "y").ints("strides", &[0]), "strides cannot hold 0"),
        (node("Neg", "w", "y"), "nothing computes \"w\""),
        (node("Neg", "y", "y"), "nothing computes \"y\""),
        (node("Neg", "x", "x"), "\"x\" is defined twice"),
        (node("Neg", "x,x", "y"), "Neg with 2 inputs"),
        (node("Red\x1b[31m", "x", "y"), "Red\\u{1b}[31m"),
    ];
    for (node, words) in cases {
        assert_fails(read(&single(13, node)), words);
    }
    assert_fails(read(&single(99, node("Neg", "x", "y"))), "opset 99");
}

#[test]
fn a_cut_off_file_is_called_that() {
    let whole = single(13, node("Neg", "x", "y")).0;
    for length in 0..whole.len() {
        assert_fails(read(&Message(whole[..length].to_vec())), "is the download complete?");
    }
}

/// Gives every operator inputs of odd shapes and extreme values. Errors are expected; panics and hangs are not.
#[test]
fn no_operator_panics_on_wrong_inputs() {
    let numbers = [0, 1, -1, 2, i64::MAX, i64::MIN, 1 << 40];
    let mut pool: Vec<_> =
        numbers.iter().flat_map(|&number| [tensor(&[], &[number]), tensor(&[2], &[number; 2])]).collect();
    for shape in [&[][..], &[0], &[2], &[2, 2], &[0, 2], &[2, 2, 2], &[2, 0, 2], &[2, 2, 2, 2], &[2, 2, 0, 2]] {
        pool.push(tensor(shape, &vec![1.5_f32; shape.iter().product()]));
        pool.push(tensor(shape, &vec![1_u8; shape.iter().product()]));
    }
    let options =
        ReadOptions { limits: Limits { memory: 1 << 20, nodes: 2000, ..Limits::default() }, ..ReadOptions::default() };
    let (mut state, mut ran) = (0_u64, 0);
    for (domain, operator) in crate::onnx::operators::all() {
        for _ in 0..50 {
            let mut pick = |count: usize| {
                state += 1;
                xxhash_rust::xxh3::xxh3_64(&state.to_le_bytes()) as usize % count
            };
            let usual = pick(pool.len());
            let inputs: Vec<_> = (0..pick(operator.inputs.min(12) + 1))
                .map(|_| pool[[usual, pick(pool.len())][pick(2)]].clone())
                .collect();
            let names = (0..inputs.len()).map(|index| format!("x{index},")).collect::<String>();
            let mut call = node(operator.name, &names, "y").bytes(7, domain);
            // Supplies required attributes as the errors ask for them.
            let program = loop {
                let result = crate::read(&model(21, graph(&names, &[call.clone()], "y")).0, &options);
                let message = result.as_ref().err().map(ToString::to_string).unwrap_or_default();
                call = match message.strip_suffix(" is missing").and_then(|start| start.rsplit(' ').next()) {
                    Some("kernel_shape") => call.ints("kernel_shape", &[2, 1][..1 + pick(2)]),
                    Some("equation") => call.text("equation", ["...i,i...", "ii", "ij,jk->k"][pick(3)]),
                    Some(name) => call.int(name, 1 + pick(2) as i64),
                    None => break result,
                };
            };
            ran += usize::from(program.and_then(|program| reference::run(&program, &inputs, options.limits)).is_ok());
        }
    }
    assert!(ran > 1000, "only {ran} cases got as far as running");
}

#[test]
fn a_file_optimised_for_other_hardware_says_how_to_save_it() {
    let with = |domain, operator| read(&single(17, node(operator, "x", "y").bytes(7, domain)));
    assert_fails(with("com.microsoft.nchwc", "ReorderInput"), "save it again");
    assert_fails(with("com.microsoft", "NhwcFusedConv"), "com.microsoft.NhwcFusedConv");
    assert!(!with("org.example", "Conv").unwrap_err().to_string().contains("save it again"));
}

/// A regressor of one tree: a branch on feature `feature` that leads to `children`, and two leaves.
fn one_branch(feature: i64, children: [i64; 2]) -> Message {
    let tree =
        node("TreeEnsembleRegressor", "x", "y").bytes(7, "ai.onnx.ml").texts("nodes_modes", "BRANCH_LT,LEAF,LEAF");
    let tree = tree.ints("nodes_treeids", &[0; 3]).ints("nodes_nodeids", &[0, 1, 2]).floats("nodes_values", &[0.0; 3]);
    let tree = tree.ints("nodes_truenodeids", &[children[0], 0, 0]).ints("nodes_falsenodeids", &[children[1], 0, 0]);
    single(17, tree.ints("nodes_featureids", &[feature, 0, 0]))
}

#[test]
fn a_damaged_tree_is_an_error() {
    let x = [floats(&[1.0, 2.0])];
    assert!(run(&one_branch(1, [1, 2]), &x).is_ok());
    assert_fails(run(&one_branch(2, [1, 2]), &x), "takes 3 features, not 2");
    assert_fails(read(&one_branch(0, [1, 3])), "has no node 3");
    assert_fails(read(&one_branch(0, [1, 0])), "in a circle");
}

#[test]
fn a_final_zip_map_is_a_tensor_and_other_sequences_are_refused() {
    let ending_in = |last: Message| {
        let sequence = new().bytes(1, "y").bytes(2, new().bytes(4, new()));
        model(17, graph("x", &[last], "").bytes(12, sequence))
    };
    let zip_map = node("ZipMap", "x", "y").bytes(7, "ai.onnx.ml").ints("classlabels_int64s", &[3, 4]);
    let x = [tensor(&[1, 2], &[0.25_f32, 0.75])];
    assert_eq!(run(&ending_in(zip_map), &x).unwrap(), x);
    assert_fails(read(&ending_in(node("SequenceConstruct", "x", "y"))), "a sequence as an input or output");
}

#[test]
fn attention_whose_result_in_onnx_runtime_is_an_accident_is_refused() {
    let microsoft = |operator, inputs| node(operator, inputs, "y").bytes(7, "com.microsoft").int("num_heads", 1);
    let zeros = |shape: &[usize]| tensor(shape, &vec![0.0_f32; shape.iter().product()]);

    let window = microsoft("GroupQueryAttention", "x").int("kv_num_heads", 1).int("local_window_size", 0);
    assert_fails(read(&single(17, window)), "local_window_size = 0");

    let cross = model(17, graph("q,k", &[microsoft("MultiHeadAttention", "q,k,k").int("unidirectional", 1)], "y"));
    assert_fails(run(&cross, &[zeros(&[1, 2, 8]), zeros(&[1, 4, 8])]), "more new keys than queries");

    let rotary = microsoft("RotaryEmbedding", "x,at,table,table").int("rotary_embedding_dim", 4);
    let rotary = model(17, graph("x,table", &[rotary], "y").weight("at", &tensor(&[1], &[0_i64])));
    assert!(run(&rotary, &[zeros(&[1, 2, 8]), zeros(&[3, 2])]).is_ok());
    assert_fails(run(&rotary, &[zeros(&[1, 2, 8]), zeros(&[3, 4])]), "wider than");
}
