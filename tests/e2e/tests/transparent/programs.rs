//! Real programs, however they were built.

use crate::Bench;

/// It looks functions up and starts a thread, and with an argument it writes past a buffer.
const PROBE: &str = r#"cat >probe.c <<'END'
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static void *greet(void *unused) { puts("a thread"); return unused; }
int main(int count, char **words) {
    pthread_t thread;
    char line[999], *buffer = malloc(4);
    pthread_create(&thread, 0, greet, 0);
    pthread_join(thread, 0);
    printf("puts %d, cuInit %d\n", !!dlsym(RTLD_NEXT, "puts"), !!dlsym(RTLD_DEFAULT, "cuInit"));
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "[stack]")) printf("stack %.4s\n", strchr(line, ' ') + 1);
    fclose(maps);
    if (count > 1) buffer[count + 2] = 0;
    free(buffer);
    return 42;
}
END"#;
const PROBED: &str = "a thread\nputs 1, cuInit 0\nstack rw-p\n";

/// Builds the probe with each of these commands, and runs it as the command and as a script's child.
fn probe(programs: &[&str], compilers: &[&str]) -> Option<Bench> {
    let bench = Bench::with(programs, PROBE)?;
    for compiler in compilers {
        let build = format!("{compiler} -g -pthread probe.c -o probe");
        ration_e2e::Outcome::succeeds(&mut bench.shell(&build, ""));
        // A sanitizer's fixed addresses can collide with random ones.
        bench.same("setarch -R $RUN ./probe", PROBED);
        bench.same("setarch -R $RUN sh -c './probe; echo $?'", "\n42\n");
    }
    Some(bench)
}

#[test]
fn sanitizers() {
    let gcc = ["thread", "leak", "undefined", "address -static-libasan", "address"];
    let compilers = gcc.map(|kind| format!("cc -fsanitize={kind}"));
    let Some(bench) = probe(&["cc"], &compilers.each_ref().map(String::as_str)) else { return };
    let overflow = "ASAN_OPTIONS=exitcode=9 ./probe over 2>&1 | grep -o \"SUMMARY.*overflow\"";
    bench.same(&format!("setarch -R $RUN sh -c '{overflow}'"), "heap-buffer-overflow");
    let preloaded = "LD_PRELOAD=$(cc -print-file-name=libasan.so) ASAN_OPTIONS=detect_leaks=0";
    bench.same(&format!("{preloaded} setarch -R $RUN echo ran"), "ran");
}

#[test]
fn musl_and_32_bit_programs() {
    probe(&["cc", "musl-gcc"], &["musl-gcc", "cc -m32", "cc -static-libgcc"]);
}

#[test]
fn debuggers() {
    let Some(bench) = probe(&["cc", "gdb", "strace", "valgrind"], &["cc"]) else { return };
    let gdb = "gdb -q -batch -ex 'break main' -ex run -ex 'print count' -ex 'return 0' ./probe";
    bench.same(&format!("$RUN {gdb} | sed 's/0x[0-9a-f]*//g'"), "$1 = 1");
    bench.same("$RUN strace -qq -e trace=write,clone,socket ./probe", "write(1, \"a thread");
    bench.same("$RUN valgrind -q --leak-check=full ./probe", "puts 1, cuInit 0");
}

