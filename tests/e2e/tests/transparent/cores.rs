//! Runtimes size their pools from the quota.

use std::fs;

use ration_e2e::*;

use crate::Bench;

#[test]
fn after_any_idle_time_runtimes_see_the_cores_of_a_fixed_limit() {
    let build = "cat >Cores.java <<'END'
public class Cores {
    public static void main(String[] words) throws Exception {
        Thread.sleep(Long.parseLong(words[0]));
        System.out.println(Runtime.getRuntime().availableProcessors());
    }
}
END
javac Cores.java";
    let Some(bench) = Bench::with(&["javac"], build) else { return };
    let (group, rust) = (Group::create(), workload("cores").join(" "));
    let enter = group.dirs.iter().map(|dir| format!("echo $$ >{}/cgroup.procs; ", dir.display()));
    fs::write(bench.dir.path().join("fixed"), enter.collect::<String>() + "exec \"$@\"").unwrap();
    let seen = |run: &str, idle_ms: u32| {
        let script = format!("$RUN {rust} {idle_ms}; $RUN java Cores {idle_ms}");
        bench.shell(&script, run).succeeds()
    };
    group.set_quota(100_000);
    assert_eq!(seen("sh fixed", 0), "1\n1\n");
    group.set_quota(200_000);
    assert_eq!(seen("sh fixed", 0), "2\n2\n");

    let files = GpuFiles::create();
    for (flags, idle_ms) in [("", 0), ("", 3000), (&files.flag(), 0), ("--bank 0s", 300)] {
        let run =
            format!("{} run --tokens 200 --cpu-ceiling 200 {flags} --", built("ration").display());
        assert_eq!(seen(&run, idle_ms), "2\n2\n", "{flags} after {idle_ms} ms");
    }
}
