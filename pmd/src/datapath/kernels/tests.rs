//! The vector kernels against the portable ones.

use std::mem::MaybeUninit;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::mem::Checksum;

const POOL: PoolId = PoolId(5);
const GOOD: u8 = 0x21;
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

fn last_byte() -> impl Strategy<Value = u8> {
    prop_oneof![100 => Just(GOOD), 1 => prop::sample::select(vec![0x20, 0x2d, 0xe1, 0xf1])]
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
    fn gathering_and_wrapping_agree(
        items in prop::collection::vec((buffer(), length(), last_byte(), any::<[u8; 8]>()), 0..40),
    ) {
        let buffers: Vec<_> = items.iter().map(|item| item.0).collect();
        let (slots, mut lengths) = (Entry::zeroed(items.len()), Vec::new());
        for (slot, &(_, len, last, noise)) in slots.iter().zip(&items) {
            slot.write(0, [noise; 8].as_flattened());
            slot.store(SLOT_LENGTH, len.to_be());
            slot.store(SLOT_LAST, last);
            lengths.push(Length([slot.load(0), len.to_be()]));
        }
        let bounds = Bounds::new(POOL, SHORTEST, LONGEST);
        for gather in [false, true] {
            let made = both(|kernels| {
                let mut out: Vec<_> = items.iter().map(|_| MaybeUninit::uninit()).collect();
                let (count, sum) = match gather {
                    true => kernels.gather(&slots, GOOD, &buffers, &bounds, &mut out),
                    false => kernels.wrap(&lengths, &buffers, &bounds, &mut out),
                };
                // SAFETY: the kernel wrote that many.
                let packets = unsafe { as_packets(&out[..count]) }.iter();
                (sum, Vec::from_iter(packets.map(|packet| (packet.fields(), packet.ip_checksum()))))
            });
            let good = (items.iter())
                .take_while(|item| (14..=1518).contains(&item.1) && (item.2 == GOOD || !gather));
            let sum = good.clone().map(|item| item.1 as usize).sum();
            let packets = good.map(|item| ((item.0, item.1, POOL), Checksum::Unknown));
            prop_assert_eq!(made, (sum, packets.collect()));
        }
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn unpacking_takes_whole_good_arrays_and_vacates_their_slots(
        items in prop::collection::vec((buffer(), length()), 2..40),
    ) {
        const VACANT: u8 = 0xf1;
        let (buffers, slots) = (Vec::from_iter(items.iter().map(|item| item.0)), Entry::zeroed(items.len()));
        for (nth, (_, len)) in items.iter().enumerate() {
            slots[(nth / 8 * 8).max(1)].store(nth % 8 * 8 + 4, len.to_be());
        }
        let before: Vec<u8> = slots.iter().map(|slot| slot.load(SLOT_LAST)).collect();
        let mut out: Vec<_> = items.iter().map(|_| MaybeUninit::uninit()).collect();
        let bounds = Bounds::new(POOL, SHORTEST, LONGEST);
        let (count, sum) = Kernels::choose(true).unpack(&slots, VACANT, &buffers, &bounds, &mut out);

        let good = items.iter().take_while(|item| (14..=1518).contains(&item.1)).count() / 8 * 8;
        prop_assert_eq!((count, sum), (good, items[..good].iter().map(|item| item.1 as usize).sum()));
        // SAFETY: the kernel wrote that many.
        for (packet, &(buffer, len)) in unsafe { as_packets(&out[..count]) }.iter().zip(&items) {
            prop_assert_eq!(packet.fields(), (buffer, len, POOL));
        }
        for (nth, slot) in slots.iter().enumerate() {
            prop_assert_eq!(slot.load::<u8>(SLOT_LAST), if nth < good { VACANT } else { before[nth] });
        }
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
            let tally = kernels.describe(packets, &bounds, lkey, &out, &mut slots);
            (tally, bytes(&out), slots)
        });
        let good = items.iter().take_while(|item| (14..=1518).contains(&item.1) && item.2 == POOL);
        let sum = good.clone().map(|item| item.1 as usize).sum();
        prop_assert_eq!(described.0, (good.count(), sum));
    }
}