#[test]
fn a_preload_of_the_users_own() {
    let build = r#"cat >own.c <<'END'
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
int geteuid(void) {
    int (*next)(void) = dlsym(RTLD_NEXT, "geteuid");
    return next == geteuid || dlsym(RTLD_NEXT, "absent") || !dlerror() ? 1 : 4242;
}
END
cat >lookup.c <<'END'
#include <stdio.h>
void *dlsym(void *library, const char *name) { return puts(name), (void *)7; }
END
cat >asks.c <<'END'
#include <dlfcn.h>
#include <stdio.h>
int main(void) { printf("found %p\n", dlsym(0, "anything")); }
END
cc -shared -fPIC own.c -o own.so; cc -shared -fPIC lookup.c -o lookup.so; cc asks.c -o asks
echo 'int cuInit(int flags) { return 9; }' | cc -shared -fPIC -xc - -o stub.so
echo 'int cuInit(int); int main(void) { return cuInit(0); }' | cc -xc - -xnone ./stub.so -o stubbed"#;
    let Some(bench) = Bench::with(&["cc"], build) else { return };
    bench.same("$RUN sh -c 'LD_PRELOAD=\"$LD_PRELOAD ./own.so\" id -u'", "4242");
    bench.same("$RUN sh -c 'LD_PRELOAD=./own.so:$LD_PRELOAD id -u'", "4242");
    bench.same("$RUN sh -c 'LD_PRELOAD=$LD_PRELOAD:./lookup.so ./asks'", "anything\nfound 0x7");
    bench.same("$RUN ./stubbed; echo $?", "9");
    bench.same("LD_PRELOAD=libm.so.6 $RUN grep -om1 libm.so.6 /proc/self/maps", "libm.so.6");
    bench.same("$RUN sh -c 'eval \"LD_PRELOAD=$LD_PRELOAD /bin/echo expanded\"'", "expanded");
}

#[test]
fn a_pipeline_and_make() {
    let build = r"printf 'all: a b c\n\t@cat $^\na b c:\n\t@echo $@ >$@\n' >Makefile
        printf 'all:\n\t+@$(RUN) make -sB\n' >outer.mk";
    let Some(bench) = Bench::with(&["make"], build) else { return };
    bench.same("$RUN yes | $RUN head -2 | $RUN sort; echo ${PIPESTATUS[*]}", "y\ny\n141 0 0");
    bench.same("$RUN sh -c 'seq 9 | sort -r | head -1; exit 126'", "9");
    bench.same("$RUN make -sBj4", "a\nb\nc\n");
    // The inner make warns unless it gets the outer one's descriptors.
    bench.same("make -sj4 -f outer.mk", "a\nb\nc\n");
}

#[test]
fn pythons_multiprocessing() {
    let build = "cat >pool.py <<'END'
import ctypes, multiprocessing
if __name__ == '__main__':
    for method in 'fork', 'spawn', 'forkserver':
        with multiprocessing.get_context(method).Pool() as pool:
            print(method, sum(pool.map(abs, range(-99, 0))), pool._processes)
    print(hasattr(ctypes.CDLL(None), 'cuInit'))
END";
    let Some(bench) = Bench::with(&["python3"], build) else { return };
    bench.same("$RUN python3 pool.py", "forkserver 4950");
}

#[test]
fn a_jvm() {
    let build = r#"cat >Hello.java <<'END'
public class Hello {
    public static void main(String[] words) throws Exception {
        Runtime.getRuntime().addShutdownHook(new Thread(() -> System.out.println("hook")));
        System.out.println(java.util.stream.IntStream.range(0, 100).parallel().sum());
        System.exit(new ProcessBuilder("sh", "-c", "exit 5").start().waitFor());
    }
}
END
javac Hello.java"#;
    let Some(bench) = Bench::with(&["javac"], build) else { return };
    bench.same("$RUN java Hello", "4950\nhook\n");
}

#[test]
fn a_go_program() {
    let build = r#"cat >main.go <<'END'
package main
import ("fmt"; "os"; "os/signal"; "os/user"; "syscall")
func main() {
    heard := make(chan os.Signal, 1)
    signal.Notify(heard, syscall.SIGUSR1)
    go syscall.Kill(os.Getpid(), syscall.SIGUSR1)
    me, _ := user.Current()
    fmt.Println(<-heard, me.Username, signal.Ignored(syscall.SIGHUP))
    os.Exit(3)
}
END
GOCACHE=$PWD/cache go build -o program main.go"#;
    let Some(bench) = Bench::with(&["go"], build) else { return };
    bench.same("nohup $RUN ./program </dev/null", "user defined signal 1 root true");
}
