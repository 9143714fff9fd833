//! The vector kernels against the portable ones.

use std::mem::MaybeUninit;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const POOL: PoolId = PoolId(5);
const SHORTEST: usize = 14;
const LONGEST: usize = 1518;

/// Mostly good lengths, so that whole runs pass, and bad ones from every edge.
fn length() -> impl Strategy<Value = u32> {
    prop_oneof![
        100 => SHORTEST as u32..=LONGEST as u32,
        10 => prop::sample::select(vec![14, 1518]),
        1 => prop::sample::select(vec![0, 13, 1519, 0x1_0040, 0x8000_0040, u32::MAX]),
    ]
}

fn pool() -> impl Strategy<Value = PoolId> {
    prop_oneof![200 => Just(POOL), 1 => Just(PoolId(4)), 1 => Just(PoolId(6))]
}

fn buffer() -> impl Strategy<Value = Buffer> {
    (1..=usize::MAX).prop_map(Buffer::made_up)
}

fn both<T: PartialEq + std::fmt::Debug>(run: impl Fn(Kernels) -> T) -> T {
    let portable = run(Kernels::choose(false));
    assert_eq!(run(Kernels::choose(true)), portable);
    portable
}

fn bytes(entries: &[Entry<SEGMENT>]) -> Vec<[u8; SEGMENT]> {
    entries.iter().map(Entry::to_array).collect()
}

/// # Safety
///
/// The slots were written by `Packet::unclaimed` or a kernel. Only their fields are looked at.
unsafe fn as_packets(slots: &[MaybeUninit<Packet>]) -> &[Packet] {
    // SAFETY: the caller says that the slots are initialised.
    unsafe { slots.assume_init_ref() }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn this_processor_runs_the_vector_kernels() {
    assert!(
        Kernels::choose(true).avx2,
        "without AVX2 the kernels are compared with themselves"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..Default::default() })]

    #[test]
    fn wrapping_agrees(items in prop::collection::vec((buffer(), length(), any::<u32>()), 0..40)) {
        let buffers: Vec<_> = items.iter().map(|item| item.0).collect();
        let lengths: Vec<_> = items.iter().map(|item| Length([item.2, item.1.to_be()])).collect();
        let bounds = Bounds::new(POOL, SHORTEST, LONGEST);
        let wrapped = both(|kernels| {
            let mut out: Vec<_> = items.iter().map(|_| MaybeUninit::uninit()).collect();
            let sum = kernels.wrap(&buffers, &lengths, bounds, &mut out)?;
            // SAFETY: `wrap` succeeded.
            let packets = unsafe { as_packets(&out) }.iter();
            Some((sum, packets.map(Packet::fields).collect::<Vec<_>>()))
        });
        let good = items.iter().all(|item| (14..=1518).contains(&item.1));
        let expected = good.then(|| {
            let sum = items.iter().map(|item| item.1 as usize).sum::<usize>();
            (sum, items.iter().map(|item| (item.0, item.1, POOL)).collect::<Vec<_>>())
        });
        prop_assert_eq!(wrapped, expected);
    }

    #[test]
    fn posting_agrees(buffers in prop::collection::vec(buffer(), 0..40), size: u32, lkey: u32) {
        let posted = both(|kernels| {
            let out = Entry::zeroed(buffers.len());
            kernels.post(&buffers, size, lkey, &out);
            bytes(&out)
        });
        for (segment, buffer) in posted.iter().zip(&buffers) {
            let expected = DataSegment { byte_count: size, lkey, addr: buffer.address() };
            prop_assert_eq!(DataSegment::decode(segment), expected);
        }
    }

    #[test]
    fn describing_agrees(
        items in prop::collection::vec((buffer(), length(), pool()), 0..40),
        lkey: u32,
    ) {
        let packets: Vec<_> = items.iter().map(|&(b, len, pool)| Packet::unclaimed(b, len, pool)).collect();
        // SAFETY: just written.
        let packets = unsafe { as_packets(&packets) };
        let bounds = Bounds::new(POOL, SHORTEST, LONGEST);
        let described = both(|kernels| {
            let (out, mut slots) = (Entry::zeroed(items.len()), vec![Buffer::NONE; items.len()]);
            let sum = kernels.describe(packets, bounds, lkey, &out, &mut slots)?;
            Some((sum, bytes(&out), slots))
        });
        let good = items.iter().all(|item| (14..=1518).contains(&item.1) && item.2 == POOL);
        prop_assert_eq!(described.is_some(), good);
    }
}
