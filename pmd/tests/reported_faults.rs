//! Each fault that users of other drivers have reported gets its own error or remedy here, on every
//! card that could have it.

use std::collections::BTreeSet;

use mlx_pmd::model::{Fault, Model, Profile};
use mlx_pmd::*;
use mlx_pmd_testing::*;

fn open(model: &Model) -> Result<Rig> {
    Rig::open(model.clone(), &config(16), &CardOptions::default())
}

#[test]
fn an_infiniband_port_of_any_card_is_refused_with_the_remedy() {
    for profile in ETHERNET {
        let model = Model::builder(profile).infiniband(true).build();
        let error = open(&model).err().unwrap().to_string();
        for part in ["InfiniBand mode", "mstconfig", "LINK_TYPE"] {
            assert!(error.contains(part), "{profile}: {error}");
        }
        model.assert_clean();
    }
}

#[test]
fn each_refused_start_up_command_is_given_with_its_name_status_and_syndrome() {
    let (model, mut named) = (model(Profile::Cx4), BTreeSet::new());
    let rig = open(&model).unwrap();
    let (commands, mut tolerated) = (model.counters().commands as u32, 0);
    rig.finish();
    for skip in 0..commands {
        model.fault(Fault::FailCommand {
            opcode: None,
            skip,
            status: 0x08,
            syndrome: 0x62_bbc6,
        });
        // The same model meets every failure, so anything that one leaves behind breaks the next
        // open.
        let error = match open(&model) {
            Err(error) => error.to_string(),
            Ok(rig) => {
                tolerated += 1;
                rig.finish();
                continue;
            }
        };
        let cause = " failed: limits exceeded (status 0x8, syndrome 0x62bbc6)";
        let command = error.strip_suffix(cause).expect(&error);
        named.insert(command.rsplit(' ').next().unwrap().to_owned());
        model.assert_clean();
    }
    assert_eq!(
        tolerated, 17,
        "a port does without the commands of driver/refusals.rs, and no others"
    );
    for command in ["ENABLE_HCA", "MANAGE_PAGES", "ALLOC_UAR", "CREATE_CQ"] {
        assert!(named.contains(command), "{named:?}");
    }
}

#[test]
fn a_start_up_that_hangs_in_giving_pages_or_taking_a_uar_names_the_command() {
    for profile in Profile::MLX5 {
        for (code, name) in [(0x108, "MANAGE_PAGES"), (0x802, "ALLOC_UAR")] {
            let (model, opcode) = (model(profile), Some(code));
            model.fault(Fault::HangCommand { opcode, skip: 0 });
            let error = open(&model).err().unwrap();
            assert!(matches!(error, Error::Timeout { .. }), "{error}");
            assert!(error.to_string().contains(name), "{error}");
            model.fault(Fault::CompleteHung);
            model.settle();
            model.assert_clean();
            open(&model).unwrap().finish();
        }
    }
}

#[test]
fn a_busy_port_of_each_family_can_be_dropped_and_reopened_100_times() {
    for profile in [Profile::Cx3, Profile::Cx4] {
        let Rig {
            model,
            domain,
            pool,
            ..
        } = { Rig::new(profile, &config(16)) };
        for round in 0..100 {
            let device = domain.attach_model(&model).unwrap();
            let (config, options) = (config(16), CardOptions::default());
            let (card, domain) = (model.clone(), domain.clone());
            let mut rig =
                Rig::start(card, domain, device, pool.clone(), &config, &options).unwrap();
            rig.inject(&vec![frame(round, 100); 12]);
            let mut burst = Burst::new(8).unwrap();
            assert_eq!(rig.rx[0].receive(&mut burst), Ok(8));
            let held = burst.pop().unwrap();
            assert_eq!(rig.tx[0].send(&mut burst), Ok(7));
            drop(rig);
            model.assert_clean();
            assert_eq!(pool.available(), pool.capacity() - 1);
            assert_eq!(*held, frame(round, 100));
        }
    }
}

#[test]
fn a_pool_that_is_not_mapped_for_the_card_never_reaches_it() {
    for profile in ETHERNET {
        let (mut rig, other) = (
            Rig::new(profile, &config(16)),
            Rig::new(profile, &config(16)),
        );
        let mut burst = other.burst_of(&[frame(0, 64)]);
        assert_eq!(rig.tx[0].send(&mut burst), Err(QueueError::ForeignPacket));
        assert_eq!((burst.len(), rig.sent().len()), (1, 0));

        (rig.rx, rig.tx) = (Vec::new(), Vec::new());
        rig.port.stop().unwrap();
        let error = rig.port.start(&config(16), &other.pool).unwrap_err();
        assert!(error.to_string().contains("domain"), "{error}");
        rig.finish();
    }
}

