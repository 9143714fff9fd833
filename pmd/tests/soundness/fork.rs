//! A forked child cannot disturb its parent's card.
//!
//! The child has its own copy of each model, which shows what it would have done to a real card.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use mlx_pmd::model::{Model, Profile, Runner};
use mlx_pmd::*;
use mlx_pmd_testing::child::in_forked_child;
use mlx_pmd_testing::{Rig, config, model};

use crate::busy_card::{BusyCard, KINDS, Kind};

/// Everything about the models that an access by the driver would change, as text.
fn state(models: &[Model]) -> String {
    let each = |it: &Model| {
        let mut command = [0; 2];
        it.config_read(4, &mut command);
        let seen = (it.counters(), it.leftovers(), it.keys(), it.violations());
        format!("{command:?} {seen:?}")
    };
    models.iter().map(each).collect()
}

/// Checks that the parent can still receive, send and serve a peer.
fn assert_still_works(mut busy: BusyCard) {
    let (key, address) = busy.peer_target;
    busy.models[0].peer_write(key, address, &[1]).unwrap();
    busy.wire_state.open.store(true, Relaxed);
    busy.assert_dma_is_safe("the parent");
    if let Some(rx) = busy.get::<RxQueue>() {
        assert_eq!(rx.receive(&mut Burst::new(4).unwrap()), Ok(1));
        assert_eq!(busy.wire_state.frames_sent.load(Relaxed), 6);
    }
    busy.finish();
}

#[test]
fn a_child_that_drops_everything_leaves_the_card_alone() {
    for kind in KINDS {
        let mut busy = BusyCard::new(kind);
        let before = state(&busy.models);
        for first in 0..busy.values.len() {
            in_forked_child(|| {
                busy.values.rotate_left(first);
                busy.values.clear();
                busy.packets = None;
                assert_eq!(state(&busy.models), before, "{kind:?}");
            });
        }
        assert_still_works(busy);
    }
}

/// Asserts that `outcome` is an error that names the fork.
#[track_caller]
fn assert_refused<T, E: ToString>(outcome: Result<T, E>) {
    let error = outcome.err().map(|error| error.to_string());
    assert!(
        error.as_ref().is_some_and(|it| it.contains("fork")),
        "{error:?}"
    );
}

#[test]
fn a_child_that_uses_everything_gets_errors_and_zeroes() {
    for kind in KINDS {
        let mut busy = BusyCard::new(kind);
        let domain = busy.get::<Card>().unwrap().domain().clone();
        let spare = Model::builder(Profile::Cx5).name("spare").build();
        let mut unused = Some((
            domain.attach_model(&spare).unwrap(),
            Memory::new(&domain, 4096).unwrap(),
        ));
        let before = state(&busy.models);
        in_forked_child(|| {
            let ((device, mut memory), card) =
                (unused.take().unwrap(), busy.take::<Card>().unwrap());
            memory.fill(1);
            assert_refused(card.poll());
            assert_refused(card.register(memory, Access::LOCAL_READ));
            assert_refused(Card::open(device, &CardOptions::default()));
            assert_refused(domain.attach_model(&model(Profile::Cx4)));
            assert_refused(Pool::new(&domain, &PoolConfig::default()));
            let mut burst = busy
                .packets
                .take()
                .unwrap_or_else(|| Burst::new(1).unwrap());
            assert!(burst.iter().all(|it| it.iter().all(|&byte| byte == 0)));
            if let Some(mut tx) = busy.take::<TxQueue>() {
                // In the child the rings are private zeroed pages, so any outcome but a crash will
                // do.
                let _ = (tx.send(&mut burst), tx.flush(), tx.recover());
                let rx = busy.get::<RxQueue>().unwrap();
                assert_eq!(rx.receive(&mut Burst::new(4).unwrap()).unwrap_or(0), 0);
            }
            if let Some(port) = busy.get::<Port>() {
                assert_refused(port.stop());
            }
            let mut region = busy.take::<Region>().unwrap();
            region.write(0, &[1]).unwrap();
            assert!(region.deregister().is_err());
            busy.values.clear();
            assert!(card.close().is_err());
            assert_eq!(state(&busy.models), before, "{kind:?}");
        });
        drop(unused);
        assert_still_works(busy);
    }
}

#[test]
fn a_child_drops_its_values_whatever_locks_other_threads_held() {
    for kind in KINDS {
        let mut busy = BusyCard::new(kind);
        let (card, pool) = (busy.take::<Card>().unwrap(), busy.take::<Pool>());
        let (mut runner, stop) = (
            Some(Runner::spawn(busy.models.clone())),
            AtomicBool::new(false),
        );
        let outcome = thread::scope(|threads| {
            threads.spawn(|| {
                while !stop.load(Relaxed) {
                    card.poll().unwrap();
                }
            });
            threads.spawn(|| {
                let mut burst = Burst::new(64).unwrap();
                while let Some(pool) = pool.as_ref().filter(|_| !stop.load(Relaxed)) {
                    pool.fill(&mut burst, 60);
                    burst.clear();
                }
            });
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                for _ in 0..5 {
                    in_forked_child(|| {
                        drop((busy.values.split_off(0), busy.packets.take(), runner.take()))
                    });
                }
            }));
            stop.store(true, Relaxed);
            outcome
        });
        assert!(outcome.is_ok(), "{kind:?}");
        drop((runner, card));
        busy.finish();
    }
}

#[test]
fn a_child_runs_a_card_of_its_own_beside_inherited_values() {
    let mut busy = BusyCard::new(Kind::Plain(Profile::Cx6dx));
    in_forked_child(|| {
        let mut rig = Rig::new(Profile::Cx5, &config(64));
        let mut inherited = busy.packets.take().unwrap();
        assert_eq!(
            rig.tx[0].send(&mut inherited),
            Err(QueueError::ForeignPacket)
        );
        drop((inherited, busy.values.split_off(0)));
        rig.assert_forwards();
        rig.finish();
    });
    assert_still_works(busy);
}

#[test]
fn programs_can_be_started_beside_a_running_card() {
    for kind in KINDS {
        let (busy, mut command) = (BusyCard::new(kind), Command::new("echo"));
        assert_eq!(
            command.arg("spawned").output().unwrap().stdout,
            b"spawned\n"
        );
        // SAFETY: the closure does nothing. It only makes the standard library use `fork`.
        unsafe { command.pre_exec(|| Ok(())) };
        assert_eq!(command.output().unwrap().stdout, b"spawned\n");
        assert_still_works(busy);
    }
}
