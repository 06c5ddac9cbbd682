//! KuScale's layout: a directory per client with `total_runtime`, `gpu_limit` and `gpu_request`.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use nix::sys::statfs::{
    BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, SYSFS_MAGIC, TMPFS_MAGIC,
    XFS_SUPER_MAGIC, fstatfs,
};
use ration_policy::Percent;

use super::{GpuBackend, thousandths};
use crate::model::{ErrorKind, GpuLimit, GpuReading, GpuSource, GpuTerms, OnFile, Result};

/// Writing to this file, in `gemini` beside `IDs`, makes Gemini read the limits again.
const RELOAD_FILE: &str = "resource_conf";

/// Opens an absolute path through no link. It had none when the pod was added, so any is a plant.
fn open_unfollowed(path: &Path) -> nix::Result<OwnedFd> {
    let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_PATH | OFlag::O_CLOEXEC;
    let root = nix::fcntl::open("/", flags, Mode::empty())?;
    path.iter().try_fold(root, |dir, name| openat(dir, name, flags, Mode::empty()))
}

/// A client's directory. Its files are opened anew each time, since writers may replace them.
pub(super) struct ClientDir {
    dir: File,
    path: PathBuf,
    owner: Option<u32>,
}

impl ClientDir {
    pub(super) fn open(path: &Path, owner: Option<u32>) -> Result<Self> {
        let dir = open_unfollowed(path).on("open the GPU directory", path)?;
        // The tick reads these files, so a user must not choose a file system that can hang.
        let local = [
            TMPFS_MAGIC,
            SYSFS_MAGIC,
            EXT4_SUPER_MAGIC,
            XFS_SUPER_MAGIC,
            BTRFS_SUPER_MAGIC,
            OVERLAYFS_SUPER_MAGIC,
        ];
        if owner.is_some() && !local.contains(&fstatfs(&dir).on("inspect", path)?.filesystem_type())
        {
            return Err(ErrorKind::Denied.because(format!(
                "{} is not on a local file system: use one under /dev/shm",
                path.display()
            )));
        }
        Ok(Self { dir: dir.into(), path: path.to_owned(), owner })
    }

    /// Tenants can write to the directory, so a link, a pipe or someone else's file is refused.
    fn file(&self, name: &str, access: OFlag) -> Result<File> {
        let path = self.path.join(name);
        let flags = access | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let file = File::from(openat(&self.dir, name, flags, Mode::empty()).on("open", &path)?);
        let about = file.metadata().on("inspect", &path)?;
        if !about.is_file() || about.nlink() > 1 {
            return Err(
                ErrorKind::Invalid.because(format!("{} is not a plain file", path.display()))
            );
        }
        if self.owner.is_some_and(|owner| owner != about.uid()) {
            return Err(
                ErrorKind::Denied.because(format!("{} belongs to another user", path.display()))
            );
        }
        Ok(file)
    }

    fn read(&self, name: &str) -> Result<Option<u64>> {
        let mut buffer = [0; 64];
        let length = self.file(name, OFlag::O_RDONLY)?.read_at(&mut buffer, 0);
        let text = &buffer[..length.on("read", &self.path.join(name))?];
        Ok(str::from_utf8(text).ok().and_then(|text| text.trim().parse().ok()))
    }

    /// Writes in place, as sysfs requires, and so that a reader of a plain file never finds it empty
    /// or with digits of the old value at its end.
    fn write(&self, name: &str, value: u32) -> Result<()> {
        let file = self.file(name, OFlag::O_WRONLY)?;
        let text = format!("{value}\n");
        let written = if GpuSource::is_module(&self.path) {
            file.write_all_at(text.as_bytes(), 0)
        } else {
            let padded = format!("{text:\n<5}");
            file.write_all_at(padded.as_bytes(), 0).and_then(|()| file.set_len(text.len() as u64))
        };
        written.on("write", &self.path.join(name))
    }

    pub(super) fn total_runtime(&self) -> Result<Duration> {
        self.read("total_runtime")?.map(Duration::from_nanos).ok_or_else(|| {
            let path = self.path.join("total_runtime");
            ErrorKind::Invalid
                .because(format!("{} does not hold a whole number of nanoseconds", path.display()))
        })
    }
}

pub(super) struct FileBackend {
    gpu: String,
    dir: ClientDir,
    reload: Option<ClientDir>,
    lowest: Percent,
    /// The limit and the request.
    written: Option<[u32; 2]>,
}

impl FileBackend {
    pub(super) fn open(gpu: &str, dir: ClientDir, lowest: Percent) -> Result<Self> {
        dir.file("total_runtime", OFlag::O_RDONLY)?;
        for name in ["gpu_limit", "gpu_request"] {
            dir.file(name, OFlag::O_RDWR)?;
        }
        let root =
            dir.path.parent().filter(|parent| parent.ends_with("IDs")).and_then(Path::parent);
        let reload = root.and_then(|root| ClientDir::open(&root.join("gemini"), dir.owner).ok());
        let reload = reload.filter(|gemini| gemini.file(RELOAD_FILE, OFlag::O_RDONLY).is_ok());
        Ok(Self { gpu: gpu.to_owned(), dir, reload, lowest, written: None })
    }

