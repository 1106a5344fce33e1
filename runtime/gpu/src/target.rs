//! What the kernel generator knows about a GPU architecture.

use megenginelite_graph::DType;

use crate::{Api, DeviceInfo, Error, ErrorKind, Result};

/// The instruction that multiplies f16 matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    /// Plain multiply-adds, which every GPU has.
    Portable,
    /// AMD's two-element dot product.
    Dot,
    Mfma,
    Wmma11,
    Wmma12,
    /// NVIDIA's `mma.sync`.
    Mma,
    /// `mma.sync` and Hopper's `wgmma`.
    Wgmma,
}

/// A GPU architecture to compile for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub(crate) api: Api,
    name: String,
    pub(crate) wave: usize,
    pub(crate) unit: Unit,
    /// Whether the matrix unit takes bf16 too.
    unit_takes_bf16: bool,
    /// Whether it has a form for tf32, and the user allows that.
    pub(crate) takes_tf32: bool,
    /// Whether there are dot products of two f16, and of four signed bytes.
    pub(crate) dot2: bool,
    pub(crate) dot4: bool,
    /// 90 for `sm_90`; 0 for HIP.
    pub(crate) cuda_arch: u32,
    /// The most shared memory that a block may have.
    pub(crate) shared_bytes: usize,
    /// Steers tile sizes. It is that of a typical card, so that what was compiled ahead suits the device; only
    /// NVIDIA's cards, which differ tenfold within an architecture, give their own.
    pub(crate) compute_units: usize,
}

