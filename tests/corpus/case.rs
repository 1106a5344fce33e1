//! One entry of a `cases.json`.

use std::fs;
use std::path::{Path, PathBuf};

use half::f16;
use megenginelite::{DType, Device, Dyn, DynTensor, Network, NetworkBuilder, TensorRef};
use serde_json::Value;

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
        match self.entry["cryption"].as_str() {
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

    pub fn compare(&self, network: &Network) -> Result<(), Box<dyn std::error::Error>> {
        let [rtol, atol] = ["rtol", "atol"].map(|key| self.entry[key].as_f64().unwrap());
        let (stored, made) = (self.entry["outputs"].as_object().unwrap().len(), network.outputs().len());
        if stored != made {
            return Err(format!("{made} outputs, not {stored}").into());
        }
        let by_position = self.entry.get("match_outputs").is_some();
        for (position, (name, expected)) in self.arrays("outputs").enumerate() {
            let actual = if by_position { network.output::<Dyn>(position) } else { network.output::<Dyn>(name) }?;
            let [found, wanted] = [&*actual, &*expected].map(|tensor| (tensor.dtype(), tensor.shape()));
            if found != wanted {
                return Err(format!("{name} is {found:?}, not {wanted:?}").into());
            }
            let is_close =
                |&(a, e): &(f64, f64)| (a - e).abs() <= atol + rtol * e.abs() || a == e || (a.is_nan() && e.is_nan());
            if let Some((at, (a, e))) =
                numbers(&actual).zip(numbers(&expected)).enumerate().find(|(_, pair)| !is_close(pair))
            {
                return Err(format!("element {at} of {name} is {a}, not {e}").into());
            }
        }
        Ok(())
    }
}

/// NumPy's code and width for each dtype, and how to read one element.
macro_rules! dtypes {
    ($($code:literal $dtype:ident $type:ty, $widen:expr;)*) => {
        [$(($code, DType::$dtype, size_of::<$type>(), |bytes| $widen(<$type>::from_le_bytes(bytes.try_into().unwrap())))),*]
    };
}

type Decode = fn(&[u8]) -> f64;

const DTYPES: [(&str, DType, usize, Decode); 12] = dtypes! {
    "b1" Bool u8, f64::from;
    "u1" U8 u8, f64::from;
    "i1" I8 i8, f64::from;
    "u2" U16 u16, f64::from;
    "i2" I16 i16, f64::from;
    "u4" U32 u32, f64::from;
    "i4" I32 i32, f64::from;
    "u8" U64 u64, |x| x as f64;
    "i8" I64 i64, |x| x as f64;
    "f2" F16 f16, f64::from;
    "f4" F32 f32, f64::from;
    "f8" F64 f64, f64::from;
};

fn numbers(tensor: &TensorRef) -> impl Iterator<Item = f64> {
    let (.., width, decode) = DTYPES.into_iter().find(|entry| entry.1 == tensor.dtype()).unwrap();
    tensor.as_bytes().unwrap().chunks(width).map(decode)
}

/// Only as NumPy writes a small little-endian array in C order.
fn read_npy(path: &Path) -> DynTensor {
    let bytes = fs::read(path).unwrap();
    let (header, data) = bytes[10..].split_at(u16::from_le_bytes([bytes[8], bytes[9]]).into());
    let header = str::from_utf8(header).unwrap();
    assert!(header.contains("'fortran_order': False"), "{path:?}");
    let dtype = DTYPES.iter().find(|entry| header[12..].starts_with(entry.0)).unwrap().1;
    let sizes = header.split(['(', ')']).nth(1).unwrap().split(',').filter_map(|size| size.trim().parse().ok());
    DynTensor::from_bytes(dtype, sizes.collect::<Vec<_>>(), data).unwrap()
}