    fn write(&mut self, limit: u32, request: u32) -> Result<()> {
        self.written = None;
        self.dir.write("gpu_limit", limit)?;
        self.dir.write("gpu_request", request)?;
        if let Some(gemini) = &self.reload {
            gemini.write(RELOAD_FILE, 0)?;
        }
        self.written = Some([limit, request]);
        Ok(())
    }
}

impl GpuBackend for FileBackend {
    fn read(&mut self, _interval: Duration) -> Result<GpuReading> {
        Ok(GpuReading::of_one(&self.gpu, self.dir.total_runtime()?, GpuTerms::default()))
    }

    fn set_limit(
        &mut self,
        _id: &str,
        GpuLimit { limit, guaranteed, .. }: GpuLimit,
    ) -> Result<bool> {
        // KuScale's module would pass a request below its lowest on ten times too high.
        let is_too_low = guaranteed < self.lowest && guaranteed < limit;
        let request = if is_too_low { 0 } else { thousandths(guaranteed.max(self.lowest)) };
        let limit = thousandths(limit.max(self.lowest));
        let differs = self.written != Some([limit, request]);
        if differs {
            self.write(limit, request)?;
        }
        Ok(differs)
    }

    fn was_changed(&mut self) -> Result<bool> {
        let Some(written) = self.written else { return Ok(false) };
        let found = [self.dir.read("gpu_limit")?, self.dir.read("gpu_request")?];
        self.written.take_if(|_| found != written.map(|value| Some(value.into())));
        Ok(self.written.is_none())
    }

    fn release(mut self: Box<Self>) -> Result<()> {
        self.write(1000, 0)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn percent(percent: f64) -> GpuLimit {
        GpuLimit { resting: Percent(1.0), ..GpuLimit::fixed(Percent(percent)) }
    }

    fn client(root: &Path) -> PathBuf {
        let dir = root.join("IDs/3");
        fs::create_dir_all(&dir).unwrap();
        for name in ["total_runtime", "gpu_limit", "gpu_request"] {
            fs::write(dir.join(name), "1000\n").unwrap();
        }
        dir
    }

    fn open(dir: &Path, owner: Option<u32>) -> Result<FileBackend> {
        FileBackend::open("0", ClientDir::open(dir, owner)?, Percent(0.1))
    }

    #[test]
    fn limits_are_thousandths_and_fire_the_reload() {
        let root = tempfile::tempdir().unwrap();
        let dir = client(root.path());
        let reload = root.path().join("gemini/resource_conf");
        fs::create_dir(root.path().join("gemini")).unwrap();
        fs::write(&reload, "").unwrap();
        let mut backend = open(&dir, None).unwrap();
        assert_eq!(
            [backend.set_limit("0", percent(5.37)), backend.set_limit("0", percent(5.31))],
            [Ok(true), Ok(false)]
        );
        let read = |path: PathBuf| fs::read_to_string(path).unwrap();
        assert_eq!(
            [dir.join("gpu_limit"), dir.join("gpu_request"), reload].map(read),
            ["53\n", "53\n", "0\n"]
        );

        assert_eq!(backend.was_changed(), Ok(false));
        fs::write(dir.join("gpu_limit"), "1000").unwrap();
        assert_eq!(
            [backend.was_changed(), backend.set_limit("0", percent(5.3))],
            [Ok(true), Ok(true)]
        );
        assert_eq!(read(dir.join("gpu_limit")), "53\n");

        backend.set_limit("0", GpuLimit { guaranteed: Percent(20.0), ..percent(100.0) }).unwrap();
        assert_eq!([dir.join("gpu_limit"), dir.join("gpu_request")].map(read), ["1000\n", "200\n"]);
        assert_eq!(backend.was_changed(), Ok(false));
    }

    #[test]
    fn a_link_planted_on_the_way_is_not_followed() {
        let (root, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        client(elsewhere.path());
        std::os::unix::fs::symlink(elsewhere.path().join("IDs"), root.path().join("IDs")).unwrap();
        assert!(open(&elsewhere.path().join("IDs/3"), None).is_ok());
        assert!(open(&root.path().join("IDs/3"), None).is_err());
    }

    #[test]
    fn links_pipes_and_other_users_files_are_refused() {
        let root = tempfile::tempdir().unwrap();
        let dir = client(root.path());
        let stranger = nix::unistd::geteuid().as_raw() + 1;
        assert_eq!(open(&dir, Some(stranger)).err().unwrap().kind(), ErrorKind::Denied);

        let mut backend = open(&dir, None).unwrap();
        let (victim, limit) = (root.path().join("victim"), dir.join("gpu_limit"));
        fs::write(&victim, "precious").unwrap();
        for link in [std::os::unix::fs::symlink::<&Path, &Path>, fs::hard_link::<&Path, &Path>] {
            fs::remove_file(&limit).unwrap();
            link(&victim, &limit).unwrap();
            assert!(backend.set_limit("0", percent(50.0)).is_err());
        }
        assert_eq!(fs::read_to_string(&victim).unwrap(), "precious");

        fs::remove_file(dir.join("total_runtime")).unwrap();
        nix::unistd::mkfifo(&dir.join("total_runtime"), Mode::S_IRWXU).unwrap();
        assert!(backend.read(Duration::ZERO).unwrap_err().to_string().contains("not a plain file"));
    }
}
