//! A forked child. It has its own copy of each model, which shows what it would have done to a card.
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

use crate::set::{KINDS, Kind, Set};

fn state(models: &[Model]) -> String {
    let each = |it: &Model| {
        let mut command = [0; 2];
        it.config_read(4, &mut command);
        let seen = (it.counters(), it.leftovers(), it.keys(), it.violations());
        format!("{command:?} {seen:?}")
    };
    models.iter().map(each).collect()
}

fn assert_still_works(mut set: Set) {
    let (key, address) = set.target;
    set.models[0].peer_write(key, address, &[1]).unwrap();
    set.gate.open.store(true, Relaxed);
    set.provoke("the parent");
    if let Some(rx) = set.get::<RxQueue>() {
        assert_eq!(rx.receive(&mut Burst::new(4).unwrap()), Ok(1));
        assert_eq!(set.gate.passed.load(Relaxed), 6);
    }
    set.finish();
}

#[test]
fn a_child_that_drops_everything_leaves_the_card_alone() {
    for kind in KINDS {
        let mut set = Set::new(kind);
        let before = state(&set.models);
        for first in 0..set.values.len() {
            in_forked_child(|| {
                set.values.rotate_left(first);
                set.values.clear();
                set.packets = None;
                assert_eq!(state(&set.models), before, "{kind:?}");
            });
        }
        assert_still_works(set);
    }
}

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
        let mut set = Set::new(kind);
        let domain = set.get::<Card>().unwrap().domain().clone();
        let spare = Model::builder(Profile::Cx5).name("spare").build();
        let mut unused = Some((
            domain.attach_model(&spare).unwrap(),
            Memory::new(&domain, 4096).unwrap(),
        ));
        let before = state(&set.models);
        in_forked_child(|| {
            let ((device, mut memory), card) =
                (unused.take().unwrap(), set.take::<Card>().unwrap());
            memory.fill(1);
            assert_refused(card.poll());
            assert_refused(card.register(memory, Access::LOCAL_READ));
            assert_refused(Card::open(device, &CardOptions::default()));
            assert_refused(domain.attach_model(&model(Profile::Cx4)));
            assert_refused(Pool::new(&domain, &PoolConfig::default()));
            let mut burst = set.packets.take().unwrap_or_else(|| Burst::new(1).unwrap());
            assert!(burst.iter().all(|it| it.iter().all(|&byte| byte == 0)));
            if let Some(mut tx) = set.take::<TxQueue>() {
                // They work on private zeroes, so any outcome but a crash will do.
                let _ = (tx.send(&mut burst), tx.flush(), tx.recover());
                let rx = set.get::<RxQueue>().unwrap();
                assert_eq!(rx.receive(&mut Burst::new(4).unwrap()).unwrap_or(0), 0);
            }
            if let Some(port) = set.get::<Port>() {
                assert_refused(port.stop());
            }
            let mut region = set.take::<Region>().unwrap();
            region.write(0, &[1]).unwrap();
            assert!(region.deregister().is_err());
            set.values.clear();
            assert!(card.close().is_err());
            assert_eq!(state(&set.models), before, "{kind:?}");
        });
        drop(unused);
        assert_still_works(set);
    }
}

#[test]
fn a_child_drops_its_values_whatever_locks_other_threads_held() {
    for kind in KINDS {
        let mut set = Set::new(kind);
        let (card, pool) = (set.take::<Card>().unwrap(), set.take::<Pool>());
        let (mut runner, stop) = (
            Some(Runner::spawn(set.models.clone())),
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
                        drop((set.values.split_off(0), set.packets.take(), runner.take()))
                    });
                }
            }));
            stop.store(true, Relaxed);
            outcome
        });
        assert!(outcome.is_ok(), "{kind:?}");
        drop((runner, card));
        set.finish();
    }
}

#[test]
fn a_child_runs_a_card_of_its_own_beside_inherited_values() {
    let mut set = Set::new(Kind::Plain(Profile::Cx6dx));
    in_forked_child(|| {
        let mut rig = Rig::new(Profile::Cx5, &config(64));
        let mut inherited = set.packets.take().unwrap();
        assert_eq!(
            rig.tx[0].send(&mut inherited),
            Err(QueueError::ForeignPacket)
        );
        drop((inherited, set.values.split_off(0)));
        rig.assert_forwards();
        rig.finish();
    });
    assert_still_works(set);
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
