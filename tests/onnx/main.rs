//! Real ONNX models, each loaded once and run at every size that `tests/onnx/export_models.py` stored for it.

mod state;

use std::path::{Path, PathBuf};

use megenginelite_engine::formats::npy;
use megenginelite_engine::{Model, Options, Session, Tensor};
use serde_json::Value;

/// A quantized network may be this much further from its f32 original than ONNX Runtime is.
const QUANTIZED_ERROR: f64 = 1.2;

/// After this many sizes, a model has met every family of shapes that its cases hold.
const TRACED_SIZES: usize = 3;

fn read_npy(path: &Path) -> Tensor {
    let (ty, bytes) = npy::read(std::fs::File::open(path).unwrap()).unwrap();
    Tensor::from_bytes(ty, &bytes).unwrap()
}

/// The error as a share of what the case allows.
fn error(case: &Value, name: &str, found: &Tensor, expected: &Tensor) -> f64 {
    assert_eq!(found.ty(), expected.ty(), "{name}");
    let pairs = found.to_vec::<f64>().unwrap().into_iter().zip(expected.to_vec::<f64>().unwrap());
    if let Some(peer) = case["peer_error"][name].as_f64() {
        let squares: f64 = pairs.map(|(found, expected)| (found - expected).powi(2)).sum();
        return (squares / found.count() as f64).sqrt() / (QUANTIZED_ERROR * peer);
    }
    let [relative, absolute] = ["rtol", "atol"].map(|key| case[key].as_f64().unwrap());
    let shares = pairs.map(|(found, expected)| (found - expected).abs() / (absolute + relative * expected.abs()));
    shares.max_by(f64::total_cmp).unwrap_or(0.0)
}

#[test]
#[ignore = "needs ONNX_MODELS, a folder written by tests/onnx/export_models.py"]
fn exported_models_match_onnx_runtime() {
    let root = PathBuf::from(std::env::var_os("ONNX_MODELS").expect("ONNX_MODELS"));
    let cases: Vec<Value> = serde_json::from_slice(&std::fs::read(root.join("cases.json")).unwrap()).unwrap();
    let mut passes = Vec::new();
    for sizes in cases.chunk_by(|one, next| one["dir"] == next["dir"]) {
        let folder = root.join(sizes[0]["dir"].as_str().unwrap());
        let model = Model::open(&folder.join("model.onnx"), None, Options::default()).unwrap();
        let mut session = Session::new(model.clone(), None, None).unwrap();
        for (earlier, case) in sizes.iter().enumerate() {
            let stored = |side: &str, name: &str| read_npy(&folder.join(case[side][name].as_str().unwrap()));
            let inputs: Vec<_> = model.inputs().iter().map(|port| stored("inputs", &port.name)).collect();
            let traces = model.traces();
            let outputs = session.run_tensors(&inputs).unwrap();
            let errors = model
                .outputs()
                .iter()
                .zip(&outputs)
                .map(|(port, found)| error(case, &port.name, found, &stored("outputs", &port.name)));
            let worst = errors.max_by(f64::total_cmp).unwrap();
            let traces = model.traces() - traces;
            println!("{} at {}: {worst:.3} of the allowed error, {traces} new traces", case["dir"], inputs[0].ty());
            passes.push(worst <= 1.0 && (earlier < TRACED_SIZES || traces == 0));
        }
    }
    assert!(!passes.is_empty() && !passes.contains(&false));
}
