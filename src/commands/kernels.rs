//! `kernels`: the source of the elementwise kernels.

use anyhow::{Context, Result};
use megenginelite_engine::gpu::{Api, offline};

use crate::args::{Kernels, Language};
use crate::files::atomic;
use crate::text::say;

pub fn kernels(Kernels { language, folder }: &Kernels) -> Result<()> {
    let files = offline::elementwise_sources(match language {
        Language::Hip => Some(Api::Hip),
        Language::Cuda => Some(Api::Cuda),
        Language::Cpp => None,
    })?;
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
    for (name, source) in &files {
        atomic::write_bytes(&folder.join(name), source)?;
    }
    Ok(say(format!("wrote {} files to {}", files.len(), folder.display()))?)
}
