//! What the environment asks the stand-in to be.

use std::env;
use std::path::PathBuf;
use std::sync::LazyLock;

use crate::pose::Pose;

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(Settings::from_environment);

pub struct Settings {
    /// One target for each visible device.
    pub targets: Vec<Target>,
    pub pose: Pose,
    /// Bytes of memory on each device.
    pub memory: usize,
    /// The call that fails, counting from 1.
    pub fail_at: Option<u64>,
    pub report: Option<PathBuf>,
    pub objdump: PathBuf,
    pub profile: Option<PathBuf>,
}

impl Settings {
    fn from_environment() -> Self {
        let parse_targets = |list: &str| list.split_terminator(',').map(Target::parse).collect();
        let mut targets: Vec<Target> = variable("HIP_STANDIN_TARGETS", parse_targets)
            .or_else(|| parse_targets("gfx906:sramecc+:xnack-"))
            .unwrap_or_default();
        for name in ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"] {
            if let Ok(list) = env::var(name) {
                let visible = list.split(',').map_while(|index| targets.get(index.trim().parse::<usize>().ok()?));
                targets = visible.cloned().collect();
            }
        }
        Self {
            targets,
            pose: variable("HIP_STANDIN_POSE", Pose::parse).unwrap_or(Pose::Hip6),
            memory: variable("HIP_STANDIN_MEMORY", |text| text.parse().ok()).unwrap_or(16 << 30),
            fail_at: variable("HIP_STANDIN_FAIL_AT", |text| text.parse().ok()),
            report: env::var_os("HIP_STANDIN_REPORT").map(PathBuf::from),
            objdump: env::var_os("HIP_STANDIN_OBJDUMP").unwrap_or("llvm-objdump".into()).into(),
            profile: env::var_os("HIP_STANDIN_PROFILE").map(PathBuf::from),
        }
    }
}

/// A mistyped setting ends the process: a test must not pass on a device that it did not ask for.
fn variable<T>(name: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    let text = env::var(name).ok()?;
    parse(&text).or_else(|| {
        eprintln!("hip-standin: {name} cannot be {text:?}");
        std::process::abort()
    })
}

/// A target id, such as `gfx906:sramecc+:xnack-`.
#[derive(Clone)]
pub struct Target {
    pub id: String,
    pub generation: u32,
    pub integrated: bool,
}

impl Target {
    pub fn parse(text: &str) -> Option<Self> {
        let (id, integrated) = text.strip_suffix("/integrated").map_or((text, false), |id| (id, true));
        let digits = id.split(':').next()?.strip_prefix("gfx")?;
        let (generation, model) = digits.split_at_checked(digits.len().checked_sub(2)?)?;
        u8::from_str_radix(model, 16).ok()?;
        Some(Self { id: id.to_owned(), generation: generation.parse().ok()?, integrated })
    }

    pub fn processor(&self) -> &str {
        self.id.split(':').next().unwrap_or_default()
    }

    pub fn wave(&self) -> usize {
        if self.generation >= 10 { 32 } else { 64 }
    }

    /// Whether its matrix instructions and dot products take f16 denormals as zero.
    pub fn flushes_f16(&self) -> bool {
        self.processor() == "gfx90a"
    }

    pub fn has_several_l2_caches(&self) -> bool {
        ["gfx940", "gfx941", "gfx942", "gfx950"].contains(&self.processor())
    }
}
