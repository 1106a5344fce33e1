//! A model file that large weights are read from when they are packed, so that memory never holds them twice.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use megenginelite_graph::{AlignedBytes, Constant, Error, Limits, Result, Tensor, TensorType, ensure, error};
use xxhash_rust::xxh3::xxh3_64;

/// Smaller files and tensors are simply copied: they would save little memory.
const LARGE_FILE: usize = 16 << 20;
const LARGE_TENSOR: usize = 64 << 10;

pub struct ModelFile {
    file: File,
    opened: Metadata,
    /// Until [`Self::release`].
    contents: Mutex<Option<Arc<AlignedBytes>>>,
}

fn unreadable(cause: io::Error) -> Error {
    error!(Io, "cannot read the model: {cause}")
}

impl ModelFile {
    /// Reads a whole file or pipe.
    pub fn read(path: &Path, limits: &Limits) -> Result<(Arc<Self>, Arc<AlignedBytes>)> {
        let mut file = File::open(path).map_err(unreadable)?;
        let opened = file.metadata().map_err(unreadable)?;
        ensure!(!opened.is_dir(), Io, "cannot read the model: it is a folder");
        #[cfg(unix)]
        {
            use std::os::unix::fs::FileTypeExt;
            ensure!(!opened.file_type().is_char_device(), Io, "cannot read the model: it is a device");
        }
        let mut piped = Vec::new();
        if !opened.is_file() {
            (&file).take((limits.memory as u64).saturating_add(1)).read_to_end(&mut piped).map_err(unreadable)?;
        }
        let len = if opened.is_file() { usize::try_from(opened.len()).unwrap_or(usize::MAX) } else { piped.len() };
        limits.check_memory(len).map_err(|error| error.context("the model file"))?;
        let mut contents = AlignedBytes::zeroed(len)?;
        if opened.is_file() {
            file.read_exact(&mut contents).map_err(unreadable)?
        } else {
            contents.copy_from_slice(&piped)
        }
        let contents = Arc::new(contents);
        let kept = (opened.is_file() && len >= LARGE_FILE).then(|| contents.clone());
        Ok((Arc::new(Self { file, opened, contents: Mutex::new(kept) }), contents))
    }

    fn contents(&self) -> MutexGuard<'_, Option<Arc<AlignedBytes>>> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Frees the copy in memory, unless the file has been written to since it was read.
    pub fn release(&self) {
        let stamp = |metadata: &Metadata| Some((metadata.len(), metadata.modified().ok()?));
        if self.file.metadata().is_ok_and(|now| stamp(&now).is_some() && stamp(&now) == stamp(&self.opened)) {
            *self.contents() = None;
        }
    }

    /// A constant that reads `bytes` when it needs them, if they are a large part of this file.
    pub(crate) fn constant(self: &Arc<Self>, ty: &TensorType, bytes: &[u8]) -> Option<Constant> {
        let contents = self.contents().clone().filter(|_| bytes.len() >= LARGE_TENSOR && bytes.len() == ty.bytes())?;
        let start = bytes.as_ptr().addr().checked_sub(contents.as_ptr().addr())?;
        contents.get(start..)?.get(..bytes.len())?;
        let (file, hash) = (self.clone(), xxh3_64(bytes));
        let head = TensorType::new(ty.dtype(), [32])
            .and_then(|head| Tensor::from_bytes(head.clone(), &bytes[..head.bytes()]))
            .ok();
        Some(Constant::deferred(ty.clone(), head, move |ty| {
            Tensor::build(ty.clone(), |data| file.fetch(start, hash, data))
        }))
    }

    fn fetch(&self, start: usize, hash: u64, data: &mut [u8]) -> Result<()> {
        let contents = self.contents().clone();
        if let Some(contents) = contents {
            data.copy_from_slice(&contents[start..][..data.len()]);
            return Ok(());
        }
        let read = self.read_at(start as u64, data);
        let is_cut = read.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof);
        ensure!(
            !is_cut && (read.is_err() || xxh3_64(data) == hash),
            Io,
            "these input shapes need weights from the model's file, which has been overwritten; load it again"
        );
        read.map_err(unreadable)
    }

    #[cfg(unix)]
    fn read_at(&self, start: u64, data: &mut [u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(&self.file, data, start)
    }

    #[cfg(not(unix))]
    fn read_at(&self, start: u64, data: &mut [u8]) -> io::Result<()> {
        let _cursor = self.contents();
        io::Seek::seek(&mut &self.file, io::SeekFrom::Start(start))?;
        (&self.file).read_exact(data)
    }
}

impl std::fmt::Debug for ModelFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.file.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use megenginelite_graph::{DType, ErrorKind};

    use super::*;

    #[test]
    fn a_deferred_weight_is_the_loaded_one_or_an_error() {
        let path = std::env::temp_dir().join(format!("megenginelite-model-file-{}", std::process::id()));
        let load = || {
            std::fs::write(&path, vec![7; LARGE_FILE]).unwrap();
            let (file, contents) = ModelFile::read(&path, &Limits::default()).unwrap();
            let ty = TensorType::new(DType::U8, [LARGE_TENSOR]).unwrap();
            (file.constant(&ty, &contents[3..][..LARGE_TENSOR]).unwrap(), file)
        };
        let overwrite = || std::fs::write(&path, vec![8; LARGE_FILE + 1]).unwrap();

        let (weight, file) = load();
        overwrite();
        file.release();
        assert_eq!(weight.tensor().unwrap().bytes(), [7; LARGE_TENSOR]);

        let (weight, file) = load();
        file.release();
        overwrite();
        assert_eq!(weight.tensor().unwrap_err().kind(), ErrorKind::Io);

        let (weight, file) = load();
        file.release();
        std::fs::remove_file(&path).unwrap();
        assert_eq!(weight.tensor().unwrap().bytes(), [7; LARGE_TENSOR]);
    }
}
