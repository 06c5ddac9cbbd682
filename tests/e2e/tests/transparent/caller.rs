//! What a caller sets up for a command, sends to it and sees of it.

use crate::Bench;

#[test]
fn signal_dispositions_descriptors_limits_and_the_user_are_inherited() {
    let Some(bench) = Bench::with(&[], "") else { return };
    let status =
        "grep -E '^(Sig(Blk|Ign)|Uid|Gid|Groups|Umask|NoNewPrivs|Cpus_allowed)' /proc/self/status";
    bench.same(&format!("$RUN {status}"), "SigIgn");
    let odd = "env --ignore-signal=PIPE,CHLD,HUP,SEGV,RTMIN --block-signal=TERM,USR1,TSTP";
    bench.same(&format!("umask 077; {odd} taskset 1 $RUN {status}"), "SigBlk:\t0000000000084200");
    bench.same(&format!("{odd} $RUN sh -c 'exit 7'; echo $?"), "7");
    bench.same("ulimit -Sn 77 -Ss 4000 -Sc 5; nice $RUN sh -c 'cat /proc/self/limits; nice'", "77");
    let list =
        "sh -c 'for n in 0 1 2 3 4 5 6 7 8 9; do test -e /proc/$$/fd/$n && echo $n >&7; done'";
    bench.same(&format!("$RUN {list} 7>&1"), "0\n1\n2\n7\n");
    bench.same(&format!("$RUN {list} 7>&1 <&- >&- 2>&-"), "7\n");
    bench.same("$RUN printf '[%s]' '' -q 'a b' -- $'\\n'", "[][-q][a b][--][\n]");
}

#[test]
fn a_pipe_ends_when_the_command_closes_it() {
    let Some(bench) = Bench::with(&[], "mkfifo over") else { return };
    let reader = "{ cat; echo ended; echo >over; }";
    bench.same(&format!("$RUN sh -c 'exec >&-; read _ <over' | {reader}"), "ended");
    bench.same(&format!("$RUN sh -c 'exec 5>&-; read _ <over' 5>&1 >&2 | {reader}"), "ended");
}

/// `caller.py SCRIPT` starts `$RUN COMMAND` as `job`, in a group of its own, and runs the script.
const CALLER: &str = r#"cat >caller.py <<'END'
import os, shlex, subprocess, sys
from signal import *
job = subprocess.Popen(shlex.split(os.environ["RUN"]) + sys.argv[2:], stdout=subprocess.PIPE, text=True,
                       preexec_fn=os.setpgrp)
def hear(): print(job.stdout.readline(), end="")
def change(flag):
    seen = os.waitid(os.P_PID, job.pid, flag)
    print("change", seen.si_code, seen.si_status)
pid = int(job.stdout.readline())
exec(sys.argv[1])
print(job.stdout.read(), "status", job.wait())
END
cat >listen.c <<'END'
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
int main(void) {
    sigset_t all;
    int got;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, 0);
    printf("%d\n", getpid());
    while (!fflush(stdout) && !sigwait(&all, &got) && got != SIGRTMAX) printf("got %d\n", got);
}
END
cc listen.c -o listen"#;

#[test]
fn each_signal_arrives_once_whether_it_is_sent_to_the_process_or_its_group() {
    let Some(bench) = Bench::with(&["cc", "python3"], CALLER) else { return };
    for send in ["os.kill", "os.killpg"] {
        // The last signal goes through `ration run`, and so comes after any that it has passed on twice.
        let script = format!(
            "for it in sorted(valid_signals() - {{SIGKILL, SIGSTOP, SIGCHLD, SIGRTMAX}}): \
             {send}(job.pid, it); hear(); os.kill(job.pid, SIGRTMAX - 1); hear()\n\
             os.kill(job.pid, SIGRTMAX)"
        );
        bench.same(&format!("python3 caller.py '{script}' ./listen"), "got 15\ngot 63\ngot 16\n");
    }
    let script = "hear(); os.kill(job.pid, SIGRTMAX)";
    let alarm = r#"RUN="perl -e alarm+2;exec@ARGV -- $RUN""#;
    bench.same(&format!("{alarm} python3 caller.py '{script}' ./listen"), "got 14");
}

#[test]
fn it_dies_of_what_its_command_dies_of() {
    let Some(bench) = Bench::with(&["cc", "python3"], CALLER) else { return };
    for (signal, status) in [("KILL", 9), ("PIPE", 13), ("SEGV", 11), ("RTMIN", 34)] {
        let command = format!("bash -c 'ulimit -c 0; echo $$; kill -{signal} $$'");
        bench.same(&format!("python3 caller.py '' {command}"), &format!("status -{status}"));
    }
    // `timeout` makes a group of its own, unless it leads one.
    let interrupted = "python3 caller.py 'os.killpg(job.pid, SIGINT)'";
    bench.same(&format!("{interrupted} timeout 60 sh -c 'echo $$; exec sleep 60'"), "status -2");
}

#[test]
fn it_stops_and_goes_on_with_its_command() {
    let Some(bench) = Bench::with(&["cc", "python3"], CALLER) else { return };
    for (stop, go_on) in [
        ("os.killpg(job.pid, SIGTSTP)", "os.killpg(job.pid, SIGCONT)"),
        ("os.kill(job.pid, SIGTSTP)", "os.kill(job.pid, SIGCONT)"),
        ("os.kill(pid, SIGSTOP)", "os.killpg(job.pid, SIGCONT)"),
        ("os.kill(pid, SIGSTOP)", "os.kill(pid, SIGCONT)"),
    ] {
        let round = format!("{stop}; change(os.WSTOPPED); {go_on}; change(os.WCONTINUED)");
        let script = format!("{round}; os.kill(pid, SIGTERM)");
        let command = "sh -c 'echo $$; exec sleep 60'";
        bench.same(&format!("python3 caller.py '{script}' {command}"), "change 6 18\n status -15");
    }
}

#[test]
fn a_shell_on_a_terminal_controls_it_as_a_job() {
    let build = r#"cat >jobs.sh <<'END'
set -m
$RUN sh -c 'test -t 0 -a -t 1 -a -t 2 && echo terminal; kill -TSTP 0; echo back; exit 4'
echo stopped $?
fg >/dev/null
echo ended $?
$RUN timeout 60 sh -c 'stty echo; kill -TSTP 0; stty echo; echo set'
fg >/dev/null
$RUN head -1 &
wait $!
echo reading $?
exec 2>&-
kill -9 %1
END"#;
    let Some(bench) = Bench::with(&["python3"], build) else { return };
    let terminal = "python3 -c 'import pty; pty.spawn([\"bash\", \"jobs.sh\"])'";
    bench.same(terminal, "terminal\r\nstopped 148\r\nback\r\nended 4\r\nset\r\nreading 149");
}
