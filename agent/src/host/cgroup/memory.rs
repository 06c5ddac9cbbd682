//! A cgroup's memory, which Ration reports and does not limit.

use std::fs;
use std::path::Path;

use super::{ancestors, files};

/// The memory that cannot simply be dropped, as kubelet counts it. `dir` holds the CPU limit.
pub(crate) fn working_set(dir: &Path) -> Option<u64> {
    read(dir, "memory.current", "inactive_file ").or_else(|| {
        // On v1 the memory controller is mounted beside the cpu controller.
        let mount = ancestors(dir).last()?;
        let twin = mount.with_file_name("memory").join(dir.strip_prefix(mount).ok()?);
        read(&twin, "memory.usage_in_bytes", "total_inactive_file ")
    })
}

fn read(dir: &Path, usage: &str, inactive: &str) -> Option<u64> {
    let text = |name: &str| fs::read_to_string(dir.join(name)).ok();
    let usage = files::number(&text(usage)?)?;
    let inactive =
        files::number(text("memory.stat")?.lines().find_map(|line| line.strip_prefix(inactive))?)?;
    Some(usage.saturating_sub(inactive))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inactive_files_are_left_out_on_either_version() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("v2/pod/memory.current", "900\n"),
            ("v2/pod/memory.stat", "anon 1\ninactive_file 200\n"),
            ("cpu,cpuacct/cgroup.procs", ""),
            ("cpu,cpuacct/pods/cgroup.procs", ""),
            ("memory/pods/a/memory.usage_in_bytes", "500\n"),
            ("memory/pods/a/memory.stat", "inactive_file 0\ntotal_inactive_file 100\n"),
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let read = ["v2/pod", "cpu,cpuacct/pods/a", "cpu,cpuacct/pods/b"];
        assert_eq!(
            read.map(|dir| working_set(&root.path().join(dir))),
            [Some(700), Some(400), None]
        );
    }
}
