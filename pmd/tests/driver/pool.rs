//! A port states the size of pool that it needs, and new packets show no bytes of old ones.

use mlx_pmd::model::Profile;
use mlx_pmd::*;
use mlx_pmd_testing::*;

#[test]
fn a_pool_is_refused_with_the_size_needed_and_from_that_size_on_packets_can_be_originated() {
    let mut config = config(1024);
    (config.rx_queues, config.tx_queues) = (4, 4);
    for profile in [Profile::Cx3, Profile::Cx4, Profile::Cx6dx] {
        let refusal = Rig::with_buffers(profile, &config, PoolConfig::default().buffers).err();
        let refusal = refusal.expect("the rings take every buffer").to_string();
        assert!(refusal.contains("needs at least 4100"), "{refusal}");
        for buffers in [4100, 4200, 4500] {
            let mut rig = Rig::with_buffers(profile, &config, buffers).unwrap();
            // Receiving fills the queues' caches, and no send queue is ever flushed.
            for round in 0..2000 {
                rig.inject(&[udp_frame([1; 4], [2; 4], (round, 7))]);
                let mut burst = Burst::new(1).unwrap();
                for rx in &mut rig.rx {
                    rx.receive(&mut burst).unwrap();
                }
                assert_eq!(burst.drain().count(), 1);
                let tx = &mut rig.tx[usize::from(round) % 4];
                tx.send(&mut burst).unwrap();
                assert_eq!(rig.pool.fill(&mut burst, 64), 1, "{profile} with {buffers}");
                assert_eq!(tx.send(&mut burst), Ok(1));
            }
            rig.finish();
        }
    }
}

#[test]
fn the_rings_of_another_port_count_against_a_pool_until_they_are_dropped() {
    let mut rig = Rig::with_buffers(Profile::Cx3, &config(1024), 2048).unwrap();
    let mut second = rig.card.port(1).unwrap();
    let refusal = second.start(&config(1024), &rig.pool).unwrap_err();
    assert!(refusal.to_string().contains("still open"), "{refusal}");
    rig.rx.clear();
    drop((second.start(&config(1024), &rig.pool).unwrap(), second));
    rig.finish();
}

#[test]
fn no_byte_of_an_earlier_frame_shows_in_a_new_or_lengthened_packet() {
    let mut sizes = PoolConfig::default();
    sizes.buffers = 1;
    let (domain, model) = (Domain::default(), model(Profile::Cx5));
    let _device = domain.attach_model(&model).unwrap();
    let pool = Pool::new(&domain, &sizes).unwrap();
    let dirty_the_buffer = || {
        let mut packet = pool.alloc(2048).unwrap();
        packet.prepend(Packet::HEADROOM).unwrap();
        packet.fill(0xee);
    };
    dirty_the_buffer();
    let mut packet = pool.alloc(64).unwrap();
    assert_eq!(*packet, [0; 64]);
    packet.fill(1);
    packet.set_len(100).unwrap();
    packet.prepend(20).unwrap();
    assert_eq!(*packet, [&[0; 20][..], &[1; 64], &[0; 36]].concat());
    drop(packet);
    dirty_the_buffer();
    let mut burst = Burst::new(1).unwrap();
    pool.fill(&mut burst, 1500);
    assert_eq!(*burst[0], [0; 1500]);
    burst.clear();

    dirty_the_buffer();
    let mut packet = pool.alloc_unzeroed(64).unwrap();
    packet.set_len_unzeroed(100).unwrap();
    packet.prepend_unzeroed(20).unwrap();
    assert_eq!(*packet, [0xee; 120]);
}
