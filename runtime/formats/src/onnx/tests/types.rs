//! What host functions say of their results before they run.

use megenginelite_graph::program::{Action, Arguments, Item};
use megenginelite_graph::{Builder, DType, TensorType};

use super::write::*;
use super::*;

/// Runs the node, whose results have `count` from data, and checks what it says with and without that count.
#[track_caller]
fn assert_foretold(node: Message, names: [&str; 2], inputs: &[Tensor], count: Option<usize>) {
    let model = model(18, graph(names[0], &[node], names[1]));
    let results: Vec<_> = run(&model, inputs).unwrap().iter().map(|result| Some(result.ty().clone())).collect();
    let (program, mut builder) = (read(&model).unwrap(), Builder::default());
    let Action::Host { types: Some(types), .. } = &program.instructions[0].action else { panic!("it gives no types") };
    let values: Vec<_> = inputs.iter().map(|input| Item::Tensor(builder.input(input.ty()).unwrap())).collect();
    let said = types(&mut builder, Arguments(&values), count).unwrap();
    assert_eq!(said.iter().map(|ty| ty.as_ref().map(|ty| ty.present())).collect::<Vec<_>>(), results);

    let given: Vec<_> = inputs.iter().map(|input| input.ty().clone()).collect();
    let inferred = program.infer(&given, Limits::default()).unwrap();
    assert_eq!(inferred[0], results[0].clone().filter(|_| count.is_none()));
}

#[test]
fn host_functions_foretell_their_types() {
    let x = [tensor(&[2, 3], &[1_f32, 0.0, 1.0, 0.0, 5.0, 0.0])];
    for operator in ["RandomNormalLike", "RandomUniformLike", "Bernoulli"] {
        assert_foretold(node(operator, "x", "y").int("dtype", 11), ["x", "y"], &x, None);
    }
    assert_foretold(node("RandomNormal", "", "y").ints("shape", &[4, 2]), ["", "y"], &[], None);
    assert_foretold(node("Multinomial", "x", "y").int("sample_size", 7), ["x", "y"], &x, None);
    assert_foretold(node("BitCast", "x", "y").int("to", 6), ["x", "y"], &x, None);
    assert_foretold(node("Det", "x", "y"), ["x", "y"], &[tensor(&[3, 2, 2], &[1_f32; 12])], None);
    let regions = [tensor(&[1, 2, 3, 3], &[1_f32; 18]), tensor(&[4, 5], &[0_f32; 20])];
    assert_foretold(node("MaxRoiPool", "x,r", "y").ints("pooled_shape", &[5, 6]), ["x,r", "y"], &regions, None);

    assert_foretold(node("NonZero", "x", "y"), ["x", "y"], &x, Some(3));
    assert_foretold(node("Unique", "x", "y,a,b,c"), ["x", "y,a,b,c"], &x, Some(3));
    assert_foretold(node("Unique", "x", "y,a,b,c").int("axis", 1), ["x", "y,a,b,c"], &x, Some(2));
    let boxes = [tensor(&[1, 1, 4], &[0_f32, 0.0, 1.0, 1.0]), tensor(&[1, 2, 1], &[1_f32; 2]), floats(&[9.0])];
    assert_foretold(node("NonMaxSuppression", "b,s,m", "y"), ["b,s,m", "y"], &boxes, Some(2));
}

#[test]
fn compress_foretells_its_positions() {
    let program = read(&model(18, graph("x,c", &[node("Compress", "x,c", "y").int("axis", 0)], "y"))).unwrap();
    let Action::Host { types: Some(types), .. } = &program.instructions[0].action else { panic!("it gives no types") };
    let (condition, mut builder) = (TensorType::new(DType::Bool, [2]).unwrap(), Builder::default());
    let values = [Item::Tensor(builder.input(&condition).unwrap())];
    let said = types(&mut builder, Arguments(&values), Some(1)).unwrap();
    assert_eq!(said[0].as_ref().unwrap().present(), TensorType::new(DType::I64, [1]).unwrap());

    let x = TensorType::new(DType::F32, [2, 3]).unwrap();
    assert_eq!(program.infer(&[x, condition], Limits::default()).unwrap(), [None]);
}

#[test]
fn writing_where_data_says_keeps_the_type() {
    let nodes = [
        node("NonZero", "x", "at"),
        node("Transpose", "at", "rows"),
        node("GatherND", "x,rows", "taken"),
        node("ScatterND", "x,rows,taken", "y"),
    ];
    let (program, ty) =
        (read(&model(18, graph("x", &nodes, "y,taken"))).unwrap(), TensorType::new(DType::F32, [2, 3]).unwrap());
    assert_eq!(program.infer(std::slice::from_ref(&ty), Limits::default()).unwrap(), [Some(ty), None]);
}
