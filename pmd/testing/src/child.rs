//! Running part of a test in another process.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::{env, thread};

/// Set in the environment of the process that [`in_own_process`] starts.
const CHILD: &str = "MLX_PMD_TEST_CHILD";

/// Runs `work` in a forked child, and fails if it panics, crashes or hangs there.
#[allow(unsafe_code)]
pub fn in_forked_child(work: impl FnOnce()) {
    // SAFETY: the child ends here, and takes no lock of the test harness but its own output's.
    let status = unsafe {
        let child = libc::fork();
        assert!(child >= 0);
        if child == 0 {
            libc::alarm(300);
            let panic = catch_unwind(AssertUnwindSafe(work)).err();
            if let Some(text) = panic.as_ref().and_then(|it| it.downcast_ref::<String>()) {
                let _ = writeln!(std::io::stderr(), "in the child: {text}");
            }
            libc::_exit(panic.is_some().into());
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        status
    };
    assert_eq!(status, 0, "the child's wait status");
}

/// Runs the test binary again for the calling test alone, and runs `test` there. That lets a test
/// set resource limits without affecting the others.
pub fn in_own_process(test: impl FnOnce()) {
    if env::var_os(CHILD).is_some() {
        return test();
    }
    let mut child = Command::new(env::current_exe().unwrap());
    // glibc would reserve 64 MiB of addresses for the test thread's arena, and allocations from it
    // would escape a limit that is set later.
    child.env(CHILD, "1").env("MALLOC_ARENA_MAX", "1");
    let output = child.args(["--exact", thread::current().name().unwrap()]);
    let output = output.output().unwrap();
    let text = [output.stdout, output.stderr].concat();
    let text = String::from_utf8_lossy(&text);
    assert!(text.contains(" 1 passed"), "{}: {text}", output.status);
}