impl Target {
    /// Reads a name such as `gfx906`, `gfx90a:xnack-` or `sm_90`. An AMD name that we do not know gets portable code.
    pub fn parse(name: &str) -> Result<Self> {
        let plain = name.len() <= 64 && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"_:+-".contains(&c));
        let target = match (name.strip_prefix("gfx"), name.strip_prefix("sm_")) {
            (Some(rest), _) if plain && rest.starts_with(|c: char| c.is_ascii_digit()) => Some(Self::amd(name, rest)),
            (_, Some(rest)) if plain => rest.trim_end_matches('a').parse().ok().map(Self::nvidia),
            _ => None,
        };
        target.ok_or_else(|| {
            Error::new(ErrorKind::InvalidArgument, format!("{name:?} is not a GPU target such as gfx906 or sm_90"))
        })
    }

    pub(crate) fn of_device(device: &DeviceInfo) -> Result<Self> {
        let mut target = Self::parse(&device.arch)?;
        if ![32, 64].contains(&device.wave_width) {
            let message = format!("{} has waves of {} lanes, not 32 or 64", device.id(), device.wave_width);
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if device.wave_width != target.wave && target.has_matrix_unit() {
            target.unit = Unit::Portable;
        }
        target.wave = device.wave_width;
        if device.api == Api::Cuda {
            target.compute_units = device.compute_units;
        }
        Ok(target)
    }

    fn amd(name: &str, number: &str) -> Self {
        let chip = number.split(':').next().unwrap_or(number);
        let (unit, compute_units) = match chip {
            "906" => (Unit::Dot, 60),
            "926" | "928" | "936" => (Unit::Dot, 64),
            "908" => (Unit::Mfma, 120),
            "90a" => (Unit::Mfma, 104),
            "940" | "941" | "942" | "950" => (Unit::Mfma, 304),
            "1030" => (Unit::Dot, 40),
            "1011" | "1012" | "1031" | "1032" => (Unit::Dot, 16),
            "1033" | "1034" | "1035" | "1036" => (Unit::Dot, 6),
            "1100" => (Unit::Wmma11, 48),
            "1101" | "1102" | "1151" => (Unit::Wmma11, 24),
            "1103" | "1150" | "1152" | "1153" => (Unit::Wmma11, 6),
            "1200" | "1201" => (Unit::Wmma12, 32),
            _ => (Unit::Portable, 64),
        };
        Self {
            api: Api::Hip,
            name: name.into(),
            wave: if chip.starts_with('1') { 32 } else { 64 },
            unit,
            unit_takes_bf16: chip != "908",
            takes_tf32: false,
            dot2: unit != Unit::Portable,
            dot4: matches!(unit, Unit::Dot | Unit::Mfma),
            cuda_arch: 0,
            shared_bytes: 64 << 10,
            compute_units,
        }
    }

    fn nvidia(arch: u32) -> Self {
        let (unit, shared_kib, compute_units) = match arch {
            ..80 => (Unit::Portable, 48, 40),
            80 => (Unit::Mma, 163, 108),
            90 => (Unit::Wgmma, 227, 132),
            100 | 103 => (Unit::Mma, 227, 148),
            _ => (Unit::Mma, 99, 80),
        };
        Self {
            api: Api::Cuda,
            name: format!("sm_{arch}"),
            wave: 32,
            unit,
            unit_takes_bf16: true,
            takes_tf32: false,
            dot2: false,
            dot4: arch >= 61,
            cuda_arch: arch,
            shared_bytes: shared_kib << 10,
            compute_units,
        }
    }

    /// Lets products of f32 keep only 10 bits of their operands' mantissas, where that is faster.
    #[must_use]
    pub fn allowing_tf32(self) -> Self {
        let has_form = self.api == Api::Cuda || ["940", "941", "942"].contains(&self.chip());
        Self { takes_tf32: has_form && self.has_matrix_unit(), ..self }
    }

    pub fn api(&self) -> Api {
        self.api
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// `gfx906` for `gfx906:sramecc+:xnack-`. Code for it runs whatever the features are.
    pub(crate) fn without_features(&self) -> Self {
        Self { name: self.name.split(':').next().unwrap_or_default().into(), ..self.clone() }
    }

    fn has_matrix_unit(&self) -> bool {
        !matches!(self.unit, Unit::Portable | Unit::Dot)
    }

    /// `942` for `gfx942:xnack-`.
    pub(crate) fn chip(&self) -> &str {
        self.name.split(':').next().and_then(|name| name.strip_prefix("gfx")).unwrap_or_default()
    }

    /// u8 stands for its product with i8.
    pub(crate) fn multiplies_on_unit(&self, dtype: DType) -> bool {
        self.has_matrix_unit()
            && match dtype {
                DType::F16 => true,
                DType::BF16 => self.unit_takes_bf16,
                DType::I8 | DType::U8 => true,
                DType::F32 => self.unit == Unit::Mfma || self.takes_tf32,
                _ => false,
            }
    }

    /// What to try if the usual options fail. Hygon's chips descend from gfx906, but nothing public says which of its
    /// dot products each release of their compiler accepts.
    pub(crate) fn cautious_compiler_options(&self) -> Option<Vec<String>> {
        let is_hygon = ["926", "928", "936"].contains(&self.chip());
        is_hygon.then(|| [self.compiler_options(), vec!["-DNO_DOT_PRODUCTS".into()]].concat())
    }

    pub(crate) fn compiler_options(&self) -> Vec<String> {
        let standard = "-std=c++17".to_owned();
        match self.api {
            Api::Hip => vec![format!("--offload-arch={}", self.name), "-O3".into(), standard],
            Api::Cuda => {
                // wgmma is in the instruction set that only this one generation has.
                let suffix = if self.unit == Unit::Wgmma { "a" } else { "" };
                vec![format!("--gpu-architecture={}{suffix}", self.name), "-default-device".into(), standard]
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unlisted_target_keeps_its_name_and_gets_portable_code() {
        let target = Target::parse("gfx938:sramecc+:xnack-").unwrap();
        assert_eq!((target.unit, target.wave), (Unit::Portable, 64));
        assert_eq!(target.compiler_options()[0], "--offload-arch=gfx938:sramecc+:xnack-");
    }

    #[test]
    fn a_name_cannot_smuggle_options() {
        for name in ["", "gfx", "gfx906 -o x", "sm_", "sm_9x", "906", "gfx906/../x"] {
            assert!(Target::parse(name).is_err(), "{name}");
        }
    }
}
