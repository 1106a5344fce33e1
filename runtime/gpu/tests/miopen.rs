//! Forwarding to MIOpen. `.ci/checks/gpu-miopen` runs this once for each way that its stand-in can behave.

#![cfg(feature = "miopen")]

use std::sync::Arc;

use megenginelite_gpu::{Api, Compiler, Gpu, Input, Instance, Output, Target, offline};
use megenginelite_graph::op::{Conv, Window};
use megenginelite_graph::{
    Builder, DType, Expr, Mode, Op, Result, Scalar, Schedule, Tensor, TensorType, Watch, reference,
};

#[test]
#[ignore = "needs the HIP and MIOpen stand-ins"]
fn a_convolution_is_forwarded_only_if_that_is_right_and_faster() -> Result<()> {
    // Small whole numbers, whose sums are exact in any order.
    let number = |at: usize| Scalar::Int((at * at % 7) as i128 - 3);
    let input = Tensor::from_fn(TensorType::new(DType::F32, [2, 9, 8, 6])?, number)?;
    let mut b = Builder::default();
    let operands =
        [b.input(input.ty().clone())?, b.generate(DType::F32, &[4, 3, 2, 3], number)?, b.iota(DType::F32, 4)?];
    let window = [
        Window { stride: 2, pad_before: 1, pad_after: 1, ..Window::dense(3) },
        Window { dilation: 2, ..Window::dense(2) },
    ];
    let output = b.push(
        Op::Conv(Conv { window, groups: 2, epilogue: Expr::of_mode(Mode::Add, &[DType::F32; 2])?, local_error: false })
            .sized(),
        &operands,
    )?;
    let graph = b.finish(&[output]);
    let (schedule, expected) =
        (Schedule::new(&graph), reference::run_graph(&graph, std::slice::from_ref(&input))?.remove(0));

    let gpu = Gpu::open(Api::Hip, 0)?;
    let executable = Arc::new(Compiler::new(&gpu).compile(&schedule)?);
    let name = &executable.kernel_names()[0];
    if std::env::var("MIOPEN_STANDIN").is_ok_and(|how| how == "right") {
        assert!(name.contains("miopen"), "{name}");
    } else {
        assert_eq!(*name, offline::compile(&schedule, &Target::parse(gpu.target().name())?, None)?.kernels[0].name);
    }
    let mut instance = Instance::new(&gpu)?;
    for _ in 0..3 {
        let mut result = vec![0xff; expected.bytes().len()];
        instance.run(
            &executable,
            &[Input::Host(input.bytes())],
            &mut [Output::Host(&mut result)],
            &mut Watch::default(),
        )?;
        assert_eq!(result, expected.bytes());
    }
    Ok(())
}
