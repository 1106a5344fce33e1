//! One entry of a `cases.json`.

use std::fs;
use std::path::{Path, PathBuf};

use megenginelite::{Device, Dyn, DynTensor, Network, NetworkBuilder, TensorRef};
use megenginelite_engine::formats::npy;
use megenginelite_engine::{Tensor, TensorType};
use serde_json::Value;

use crate::dtypes;

pub struct Case {
    pub name: String,
    pub model: PathBuf,
    folder: PathBuf,
    entry: Value,
}

impl Case {
    pub fn all() -> Vec<Self> {
        let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus");
        let roots = std::env::var_os("MEGENGINELITE_TEST_CASES").unwrap_or(own.into());
        let cases: Vec<_> = std::env::split_paths(&roots).flat_map(|root| Self::listed_in(&root)).collect();
        assert!(!cases.is_empty(), "{roots:?} lists no cases");
        cases
    }

    fn listed_in(root: &Path) -> Vec<Self> {
        let entries: Vec<Value> = serde_json::from_slice(&fs::read(root.join("cases.json")).unwrap()).unwrap();
        let case = |entry: Value| {
            let name = entry["dir"].as_str().unwrap().to_owned();
            let folder = root.join(&name);
            let model =
                ["model.mge", "model.onnx"].map(|file| folder.join(file)).into_iter().find(|path| path.exists());
            Self { name, model: model.unwrap(), folder, entry }
        };
        entries.into_iter().map(case).collect()
    }

    pub fn builder(&self) -> NetworkBuilder {
        let device = std::env::var("MEGENGINELITE_TEST_DEVICE").map_or(Device::Cpu, |name| name.parse().unwrap());
        let builder = Network::builder().device(device);
        match self.cryption() {
            Some(cipher) => builder.cryption(cipher),
            None => builder,
        }
    }

    /// Whether the model draws random numbers, so that only its first run gives the stored outputs.
    pub fn is_random(&self) -> bool {
        self.entry["operators"].to_string().contains("RNG")
    }

    fn arrays(&self, key: &str) -> impl Iterator<Item = (&str, DynTensor)> {
        let files = self.entry[key].as_object().unwrap().iter();
        files.map(|(name, file)| (name.as_str(), read_npy(&self.folder.join(file.as_str().unwrap()))))
    }

    pub fn inputs(&self) -> impl Iterator<Item = (&str, DynTensor)> {
        self.arrays("inputs")
    }

    pub fn cryption(&self) -> Option<&str> {
        self.entry["cryption"].as_str()
    }

    /// Relative, then absolute.
    pub fn tolerance(&self) -> [f64; 2] {
        ["rtol", "atol"].map(|key| self.entry[key].as_f64().unwrap())
    }

    pub fn compare(&self, network: &Network) -> Result<(), Box<dyn std::error::Error>> {
        self.compare_each(network.outputs().len(), |position, name| {
            let output = match position {
                Some(position) => network.output::<Dyn>(position)?,
                None => network.output::<Dyn>(name)?,
            };
            Ok(to_runtime(&output))
        })
    }

    /// `output` finds one of the `made` outputs by its name, or by its position if the model gives them no names.
    pub fn compare_each(
        &self,
        made: usize,
        output: impl Fn(Option<usize>, &str) -> Result<Tensor, Box<dyn std::error::Error>>,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let stored = self.entry["outputs"].as_object().unwrap().len();
        if stored != made {
            return Err(format!("{made} outputs, not {stored}").into());
        }
        let by_position = self.entry.get("match_outputs").is_some();
        for (position, (name, expected)) in self.arrays("outputs").enumerate() {
            compare(name, &output(by_position.then_some(position), name)?, &to_runtime(&expected), self.tolerance())?;
        }
        Ok(())
    }
}

pub fn compare(name: &str, actual: &Tensor, expected: &Tensor, [rtol, atol]: [f64; 2]) -> Result<(), String> {
    if actual.ty() != expected.ty() {
        return Err(format!("{name} is {}, not {}", actual.ty(), expected.ty()));
    }
    let is_close =
        |&(a, e): &(f64, f64)| (a - e).abs() <= atol + rtol * e.abs() || a == e || (a.is_nan() && e.is_nan());
    let [actual, expected] = [actual, expected].map(|tensor| tensor.to_vec::<f64>().unwrap());
    match actual.into_iter().zip(expected).enumerate().find(|(_, pair)| !is_close(pair)) {
        Some((at, (a, e))) => Err(format!("element {at} of {name} is {a}, not {e}")),
        None => Ok(()),
    }
}

pub fn to_runtime(tensor: &TensorRef) -> Tensor {
    let ty = TensorType::new(dtypes::to_runtime(tensor.dtype()).unwrap(), tensor.shape()).unwrap();
    Tensor::from_bytes(ty, tensor.as_bytes().unwrap()).unwrap()
}

fn read_npy(path: &Path) -> DynTensor {
    let (ty, bytes) = npy::read(fs::File::open(path).unwrap()).unwrap();
    DynTensor::from_bytes(dtypes::to_public(ty.dtype()), ty.shape(), &bytes).unwrap()
}
