//! Models of one operator, for `LITE_ext_load_operator`.

use megenginelite_graph::program::{Action, Instruction, Port};
use megenginelite_graph::{Mode, Program, Result, ensure, error};

/// See the header for the names, and what each does with `parameter`.
pub(super) fn program(name: &str, inputs: usize, parameter: f64) -> Result<Program> {
    ensure!(parameter.is_finite(), InvalidArgument, "{name:?} cannot take {parameter}");
    let (names, required, action): (&[&str], _, _) = match name {
        "layer_norm" | "rms_norm" => (&["x", "scale", "bias"], 1, norm(name == "layer_norm", parameter)),
        "attention" | "causal_attention" => (&["q", "k", "v", "mask"], 3, attention(name != "attention", parameter)),
        _ => {
            let mode = *Mode::ALL.iter().find(|mode| mode.name() == name).ok_or_else(|| {
                let known: Vec<_> = Mode::ALL.iter().map(|mode| mode.name()).collect();
                error!(InvalidArgument, "{name:?} is not an elementwise function; there are {}", known.join(", "))
            })?;
            let action = Action::lower(move |builder, arguments| builder.map(mode, &arguments.all()?));
            (&["a", "b", "c"][..mode.arity()], mode.arity(), action)
        }
    };
    let counted = (required..=names.len()).contains(&inputs);
    ensure!(counted, InvalidArgument, "{name} takes ({}), not {inputs} inputs", names.join(", "));

    let mut program = Program::default();
    let mut port = |name: &&str| Port { name: (*name).into(), slot: program.slot(), dtype: None, shape: None };
    let [inputs, outputs] = [&names[..inputs], &["y"]].map(|names| names.iter().map(&mut port).collect::<Vec<_>>());
    let slots = |ports: &[Port]| ports.iter().map(|port| port.slot).collect();
    let node = Instruction {
        name: name.into(),
        operator: name.into(),
        inputs: slots(&inputs),
        outputs: slots(&outputs),
        action,
    };
    (program.inputs, program.outputs, program.instructions) = (inputs, outputs, vec![node]);
    Ok(program)
}

fn norm(centre: bool, epsilon: f64) -> Action {
    Action::lower(move |builder, arguments| {
        let x = arguments.get(0)?;
        let last_axis =
            builder.shape(x).len().checked_sub(1).ok_or_else(|| error!(InvalidArgument, "x is a scalar"))?;
        builder.norm(x, last_axis, [arguments.optional(1)?, arguments.optional(2)?], epsilon, centre)
    })
}

fn attention(causal: bool, scale: f64) -> Action {
    Action::lower(move |builder, arguments| {
        let qkv = arguments.first()?;
        let (&[_, _, queries, size], &[_, _, keys, _]) = (&builder.shape(qkv[0])[..], &builder.shape(qkv[1])[..])
        else {
            return Err(error!(InvalidArgument, "q, k and v must be [batch, heads, length, size]"));
        };
        let scale = if scale == 0.0 { (size.pin().max(1) as f64).sqrt().recip() } else { scale };
        builder.attention(qkv, arguments.optional(3)?, scale, causal.then_some(keys - queries))
    })
}
