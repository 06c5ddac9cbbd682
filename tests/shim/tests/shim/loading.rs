//! The shim is loaded into every program, however it was built.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ration_shim_tests::{Node, Running, json, output, reading, skip};

use crate::near;
use crate::nvidia::installed;

/// Compiles C source into the node's directory; `None` if there is no such compiler.
fn compile(
    node: &Node,
    compiler: &str,
    name: &str,
    source: &str,
    flags: &[&str],
) -> Option<PathBuf> {
    let (path, file) = (node.path(name), node.path("source.c"));
    fs::write(&file, source).unwrap();
    let status = Command::new(compiler)
        .arg(file)
        .arg("-o")
        .arg(&path)
        .args(flags)
        .current_dir(node.path(""))
        .status();
    assert!(status.ok()?.success());
    Some(path)
}

#[test]
fn a_program_without_cuda_gets_no_thread_and_no_socket() {
    let node = Node::start();
    let pod = node.pod("a", 0.5);
    let mut shell = Running::start(node.command("a", "sh", "-c").arg("echo ready; exec sleep 60"));
    assert_eq!(shell.line(), "ready");
    let process = PathBuf::from(format!("/proc/{}", shell.pid()));
    let state = || fs::read_to_string(process.join("stat")).unwrap();
    ration_shim_tests::eventually("it sleeps", || state().contains("(sleep) S"));
    assert!(fs::read_to_string(process.join("maps")).unwrap().contains("libgemini_shim_entry.so"));
    assert_eq!(fs::read_dir(process.join("task")).unwrap().count(), 1);
    assert!(pod.attached_pids().is_empty() && pod.read().is_empty());
}

#[test]
fn a_program_linked_against_the_driver_is_metered() {
    let node = Node::start();
    let pod = node.pod("a", 0.5);
    let source = "
        int cuInit(int), cuCtxCreate_v2(void **, int, int), cuModuleGetFunction(void **, void *, char *), cuCtxSynchronize(void);
        int cuLaunchKernel(void *, int, int, int, int, int, int, int, void *, void **, void **);
        int main(void) {
            long nanos = 200000000;
            void *context, *function, *parameters[] = {&nanos};
            return cuInit(0) || cuCtxCreate_v2(&context, 4, 0) || cuModuleGetFunction(&function, 0, \"work\")
                || cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, 0, parameters, 0) || cuCtxSynchronize();
        }";
    let program = compile(&node, "cc", "linked", source, &["./libcuda.so.1"]).unwrap();
    output(&mut node.command("a", &program, ""));
    output(node.command("a", &program, "").env("LD_PRELOAD", node.path("libgemini_shim.so")));
    let flags = ["./libcuda.so.1", "-fsanitize=address"];
    let sanitized = compile(&node, "cc", "sanitized", source, &flags).unwrap();
    output(node.command("a", "setarch", "-R").arg(sanitized).env("ASAN_OPTIONS", "detect_leaks=0"));
    near("seconds billed", reading(&pod, 0).used.as_secs_f64(), 0.6, 0.03);

    fs::remove_file(node.path("libgemini_shim.so")).unwrap();
    let ran = node.command("a", program, "").output().unwrap();
    assert!(ran.status.success() && String::from_utf8_lossy(&ran.stderr).contains("not limited"));
}

#[test]
fn the_entry_exports_what_the_shim_does_and_needs_no_particular_glibc() {
    let node = Node::start();
    let printed = |line: &str, file: &str| {
        let mut words = line.split(' ');
        let ran = Command::new(words.next().unwrap()).args(words).arg(node.path(file)).output();
        String::from_utf8(ran.unwrap().stdout).unwrap()
    };
    let entry = "entry/libgemini_shim_entry.so";
    let [wrapped, own] =
        ["libgemini_shim.so", entry].map(|it| printed("nm -Dj --defined-only", it));
    let wrapped = Vec::from_iter(wrapped.lines().filter(|name| !name.starts_with("gemini_")));
    assert!(wrapped.len() > 50);
    assert_eq!(Vec::from_iter(own.lines()), wrapped);
    let needs = printed("readelf -d", entry);
    assert!(needs.contains("SYMTAB") && !needs.contains("NEED"), "{needs}");
}

#[test]
fn other_interposers_still_find_the_next_function() {
    let node = Node::start();
    let source = "
        #define _GNU_SOURCE
        #include <dlfcn.h>
        int geteuid(void) {
            int (*next)(void) = dlsym(RTLD_NEXT, \"geteuid\");
            return next == geteuid || dlsym(RTLD_NEXT, \"absent\") || !dlerror() ? 1 : 4242;
        }";
    let library = compile(&node, "cc", "other.so", source, &["-shared", "-fPIC", "-ldl"]).unwrap();
    let preload = format!("{} {}", node.path("libgemini_shim.so").display(), library.display());
    assert_eq!(output(node.command("a", "id", "-u").env("LD_PRELOAD", preload)), "4242");
}

/// On Kubernetes the shim comes through `/etc/ld.so.preload`, which musl ignores.
#[test]
fn a_musl_image_starts() {
    let node = Node::start();
    let loader = format!("lib/ld-musl-{}.so.1", std::env::consts::ARCH);
    let source = "#include <stdio.h>\nint main(void) { return puts(\"started\") < 0; }";
    let Some(_) = compile(&node, "musl-gcc", "program", source, &[]) else {
        return skip("musl-gcc");
    };
    if !Command::new("chroot").args(["/", "true"]).output().is_ok_and(|ran| ran.status.success()) {
        return skip("the right to chroot");
    }
    ["etc", "lib"].iter().for_each(|dir| fs::create_dir(node.path(dir)).unwrap());
    fs::copy(Path::new("/").join(&loader), node.path(&loader)).unwrap();
    fs::write(node.path("etc/ld.so.preload"), "/libgemini_shim.so\n").unwrap();
    assert_eq!(
        output(
            node.command("a", "chroot", "")
                .arg(node.path(""))
                .arg("/program")
                .env_remove("LD_PRELOAD")
        ),
        "started"
    );
}

#[test]
fn the_portable_shim_limits_a_program_on_glibc_2_17() {
    let Some(glibc) = installed("glibc") else { return };
    let node = Node::start();
    let pod = node.pod("a", 0.3);
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../gemini-shim/build-portable.sh");
    let outputs = ["libgemini_shim.so", "libcuda.so.1", "cuda-load"].map(|name| node.path(name));
    assert!(Command::new(script).args(outputs).status().unwrap().success());

    let libraries = glibc.join("x86_64-conda-linux-gnu/sysroot/lib64");
    let mut old = node.command("a", libraries.join("ld-2.17.so"), "--inhibit-cache --library-path");
    old.arg(format!("{}:{}", libraries.display(), node.path("").display()));
    let result = json(old.arg(node.path("cuda-load")).args(["queue", "--seconds", "1.5"]));
    near("share", result["gpu_share"].as_f64().unwrap(), 0.3, 0.03);
    assert_eq!(pod.read().len(), 1);

    // This has no libdl.
    let mut old = node.command("a", libraries.join("ld-2.17.so"), "--inhibit-cache --library-path");
    old.arg(&libraries).arg(libraries.join("../usr/bin/getconf")).arg("GNU_LIBC_VERSION");
    assert_eq!(output(&mut old), "glibc 2.17");
}
