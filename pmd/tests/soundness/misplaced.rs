//! Packets, regions and models are safe to use with the wrong pool, card, domain or thread.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread;

use mlx_pmd::model::{Iommu, Profile};
use mlx_pmd::*;
use mlx_pmd_testing::child::in_forked_child;
use mlx_pmd_testing::{Rig, config, frame, model};

use crate::busy_card::{BusyCard, KINDS, Kind};

const FAMILIES: [Profile; 3] = [Profile::Cx3, Profile::Cx4, Profile::Cx6dx];

/// Tries every position in a SIMD vector, and every way in which a packet can differ from a plain
/// one.
#[test]
fn a_foreign_packet_at_any_position_is_refused_and_returns_to_its_pool() {
    let changes: [fn(&mut Packet); 4] = [
        |_| (),
        |packet| packet.trim(2).unwrap(),
        |packet| _ = packet.prepend(2).unwrap(),
        |packet| {
            let mut offloads = Offloads::default();
            offloads.vlan = Some(5);
            packet.set_offloads(offloads);
        },
    ];
    let frames: Vec<_> = (0..9).map(|number| frame(number, 100)).collect();
    for profile in FAMILIES {
        let [mut rig, other] = [profile; 2].map(|profile| Rig::new(profile, &config(64)));
        for (place, change) in (0..36).map(|nth| (nth / 4, changes[nth % 4])) {
            let (mut ours, mut theirs) = (rig.burst_of(&frames), other.burst_of(&frames));
            std::mem::swap(&mut ours[place], &mut theirs[0]);
            change(&mut ours[place]);
            if place > 0 {
                assert_eq!(rig.tx[0].send(&mut ours), Ok(place));
            }
            assert_eq!(rig.tx[0].send(&mut ours), Err(QueueError::ForeignPacket));
            assert_eq!(ours.len(), frames.len() - place);
            assert_eq!(rig.sent(), frames[..place]);
        }
        rig.finish();
        other.finish();
    }
}

#[test]
fn a_pools_number_is_reused_only_once_its_last_packet_has_gone() {
    // The child has no other thread, so each new pool gets the lowest free ID.
    in_forked_child(|| {
        for profile in FAMILIES {
            let old = Rig::new(profile, &config(64));
            let mut survivor = old.burst_of(&[frame(1, 100)]);
            drop(old);
            let mut new = Rig::new(profile, &config(64));
            assert_eq!(
                new.tx[0].send(&mut survivor),
                Err(QueueError::ForeignPacket)
            );
            assert_eq!(survivor[0][..], frame(1, 100));
            drop(survivor);
            new.assert_forwards();
            new.finish();
        }
        let (domain, mut sizes) = (Domain::default(), PoolConfig::default());
        let _device = domain.attach_model(&model(Profile::Cx5)).unwrap();
        sizes.buffers = 1;
        let only_packet = |size| {
            let mut sizes = sizes.clone();
            sizes.buffer_size = size;
            Pool::new(&domain, &sizes).map(|pool| pool.alloc(size).unwrap())
        };
        let mut packets: Vec<_> = (64..).map_while(|size| only_packet(size).ok()).collect();
        packets.remove(0);
        assert_eq!(only_packet(9000).unwrap().capacity(), 9000);
        assert!((65..).zip(&packets).all(|(size, it)| it.capacity() == size));
    });
}

#[test]
fn packets_are_dropped_on_another_thread_while_their_port_runs_and_after() {
    for profile in FAMILIES {
        let (mut rig, (sender, receiver)) = (Rig::new(profile, &config(64)), mpsc::sync_channel(8));
        let (model, pool) = (rig.model.clone(), rig.pool.clone());
        let worker = thread::spawn(move || {
            let same = |(number, packet): (usize, Packet)| packet[..] == frame(number, 100);
            receiver
                .into_iter()
                .enumerate()
                .map(same)
                .filter(|&it| it)
                .count()
        });
        let mut burst = Burst::new(32).unwrap();
        for round in 0..20 {
            rig.inject(&Vec::from_iter(
                (0..32).map(|nth| frame(round * 32 + nth, 100)),
            ));
            burst.drain().for_each(|it| sender.send(it).unwrap());
            assert_eq!(rig.rx[0].receive(&mut burst), Ok(32));
        }
        drop(rig);
        burst.drain().for_each(|it| sender.send(it).unwrap());
        drop(sender);
        assert_eq!(worker.join().unwrap(), 640);
        assert_eq!(pool.available(), pool.capacity());
        model.assert_clean();
    }
}

