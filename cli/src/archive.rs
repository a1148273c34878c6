//! A run as one file: a tar of a manifest and the blobs that it leads to.

use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use hexfleet_kernel::BlobId;
use hexfleet_protocol::blobs::{BlobError, Blobs, FolderStore};
use hexfleet_protocol::to_json;
use hexfleet_protocol::transfer::{History, Manifest, TransferError};
use tempfile::{NamedTempFile, TempDir};

use crate::error::{Result, refuse};

const MANIFEST: &str = "hexfleet-run.json";
const BLOBS: &str = "blobs/";
const MAX_MANIFEST_BYTES: u64 = 16 << 20;

/// A folder of blobs, on their way into or out of a file.
pub(crate) struct Archive {
    folder: TempDir,
    pub(crate) blobs: Blobs,
}

impl Archive {
    pub(crate) fn empty() -> io::Result<Self> {
        let folder = tempfile::tempdir()?;
        Ok(Self {
            blobs: Blobs::new(FolderStore(folder.path().to_owned()), Duration::ZERO),
            folder,
        })
    }

    /// The file appears whole, and private. Returns its size.
    pub(crate) fn write(&self, manifest: &Manifest, path: &Path) -> io::Result<u64> {
        let beside = std::path::absolute(path)?;
        let mut tar = tar::Builder::new(NamedTempFile::new_in(beside.parent().unwrap_or(&beside))?);
        let mut add = |name: &str, size: u64, content: &mut dyn Read| {
            let mut header = tar::Header::new_gnu();
            header.set_size(size);
            header.set_mode(0o600);
            tar.append_data(&mut header, name, content)
        };
        let manifest = to_json(manifest);
        add(MANIFEST, manifest.len() as u64, &mut manifest.as_slice())?;
        for blob in fs_err::read_dir(self.folder.path())? {
            let blob = blob?;
            let name = format!("{BLOBS}{}", blob.file_name().display());
            add(&name, blob.metadata()?.len(), &mut fs_err::File::open(blob.path())?)?;
        }
        let file = tar.into_inner()?;
        file.as_file().sync_all()?;
        Ok(file.persist(path)?.metadata()?.len())
    }

    pub(crate) async fn read(path: &Path) -> Result<(Self, Manifest)> {
        let (archive, file) = (Self::empty()?, fs_err::File::open(path)?);
        let manifest = match archive.unpack(file) {
            Ok(Some(manifest)) => manifest,
            Err(error) if error.kind() == io::ErrorKind::StorageFull => return Err(error.into()),
            _ => return damaged(),
        };
        match archive.verify(&manifest).await {
            Err(TransferError::Blob(BlobError::Missing(_) | BlobError::Damaged(_))) => damaged(),
            verified => Ok(verified.map(|()| (archive, manifest))?),
        }
    }

    async fn verify(&self, manifest: &Manifest) -> Result<(), TransferError> {
        let history = History::load(manifest, &self.blobs).await?;
        for id in history.blobs().into_iter().chain(manifest.output.values()) {
            self.blobs.verify(id).await?;
        }
        Ok(())
    }

    fn unpack(&self, file: impl Read) -> io::Result<Option<Manifest>> {
        let mut manifest = None;
        for entry in tar::Archive::new(file).entries()? {
            let mut entry = entry?;
            let name = entry.path()?.to_string_lossy().trim_start_matches("./").to_owned();
            if name == MANIFEST {
                manifest = Some(serde_json::from_reader(entry.take(MAX_MANIFEST_BYTES))?);
            } else if let Some(id) =
                name.strip_prefix(BLOBS).and_then(|id| id.parse::<BlobId>().ok())
            {
                io::copy(
                    &mut entry,
                    &mut fs_err::File::create(self.folder.path().join(id.as_str()))?,
                )?;
            }
        }
        Ok(manifest)
    }
}

fn damaged<T>() -> Result<T> {
    refuse("it is damaged or cut short, or `hexfleet export` did not make it; export the run again")
}