#[test]
fn on_any_card_a_protection_error_outlasts_the_flushes_behind_it() {
    let (syndrome, vendor) = (0x04, 0x52);
    for profile in ETHERNET {
        let mut rig = Rig::new(profile, &config(64));
        let available = rig.pool.available();
        rig.model.fault(Fault::SendError { syndrome, vendor });
        for _ in 0..5 {
            let mut burst = rig.burst_of(&vec![frame(0, 64); 8]);
            assert_eq!(rig.tx[0].send(&mut burst), Ok(8));
        }
        for _ in 0..2 {
            rig.model.settle();
            let error = rig.tx[0].flush().unwrap_err().to_string();
            assert!(error.contains("local protection error"), "{error}");
            assert!(error.contains("0x52"), "{error}");
        }
        rig.tx[0].recover().unwrap();
        assert_eq!(rig.pool.available(), available);
        rig.assert_forwards();
        rig.finish();
    }
}

#[test]
fn an_rss_key_has_40_bytes_in_the_order_given() {
    let (mut rss, key) = (Rss::default(), Vec::from_iter(0..52));
    for len in [0, 39, 41, 52] {
        let error = rss.set_key(&key[..len]).unwrap_err().to_string();
        assert!(error.contains(&format!("40 bytes, not {len}")), "{error}");
    }
    rss.set_key(&key[..40]).unwrap();
    assert_eq!(rss.key, key[..40]);
}

#[test]
fn on_any_card_a_pool_as_large_as_the_ring_is_refused_and_one_just_larger_starves_and_recovers() {
    let frames = numbered_frames(96, 64);
    for profile in ETHERNET {
        let error = Rig::with_buffers(profile, &config(64), 64)
            .err()
            .unwrap()
            .to_string();
        assert!(error.contains("need 64 buffers"), "{error}");

        let (mut rig, mut held) = (
            Rig::with_buffers(profile, &config(64), 65).unwrap(),
            Burst::new(100).unwrap(),
        );
        held.push(rig.pool.alloc(64).unwrap()).unwrap();
        rig.inject(&frames);
        assert_eq!(rig.rx[0].receive(&mut held), Ok(64));
        rig.model.settle();
        assert_eq!(rig.rx[0].receive(&mut held), Ok(0));
        assert!(rig.port.stats().unwrap().rx_no_buffer > 0);
        held.clear();
        assert_eq!(rig.receive_all(0), frames[64..]);
        rig.finish();
    }
}

#[test]
fn the_derived_pool_feeds_the_ring_behind_a_full_send_ring_and_a_full_burst() {
    for profile in [Profile::Cx3, Profile::Cx4, Profile::Cx7] {
        for ring in [16, 1024] {
            let (mut rig, mut held) = (
                Rig::new(profile, &config(ring)),
                Burst::new(Burst::MAX).unwrap(),
            );
            let mut sent = Burst::new(16).unwrap();
            while rig.pool.fill(&mut sent, 64) > 0 && rig.tx[0].send(&mut sent).unwrap() > 0 {}
            drop(sent);
            while held.len() < Burst::MAX {
                rig.inject(&vec![frame(0, 64); 8]);
                assert_eq!(rig.rx[0].receive(&mut held), Ok(8));
            }
            assert_eq!(rig.port.stats().unwrap().rx_no_buffer, 0);
            drop(held);
            rig.finish();
        }
    }
}

#[test]
fn timestamps_on_either_side_of_a_second_are_200_ns_apart_and_each_clock_tells_its_format() {
    for profile in [Profile::Cx6dx, Profile::Cx7, Profile::Cx8] {
        let card = Rig::new(profile, &config(16)).card;
        let [time, ticks] = [ClockFormat::RealTime, ClockFormat::FreeRunning].map(|format| {
            let clock = card.clock(format).unwrap();
            assert_eq!(clock.format(), format);
            clock
        });
        let (before, after) = (Timestamp(1 << 32 | 999_999_900), Timestamp(2 << 32 | 100));
        assert_eq!(time.between(before, after), 200);
        assert_eq!(time.nanoseconds(after) - time.nanoseconds(before), 200);
        assert_ne!(ticks.between(before, after), 200);
    }
}
