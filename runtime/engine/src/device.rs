//! Naming, listing and opening devices.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use megenginelite_gpu::{Api, DeviceInfo, Gpu};
use megenginelite_graph::{Error, Result, error};

/// In the order that [`Device::auto`] prefers.
const APIS: [Api; 2] = [Api::Hip, Api::Cuda];

/// Written `cpu`, `hip:N` or `cuda:N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DeviceId {
    Cpu,
    Hip(usize),
    Cuda(usize),
}

impl DeviceId {
    fn of_gpu(api: Api, index: usize) -> Self {
        match api {
            Api::Hip => Self::Hip(index),
            Api::Cuda => Self::Cuda(index),
        }
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Hip(index) => write!(f, "hip:{index}"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
        }
    }
}

impl FromStr for DeviceId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (kind, index) = text.split_once(':').unwrap_or((text, "0"));
        match (kind.to_ascii_lowercase().as_str(), index.parse()) {
            ("cpu", Ok(0)) => Ok(Self::Cpu),
            ("hip", Ok(index)) => Ok(Self::Hip(index)),
            ("cuda", Ok(index)) => Ok(Self::Cuda(index)),
            _ => Err(error!(InvalidArgument, "{text:?} is not a device: use cpu, hip:N or cuda:N")),
        }
    }
}

/// An open device. Clones share it.
#[derive(Clone, Debug, Default)]
pub enum Device {
    #[default]
    Cpu,
    Gpu(Arc<Gpu>),
}

impl Device {
    pub fn open(id: DeviceId) -> Result<Self> {
        let gpu = match id {
            DeviceId::Cpu => return Ok(Self::Cpu),
            DeviceId::Hip(index) => Gpu::open(Api::Hip, index),
            DeviceId::Cuda(index) => Gpu::open(Api::Cuda, index),
        };
        gpu.map(Self::Gpu).map_err(|error| error.context(format_args!("cannot use {id}")))
    }

    /// The first GPU that can run kernels, else the CPU: cards before integrated GPUs, and HIP before CUDA. Warns of
    /// each GPU that it passes over.
    pub fn auto() -> Self {
        let open = |gpu: DeviceInfo| {
            let opened = gpu.compiler().and_then(|_| Gpu::open(gpu.api, gpu.index));
            opened.inspect_err(|error| tracing::warn!("not using {} ({}): {error}", gpu.id(), gpu.name)).ok()
        };
        let mut integrated = Vec::new();
        // CUDA is not started if HIP has a card.
        let card = APIS.into_iter().find_map(|api| {
            let found =
                megenginelite_gpu::devices(api).inspect_err(|error| tracing::debug!("no {api} device: {error}"));
            let (built_in, cards): (Vec<_>, Vec<_>) = found.ok()?.into_iter().partition(|gpu| gpu.integrated);
            integrated.extend(built_in);
            cards.into_iter().find_map(open)
        });
        let device = card.or_else(|| integrated.into_iter().find_map(open)).map_or(Self::Cpu, Self::Gpu);
        tracing::info!("using {}", device.id());
        device
    }

    pub fn id(&self) -> DeviceId {
        match self {
            Self::Cpu => DeviceId::Cpu,
            Self::Gpu(gpu) => DeviceId::of_gpu(gpu.info().api, gpu.info().index),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Description {
    pub id: DeviceId,
    pub name: String,
    /// A GPU's target, or the CPU's instruction set.
    pub arch: String,
}

#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// In the order that [`Device::auto`] prefers; the CPU is last.
    pub devices: Vec<Description>,
    /// Why each GPU interface has no device, or a device no compiler.
    pub notes: Vec<String>,
}

/// Finds every device.
pub fn survey() -> Survey {
    let (mut survey, mut gpus) = (Survey::default(), Vec::new());
    for api in APIS {
        match megenginelite_gpu::devices(api) {
            Ok(found) => gpus.extend(found),
            Err(error) => survey.notes.push(format!("no {api} device: {error}")),
        }
    }
    gpus.sort_by_key(|gpu| gpu.integrated);
    for gpu in gpus {
        survey.notes.extend(gpu.compiler().err().map(|error| format!("{} cannot run models: {error}", gpu.id())));
        survey.devices.push(Description { id: DeviceId::of_gpu(gpu.api, gpu.index), name: gpu.name, arch: gpu.arch });
    }
    survey.devices.push(Description { id: DeviceId::Cpu, name: cpu_name(), arch: crate::backend::cpu_arch() });
    survey
}

fn cpu_name() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    model.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).to_owned()
}