#[test]
fn all_values_are_dropped_at_once_on_threads_of_their_own() {
    for kind in KINDS {
        for _ in 0..5 {
            let mut busy = BusyCard::new(kind);
            thread::scope(|threads| {
                for value in busy.values.drain(..) {
                    threads.spawn(move || drop(value));
                }
            });
            busy.assert_dma_is_safe(&format!("{kind:?}"));
            busy.finish();
        }
    }
}

#[test]
fn a_forgotten_drain_only_leaks_what_it_had_left() {
    for taken in 0..=4 {
        let mut busy = BusyCard::new(Kind::Plain(Profile::Cx6dx));
        let burst = busy.packets.as_mut().unwrap();
        let mut drain = burst.drain();
        drain.by_ref().take(taken).for_each(drop);
        std::mem::forget(drain);
        assert!(burst.is_empty());
        busy.assert_dma_is_safe("");
        let pool = busy.take::<Pool>().unwrap();
        busy.finish();
        assert_eq!(pool.available(), pool.capacity() - (4 - taken));
    }
}

#[test]
fn a_region_in_flight_gives_up_neither_its_bytes_nor_its_key() {
    for profile in [Profile::Cx6dx, Profile::Cx3] {
        let (mut busy, mut other) = (
            BusyCard::new(Kind::Plain(profile)),
            Rig::new(profile, &config(64)),
        );
        let mut region = busy.take::<Region>().unwrap();
        let memory = Memory::new(busy.get::<Card>().unwrap().domain(), 4096).unwrap();
        assert!(region.bytes_mut().is_none());
        assert!(region.set_access(Access::LOCAL_READ).is_err());
        assert!(region.set_memory(memory, Access::LOCAL_READ).is_err());
        let sent = other.tx[0].send_from(&region, &[0..60, 0..60]);
        assert_eq!(sent, Err(QueueError::ForeignRegion));
        assert!(region.deregister().is_err());
        busy.wire_state.open.store(true, Relaxed);
        busy.assert_dma_is_safe("");
        assert_eq!(busy.wire_state.frames_sent.load(Relaxed), 6);
        busy.finish();
        other.finish();
    }
}

/// Otherwise its queues would go on using their old addresses, in the memory of the new domain.
#[test]
fn a_model_that_is_attached_cannot_join_another_domain() {
    for profile in FAMILIES {
        let (mut rig, other) = (Rig::new(profile, &config(64)), Domain::default());
        for handle in [Some(rig.model.clone()), rig.model.second_port()]
            .iter()
            .flatten()
        {
            for domain in [&other, &rig.domain] {
                let refusal = domain.attach_model(handle);
                assert!(matches!(refusal, Err(Error::InUse { .. })), "{refusal:?}");
            }
        }
        rig.assert_forwards();
        let model = rig.model.clone();
        rig.finish();
        other.attach_model(&model).unwrap();
    }
}

#[test]
fn a_model_that_was_left_running_does_no_dma_in_its_next_domain() {
    for profile in FAMILIES {
        let (model, domain) = (model(profile), Domain::default());
        model.attach(&Iommu::new());
        #[allow(unsafe_code)]
        // SAFETY: nothing is mapped for the model.
        unsafe {
            model.config_write(4, &[6])
        };
        let _device = domain.attach_model(&model).unwrap();
        let mut command = [0xff];
        model.config_read(4, &mut command);
        assert_eq!(command, [2], "{profile}: bus mastering is off");
    }
}
