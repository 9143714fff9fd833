//! `Burst` behaves like a standard collection of a fixed capacity, and loses no buffer.

use mlx_pmd::model::{Model, Profile};
use mlx_pmd::*;

fn pool() -> Pool {
    let config = PoolConfig::default().with_buffers(64).with_buffer_size(128);
    let domain = Domain::default();
    let model = Model::builder(Profile::Cx6dx).build();
    let _device = domain.attach_model(&model).unwrap();
    Pool::new(&domain, &config).unwrap()
}

/// Packets that their lengths tell apart.
fn packets(pool: &Pool, lengths: impl IntoIterator<Item = usize>) -> impl Iterator<Item = Packet> {
    lengths.into_iter().map(|len| pool.alloc(len).unwrap())
}

fn lengths(packets: impl AsRef<[Packet]>) -> Vec<usize> {
    packets.as_ref().iter().map(|packet| packet.len()).collect()
}

#[test]
fn packets_can_be_removed_from_the_front_and_the_middle() {
    let pool = pool();
    let mut burst: Burst = packets(&pool, 1..=8).collect();
    assert_eq!(burst.pop_front().unwrap().len(), 1);
    assert_eq!(burst.remove(1).len(), 3);
    assert_eq!(lengths(Vec::from_iter(burst.drain_range(1..3))), [4, 5]);
    assert_eq!(burst.swap_remove(0).len(), 2);
    assert_eq!(lengths(&burst), [8, 6, 7]);
    assert_eq!(burst.into_iter().next().unwrap().len(), 8);
    assert_eq!(pool.available(), 64);
    assert!(Burst::default().pop_front().is_none());
}

#[test]
fn appending_moves_only_what_fits() {
    let pool = pool();
    let (mut small, mut large) = (Burst::new(3).unwrap(), Burst::default());
    small.extend(packets(&pool, [1]));
    large.extend(packets(&pool, 2..=5));
    assert_eq!(small.append(&mut large), 2);
    assert!(small.is_full());
    assert_eq!(
        (lengths(small), lengths(large)),
        (vec![1, 2, 3], vec![4, 5])
    );
}

#[test]
#[should_panic(expected = "the burst has room for only 32 packets")]
fn extending_never_grows_a_burst_or_drops_packets_silently() {
    Burst::default().extend(packets(&pool(), 1..=33));
}

#[test]
fn timestamps_are_ordered() {
    assert_eq!(
        [5, 9, 2].map(Timestamp).into_iter().max(),
        Some(Timestamp(9))
    );
}
