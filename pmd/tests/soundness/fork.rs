//! A forked child. It has its own copy of each model, which shows what it would have done to a card.
#![allow(unsafe_code)]

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;

use mlx_pmd::*;

use crate::set::{KINDS, Set};

/// Runs `work` in a child, and fails if that panics, crashes or hangs.
pub fn in_child(work: impl FnOnce()) {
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

fn assert_still_works(mut set: Set) {
    let (key, address) = set.target;
    set.models[0].peer_write(key, address, &[1]).unwrap();
    set.gate.open.store(true, Relaxed);
    set.provoke("the parent");
    if let Some(rx) = set.get::<RxQueue>() {
        assert_eq!(rx.receive(&mut Burst::new(4)), Ok(1));
        assert_eq!(set.gate.passed.load(Relaxed), 6);
    }
    set.finish();
}

#[test]
fn programs_can_be_started_beside_a_running_card() {
    for kind in KINDS {
        let (set, mut command) = (Set::new(kind), Command::new("echo"));
        assert_eq!(
            command.arg("spawned").output().unwrap().stdout,
            b"spawned\n"
        );
        // SAFETY: the closure does nothing. It only makes the standard library use `fork`.
        unsafe { command.pre_exec(|| Ok(())) };
        assert_eq!(command.output().unwrap().stdout, b"spawned\n");
        assert_still_works(set);
    }
}
