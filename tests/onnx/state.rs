//! Greedy decoding gives ONNX Runtime's tokens, whether the cache is state or is fed back by hand.

use std::path::{Path, PathBuf};

use megenginelite_engine::graph::Scalar;
use megenginelite_engine::{DType, Device, Model, Options, Session, Tensor, TensorType};

use crate::read_npy;

/// Of the largest logit.
const TOLERANCE: f64 = 1e-4;

fn integers(dtype: DType, shape: &[usize], numbers: &[i64]) -> Tensor {
    Tensor::from_fn(TensorType::new(dtype, shape).unwrap(), |at| Scalar::Int(numbers[at].into())).unwrap()
}

fn best(row: &[f64]) -> i64 {
    (0..row.len()).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap() as i64
}

/// Checks each step, and returns how often the model was traced.
fn decode(folder: &Path, with_state: bool) -> usize {
    let device = std::env::var("MEGENGINELITE_TEST_DEVICE")
        .map_or(Device::Cpu, |name| Device::open(name.parse().unwrap()).unwrap());
    let mut options = Options { device, ..Options::default() };
    if with_state {
        (options.state.usual_names, options.state.last_position) = (true, vec!["logits".into()]);
    }
    let model = Model::open(&folder.join("model.onnx"), None, options).unwrap();
    let mut session = Session::new(model.clone(), Some(1), None).unwrap();
    let [prompt, mask, expected] =
        ["prompt", "mask", "logits"].map(|name| read_npy(&folder.join(format!("{name}.npy"))));
    let [steps, batch, vocabulary] = expected.shape()[..] else { panic!("the logits are {}", expected.ty()) };
    let mut tokens = prompt.to_vec::<i64>().unwrap();
    let mut mask: Vec<_> = mask.to_vec::<i64>().unwrap().chunks(prompt.shape()[1]).map(<[_]>::to_vec).collect();
    let mut caches = vec![read_npy(&folder.join("cache.npy")); 2];

    for (step, expected) in expected.to_vec::<f64>().unwrap().chunks(batch * vocabulary).enumerate() {
        let (new, total) = (tokens.len() / batch, mask[0].len());
        let positions: Vec<i64> =
            mask.iter().flat_map(|row| (total - new..total).map(|at| row[..at].iter().sum())).collect();
        let input = |name: &str| match name {
            "input_ids" => integers(DType::I64, &[batch, new], &tokens),
            "attention_mask" => integers(DType::I64, &[batch, total], &mask.concat()),
            "position_ids" => integers(DType::I64, &[batch, new], &positions),
            "use_cache_branch" => integers(DType::Bool, &[1], &[(step > 0).into()]),
            cache => caches[usize::from(cache == "past_value")].clone(),
        };
        let inputs: Vec<_> = model.inputs().iter().map(|port| input(&port.name)).collect();
        if step + 1 == steps {
            session.enable_profile();
        }
        let mut outputs = session.run_tensors(&inputs).unwrap();
        caches = outputs.split_off(1);
        let logits = outputs[0].to_vec::<f64>().unwrap();
        let last_rows = logits.chunks(logits.len() / batch).map(|rows| &rows[rows.len() - vocabulary..]);
        tokens.clear();
        for (found, expected) in last_rows.zip(expected.chunks(vocabulary)) {
            let largest = expected.iter().fold(0.0, |most: f64, logit| most.max(logit.abs()));
            let is_near = found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= TOLERANCE * largest);
            assert!(is_near && best(found) == best(expected), "{folder:?}, step {step}, state {with_state}: {found:?}");
            tokens.push(best(found));
        }
        mask.iter_mut().for_each(|row| row.push(1));
    }
    let appends = with_state && read_npy(&folder.join("appends.npy")).bytes() == [1];
    assert_eq!(session.plans_run().iter().any(|plan| plan.schedule().decodes), appends, "{folder:?}");
    model.traces()
}

#[test]
#[ignore = "needs DECODERS, a folder written by tests/onnx/decoders.py"]
fn state_and_no_state_give_onnx_runtimes_tokens() {
    /// For the prompt, the first token and the later ones, of at most two segments.
    const MOST_TRACES: usize = 8;
    let root = PathBuf::from(std::env::var_os("DECODERS").expect("DECODERS"));
    let folders: Vec<_> = root.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!folders.is_empty());
    for folder in folders {
        let traces = [true, false].map(|with_state| decode(&folder, with_state));
        println!("{folder:?}: {traces:?} traces");
        assert!(traces.iter().all(|&traces| traces <= MOST_TRACES), "{folder:?} was traced {traces:?} times");
    }
}
